"""An incremental SSML parser on expat, without DTDs and therefore without entities of the document's own."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, NoReturn
from xml.parsers import expat

from joint.errors import JointError
from joint.text.language import Language
from joint.text.markdown import PARAGRAPH_PAUSE_SECONDS
from joint.text.script.phonetic import parse_phonemes, pronounce_respelling
from joint.text.script.runs import Boundary, Run
from joint.text.script.say_as import pronounce_as
from joint.text.script.style import Style, apply_emphasis, apply_prosody, apply_voice, parse_break
from joint.text.symbols import Word

MAX_DEPTH, MAX_TOTAL_BREAK_SECONDS = 32, 3600
MAX_CONTENT_CHARACTERS = 2000  # of an element that is pronounced as a unit
_MAX_MARKUP_BYTES, _SLICE_CHARACTERS = 1 << 16, 1 << 12
_ATTRIBUTES = {
    "speak": ("version", "onlangfailure"),
    "p": (),
    "s": (),
    "break": ("time", "strength"),
    "emphasis": ("level",),
    "prosody": ("rate", "pitch", "range", "volume"),
    "say-as": ("interpret-as", "format", "detail"),
    "sub": ("alias",),
    "phoneme": ("ph", "alphabet", "type"),
    "voice": ("name", "gender"),
}
_REQUIRED_ATTRIBUTE = {"say-as": "interpret-as", "sub": "alias", "phoneme": "ph"}  # these contain only text
_STYLE_FUNCTIONS = {"emphasis": apply_emphasis, "prosody": apply_prosody, "voice": apply_voice}
_BOUNDARY_PAUSE_SECONDS = {"p": PARAGRAPH_PAUSE_SECONDS, "s": 0.0}


class _Element(NamedTuple):
    name: str
    attributes: dict[str, str]
    style: Style


def parse_ssml(fragments: Iterable[str], language: Language) -> Iterator[Run | Boundary]:
    """Yield the content of a document as its `fragments` arrive. The first must include the start of its markup."""
    parser = _Parser(language)
    for index, fragment in enumerate(fragments):
        text = fragment if index else fragment[fragment.find("<") :]  # a declaration must be the first byte
        for start in range(0, len(text), _SLICE_CHARACTERS):
            yield from parser.feed(text[start : start + _SLICE_CHARACTERS])
    yield from parser.feed("", is_final=True)


class _Parser:
    def __init__(self, language: Language) -> None:
        self._language, self._stack, self._events = language, list[_Element](), list[Run | Boundary]()
        self._content, self._total_break_seconds, self._byte_count = "", 0.0, 0
        self._is_after_word = self._is_after_tag = False
        self._expat = expat.ParserCreate("utf-8")  # overrides the declaration: the text is already decoded
        self._expat.SetReparseDeferralEnabled(False)  # deferral would delay a streamed tag; `feed` bounds the cost
        self._expat.StartDoctypeDeclHandler = _refuse_doctype
        self._expat.StartElementHandler = self._start_element
        self._expat.EndElementHandler = self._end_element
        self._expat.CharacterDataHandler = self._add_text

    def feed(self, text: str, is_final: bool = False) -> list[Run | Boundary]:
        """Parse `text`, and return the events that it completes."""
        data = text.encode(errors="replace")
        self._byte_count += len(data)
        try:
            self._expat.Parse(data, is_final)
            if self._byte_count - self._expat.CurrentByteIndex > _MAX_MARKUP_BYTES:
                raise JointError(f"a tag or comment is longer than the limit of {_MAX_MARKUP_BYTES:,} bytes")
        except expat.ExpatError as error:
            raise JointError(f"SSML, line {error.lineno}, column {error.offset + 1}: {self._explain(error)}") from None
        except JointError as error:
            raise JointError(f"SSML, line {self._expat.CurrentLineNumber}: {error}") from None
        events, self._events = self._events, []
        return events

    def _explain(self, error: expat.ExpatError) -> str:
        match message := expat.ErrorString(error.code):
            case expat.errors.XML_ERROR_NO_ELEMENTS | expat.errors.XML_ERROR_TAG_MISMATCH if self._stack:
                return f"expected </{self._stack[-1].name}>"
            case expat.errors.XML_ERROR_INVALID_TOKEN | expat.errors.XML_ERROR_UNDEFINED_ENTITY:
                return f"{message}: quote attribute values, and write & as &amp; and < as &lt;"
        return message

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        attributes = {key: value.strip() for key, value in attributes.items() if not key.startswith(("xml", "xsi:"))}
        self._check_element(name, attributes)
        style = self._stack[-1].style if self._stack else Style()
        if name in _STYLE_FUNCTIONS:
            style = _STYLE_FUNCTIONS[name](style, attributes)
        elif name in _BOUNDARY_PAUSE_SECONDS:
            self._events.append(Boundary(_BOUNDARY_PAUSE_SECONDS[name]))
        elif name == "break":
            self._total_break_seconds += (seconds := parse_break(attributes))
            if self._total_break_seconds > MAX_TOTAL_BREAK_SECONDS:
                raise JointError(f"the breaks add up to more than the limit of {MAX_TOTAL_BREAK_SECONDS} s")
            self._events.append(Run("", style, break_seconds=seconds))
        self._stack.append(_Element(name, attributes, style))
        self._is_after_tag = True

    def _check_element(self, name: str, attributes: dict[str, str]) -> None:
        if name not in _ATTRIBUTES:
            raise JointError(f"the element <{name}> is not supported, only {', '.join(_ATTRIBUTES)}")
        if self._stack and (name == "speak" or self._stack[-1].name in _REQUIRED_ATTRIBUTE):
            raise JointError(f"<{self._stack[-1].name}> cannot contain <{name}>")
        if len(self._stack) >= MAX_DEPTH:
            raise JointError(f"<{name}> is nested deeper than the limit of {MAX_DEPTH} elements")
        if unknown := [key for key in attributes if key not in _ATTRIBUTES[name]]:
            supported = f", only {', '.join(_ATTRIBUTES[name])}" if _ATTRIBUTES[name] else ""
            raise JointError(f"the attribute {unknown[0]} of <{name}> is not supported{supported}")
        if name in _REQUIRED_ATTRIBUTE and _REQUIRED_ATTRIBUTE[name] not in attributes:
            raise JointError(f"<{name}> needs the attribute {_REQUIRED_ATTRIBUTE[name]}")

    def _end_element(self, name: str) -> None:
        element = self._stack.pop()
        if name in _REQUIRED_ATTRIBUTE:
            text, self._content = self._content, ""
            words = self._pronounce_element(element, text)
            self._add_run(Run(text, element.style, words))
        elif name in _BOUNDARY_PAUSE_SECONDS:
            self._events.append(Boundary(_BOUNDARY_PAUSE_SECONDS[name]))
        self._is_after_tag = True

    def _pronounce_element(self, element: _Element, text: str) -> tuple[Word, ...] | None:
        attributes, language = element.attributes, self._language
        if element.name == "sub":
            return pronounce_respelling(attributes["alias"], language)
        if element.name == "phoneme":
            return (Word(text, parse_phonemes(attributes["ph"], language, attributes.get("alphabet")), ""),)
        return pronounce_as(text, attributes["interpret-as"], attributes.get("format", ""), language)

    def _add_text(self, text: str) -> None:
        text, element = re.sub(r"\s", " ", text), self._stack[-1]
        if element.name not in _REQUIRED_ATTRIBUTE:
            return self._add_run(Run(text, element.style))
        self._content += text
        if len(self._content) > MAX_CONTENT_CHARACTERS:
            raise JointError(f"<{element.name}> has more than the limit of {MAX_CONTENT_CHARACTERS:,} characters")

    def _add_run(self, run: Run) -> None:
        """Append `run`. A word cannot span a tag, but punctuation after a tag stays attached to its word."""
        is_replaced = run.words is not None
        if self._is_after_tag and self._is_after_word and (is_replaced or run.text[:1].isalnum()):
            self._events.append(Run(" ", run.style))
        self._events.append(run)
        self._is_after_word = is_replaced or bool(re.match(r"[\w.,;:?!]", run.text[-1:]))
        self._is_after_tag = False


def _refuse_doctype(*_: object) -> NoReturn:
    raise JointError("a document type declaration is not supported: remove <!DOCTYPE ...>")
