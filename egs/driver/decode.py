"""Stage 8: hypotheses for the test sets, from each decoding method."""

import json
import logging
from itertools import product
from pathlib import Path

from tqdm import tqdm

import joint
from egs.driver.workspace import Workspace
from joint.config import DecoderName
from joint.data.utterance import sample_evenly
from joint.decoding.asr_decoder import AsrDecoder
from joint.evaluate.error_rates import compute_error_rates
from joint.files import write_text
from joint.storage.model_directory import ModelInfo, read_model_info
from joint.tasks.transcribe import decode_segments, encode_utterance

log = logging.getLogger(__name__)

# Decoding method -> decoder and beam size (None: the model's default).
_METHODS: dict[str, tuple[DecoderName, int | None]] = {
    "greedy": ("ctc", None),
    "4gram": ("ctc", None),
    "attention_greedy": ("attention", 1),
    "attention": ("attention", None),
    "joint_greedy": ("joint", 1),
    "joint": ("joint", None),
}
_LM_WEIGHTS, _WORD_BONUSES = (0.0, 0.25, 0.5, 1.0, 1.5), (0.0, 1.0, 2.5)
_TUNING_UTTERANCES = 150


def decode_test_sets(workspace: Workspace) -> None:
    """Decode the test sets with each method. The language model's weight is tuned on `valid`."""
    for directory in workspace.scored_models:
        if "asr" not in read_model_info(directory).config.tasks:
            continue
        model, lm = joint.load(directory, device=workspace.device), joint.LanguageModel(workspace.lm)
        decoders = {name: AsrDecoder(model.runtime, *_METHODS[name]) for name in list_methods(model.runtime.info)}
        if "4gram" in decoders:
            _tune_language_model(workspace, model, decoders["4gram"], lm, directory)
        for name, utterances in workspace.test_sets.items():
            lines: dict[str, list[str]] = {method: [] for method in decoders}
            for utterance in tqdm(utterances, f"{directory.name} {name}", disable=None):
                segments = encode_utterance(model.runtime, utterance.load_audio())
                for method, decoder in decoders.items():
                    hypothesis = decode_segments(segments, decoder, lm if method == "4gram" else None)
                    lines[method].append(f"{utterance.id} {hypothesis}")
            for method in decoders:
                write_text(directory / "decode" / f"{name}.{method}.txt", lines[method])


def list_methods(info: ModelInfo) -> list[str]:
    """Return the decoding methods that the model of `info` supports."""
    attention = info.config.attention
    if not attention:
        return ["greedy", "4gram"]
    return [*_METHODS] if attention.ctc_weight else ["attention_greedy", "attention"]


def _tune_language_model(
    workspace: Workspace, model: joint.Model, decoder: AsrDecoder, lm: joint.LanguageModel, directory: Path
) -> None:
    """Set the weight and word bonus of `lm` by a grid search on `valid`, and write them under `directory`."""
    utterances = sample_evenly(workspace.sets["valid"], _TUNING_UTTERANCES)
    references = [model.language.normalize_transcript(u.text) for u in utterances]
    encoded_utterances = [encode_utterance(model.runtime, u.load_audio()) for u in utterances]

    def compute_error_rate(setting: tuple[float, float]) -> float:
        lm.weight, lm.word_bonus = setting
        hypotheses = [decode_segments(segments, decoder, lm) for segments in encoded_utterances]
        return next(iter(compute_error_rates(model.language, references, hypotheses).values()))

    settings = product(_LM_WEIGHTS, _WORD_BONUSES)
    error_rate, (lm.weight, lm.word_bonus) = min((compute_error_rate(setting), setting) for setting in settings)
    message = "%s: --lm-weight %g --word-bonus %g gives %.2f%% errors on valid"
    log.info(message, directory.name, lm.weight, lm.word_bonus, error_rate)
    write_text(directory / "decode" / "lm.json", [json.dumps({"lm_weight": lm.weight, "word_bonus": lm.word_bonus})])
