"""A run's vocabularies, and the remapping of `--init` weights to them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace
from torch import Tensor, nn

from joint.config import ModelConfig
from joint.files import write_text
from joint.storage.model_directory import CHARACTER_NGRAM, ModelInfo
from joint.text.languages import get_language
from joint.text.ngram import generate_arpa_lines
from joint.text.zh.mandarin import Mandarin

# The parameters with one row per symbol, by vocabulary.
_ATTENTION_PARAMETERS = ("attention.embedding.weight", "attention.output.weight", "attention.output.bias")
_SYMBOL_PARAMETERS = {
    "characters": ("ctc.weight", "ctc.bias", *_ATTENTION_PARAMETERS),
    "tokens": ("text.embedding.weight", "aligner.embedding.weight"),
}


def build_model_info(config: ModelConfig, texts: Sequence[str], init_info: ModelInfo | None) -> ModelInfo:
    """Build the vocabularies from `texts`. In the same language, they extend those of `init_info`."""
    language = get_language(config.language)
    characters, tokens = language.build_ctc_vocabulary(texts), language.build_token_vocabulary(texts)
    uses_pinyin = config.language.units == "pinyin"
    lexicon = language.build_lexicon(texts) if uses_pinyin and isinstance(language, Mandarin) else {}
    if init_info is None:
        return ModelInfo(config=config, characters=characters, tokens=tokens, lexicon=lexicon)
    if init_info.config.language == config.language:
        characters = tuple(dict.fromkeys(init_info.characters + characters))
        tokens = tuple(dict.fromkeys(init_info.tokens + tokens))
        lexicon = init_info.lexicon | {
            unit: "".join(dict.fromkeys(init_info.lexicon.get(unit, "") + homophones))
            for unit, homophones in lexicon.items()
        }
    # A distilled feature extractor fits only the speech encoder that it was distilled from.
    front_end = init_info.front_end if config.speech == init_info.config.speech else None
    return replace(init_info, config=config, characters=characters, tokens=tokens, lexicon=lexicon, front_end=front_end)


def remap_symbol_rows(
    weights: Mapping[str, Tensor], init_info: ModelInfo, network: nn.Module, info: ModelInfo
) -> dict[str, Tensor]:
    """Reorder `weights` from the vocabularies of `init_info` to `info`. New symbols take the rows of `network`."""
    remapped, initial = dict(weights), network.state_dict()
    for vocabulary, names in _SYMBOL_PARAMETERS.items():
        source_rows = {symbol: row for row, symbol in enumerate(getattr(init_info, vocabulary))}
        rows = {row: source_rows[x] for row, x in enumerate(getattr(info, vocabulary)) if x in source_rows}
        for name in weights.keys() & initial.keys() & {*names}:
            if weights[name].shape[1:] == initial[name].shape[1:]:
                remapped[name] = initial[name].clone()
                remapped[name][[*rows]] = weights[name][[*rows.values()]].float()
    return remapped


def write_character_ngram(output_directory: Path, info: ModelInfo, texts: Sequence[str]) -> None:
    """Write the character 3-gram of `texts`, which selects among a syllable's homophones."""
    transcripts = map(get_language(info.config.language).normalize_transcript, texts)
    write_text(output_directory / CHARACTER_NGRAM, generate_arpa_lines(transcripts, 3))
