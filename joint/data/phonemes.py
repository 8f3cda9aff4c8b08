"""The cache of each transcript's text encoder tokens, so that G2P runs once and not on every load."""

from functools import partial
from pathlib import Path

import numpy as np

import joint.text
from joint.config import LanguageConfig
from joint.data.cache import Arrays, FeatureCache
from joint.data.utterance import Utterance
from joint.integrity import compute_digest
from joint.text.languages import get_language
from joint.text.symbols import words_to_mark_ids, words_to_tokens


class PhonemeCache(FeatureCache):
    """Tokens of the language `config`, under `root`. A change to the text rules or the lexicon invalidates them."""

    def __init__(self, root: Path, config: LanguageConfig) -> None:
        directory = Path(joint.text.__file__).parent
        digests = [compute_digest(path) for path in sorted([*directory.rglob("*.py"), *directory.glob("data/*")])]
        super().__init__(root, "phonemes", [config, digests], partial(_compute_entry, config), depends_on_text=True)

    def load_tokens(self, utterance: Utterance) -> list[tuple[str, int]]:
        """Return the tokens of `utterance.text`, without pauses, each with its mark id."""
        entry = self[utterance]
        return list(zip(entry["tokens"].tobytes().decode().splitlines(), entry["marks"].tolist(), strict=True))


def _compute_entry(config: LanguageConfig, utterance: Utterance) -> Arrays:
    words = get_language(config).pronounce(utterance.text)
    tokens = "\n".join(words_to_tokens(words, pauses=False)).encode()
    return {"tokens": np.frombuffer(tokens, np.uint8), "marks": np.array(words_to_mark_ids(words), np.uint8)}
