"""Select the `Language` class of a language code."""

from joint.config import ENGLISH, MANDARIN, LanguageConfig
from joint.text.en.english import English
from joint.text.language import Language


def get_language(config: LanguageConfig) -> Language:
    """Return the text rules for `config.code`: English, Mandarin, or the grapheme-based default."""
    if config.code == MANDARIN:
        from joint.text.zh.mandarin import Mandarin

        return Mandarin(config)
    return English(config) if config.code == ENGLISH else Language(config)
