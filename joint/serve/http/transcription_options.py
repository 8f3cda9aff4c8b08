"""The model's transcription options for the fields of OpenAI's request."""

import re

from joint.config.language_codes import parse_language
from joint.decoding.options import MAX_HOTWORD_CHARACTERS, TranscriptionOptions
from joint.serve.errors import ApiError
from joint.serve.http.schemas import TranscriptionRequest
from joint.tasks.model import Model

_MAX_PROMPT_CHARACTERS, _MAX_PROMPT_TERMS, _MAX_TERM_WORDS = 10_000, 200, 3  # as in Whisper, the end is kept
_TERM_SEPARATOR = re.compile(r"[,;:!?\n，。；：！？、]|\.(?!\S)")


def build_transcription_options(model: Model, form: TranscriptionRequest) -> TranscriptionOptions:
    """Return the options of `form`. `prompt` and `keywords` are hints, so a model without hotwords ignores them."""
    requested = list_candidate_languages(form)
    if not (supported := requested.intersection(model.languages)) and requested:
        choices = ", ".join(model.languages) if len(model.languages) > 1 else model.language.name
        raise ApiError(400, f"this model transcribes {choices} only", "language")
    hotwords = [hotword for text in form.hotwords for hotword in text.split(",")]
    if model.asr_decoder.uses_whisper:
        hotwords += [*form.keywords, *extract_terms(form.prompt)]
    language = supported.pop() if len(supported) == 1 else None
    return {"written": form.written, "language": language, "translate": form.translate, "hotwords": hotwords}


def list_candidate_languages(form: TranscriptionRequest) -> set[str]:
    """Return the codes of the languages that `form` allows. The set is empty if it allows all."""
    codes = [parse_language(text) for text in form.languages or [form.language]]
    return set() if None in codes else {code for code in codes if code}


def extract_terms(prompt: str) -> list[str]:
    """Return the short list items of `prompt`, and from its sentences the words with a capital or a digit."""
    terms = []
    for clause in _TERM_SEPARATOR.split(prompt[-_MAX_PROMPT_CHARACTERS:]):
        if len(words := clause.split()) <= _MAX_TERM_WORDS:
            terms.append(" ".join(words))
        else:
            words[0] = words[0] if words[0][1:] != words[0][1:].lower() else words[0].lower()
            terms += [word.strip("\"'()") for word in words if word != word.lower() or re.search(r"\d", word)]
    return [term for term in terms if 1 < len(term) <= MAX_HOTWORD_CHARACTERS][-_MAX_PROMPT_TERMS:]
