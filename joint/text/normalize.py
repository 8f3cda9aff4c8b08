"""English text normalisation: written text to its spoken form."""

import re

from joint.text.ascii_folding import fold_to_ascii
from joint.text.en import abbreviations
from joint.text.en.oov import join_hyphenated_lines
from joint.text.en.spelling import flag_letters, verbalize_tokens
from joint.text.en.tn import addresses, dates, durations, measures, numbers, postal
from joint.text.en.tn.tex import verbalize_math
from joint.text.markdown import parse_markdown
from joint.text.rules import Rule, apply_rules

_SYMBOL_NAMES = {
    "&": "and", "+": "plus", "=": "equals", "@": "at", "%": "percent", "°": "degrees", "×": "times",
    "÷": "divided by", "±": "plus or minus", "≠": "is not equal to", "≈": "approximately", "§": "section",
    "≤": "less than or equal to", "≥": "greater than or equal to", "$": "dollars", "£": "pounds",
    "€": "euros", "μ": "mu", "Ω": "omega",
}  # fmt: skip
# These match adjacent digits, so they run before numbers are verbalised.
_SIGN_RULES: list[Rule] = [
    (r"\+/-", "±"),
    (r"(?<![\w$])\$(?=[A-Z_]{2})", " dollar "),
    (r"(?<=\b[A-Za-z]) \* (?=\w)", " times "),
    (r"(?<=\w) ?(<=|>=|!=) ?(?=[\w-])", lambda match: {"<=": " ≤ ", ">=": " ≥ ", "!=": " ≠ "}[match[1]]),
    (r"[-=]{1,2}>", ","),
    (r"(?<=\d)[eE]\+?(?=-?\d{1,3}\b)", " times ten to the power of "),
    (r"(?<=\w)\^(?![23]\b)(?=-?\d)", " to the power of "),
    (r"(?<![^\s(\[=:,*\"])-(?=[$£€¥]?\.?\d)", " minus "),
    (r"(?<=\w) < |< ?(?=[$£€]?\d)", " less than "),
    (r"(?<=\w) > |> ?(?=[$£€]?\d)", " greater than "),
    (r"~ ?(?=[$£€]?\d)", " about "),
    (r"# ?(?=\d)", " number "),
    (r"(?<=\b[A-G])#", " sharp "),
    (r"(?<!\w)#(?=[A-Za-z])", " hashtag "),
    (r"(?<=[a-z] )#(?= [a-z]|[.,]|$)", " hash "),
    (r"\b([A-Z]{1,2})&([A-Z]{1,2})\b", lambda match: f"{flag_letters(match[1])}and{flag_letters(match[2])}"),
    (r"\b([A-Z])/([A-Z])\b", lambda match: flag_letters(match[1] + match[2])),
    (r"\bA(?=[+-](?![a-z])|-[a-z]{3})", flag_letters("A")),
]
_PUNCTUATION_RULES: list[Rule] = [
    (r"(?<=`[A-Z]) '?s\b", "'s"),
    (r"(?<=[a-z]{2})\.(?=[a-z]{2})", " dot "),
    (r"(?<=[a-z])\(s\)", "s"),
    (r"(?<=[\"'])A(?= [a-z])", "a"),
    (r"(?<!\.)\.{2,}+[\"' ]{0,2}(?=[a-z])| - |--|[:;()\[\]{}|]", ","),
    (r"([=&$])\1+", r"\1"),
    (f"[{''.join(_SYMBOL_NAMES)}]", lambda match: f" {_SYMBOL_NAMES[match[0]]} "),
]
_DECORATION_RULES: list[Rule] = [
    (r"(?<!\S)(?::[a-z_]{2,30}:|[:;]-?[()DP]|<3)(?![^\s.,!?])", " "),  # emoticons
    (r"\*\*++|~~++|={4,}+|\+[-=]{2,}+(?:\+[-=]++)*+\+?", " "),
    (r"<((?:https?://|[\w.+-]{1,64}@)[^<>\s]{1,500})>", r" \1 "),
]
_LEXICAL_RULES = [
    *_DECORATION_RULES,
    *addresses.RULES,
    *postal.RULES,
    *dates.NAME_RULES,
    *abbreviations.RULES,
    *_SIGN_RULES,
]
_NUMERIC_RULES = [*numbers.PHONE_RULES, *durations.RULES, *dates.RULES, *measures.RULES, *numbers.RULES]
_TOKEN = re.compile(r"`[A-Z](?:'s\b)?|[A-Za-z]+(?:'[A-Za-z]+)*")


def normalize(text: str) -> str:
    """Return `text` as lower-case words, spelled letters as single capitals, and the marks `, . ? !`.

    >>> normalize("The FBI paid Dr. Lee $4.50 (twice).")
    'the F B I paid doctor lee four dollars fifty cents, twice.'
    """
    text = apply_rules(verbalize_math(_convert_to_plain_text(text)), _LEXICAL_RULES)
    if re.search(r"\d", text):
        text = apply_rules(text, _NUMERIC_RULES)
    text = apply_rules(text, [*abbreviations.INITIAL_RULES, *_PUNCTUATION_RULES])
    clauses = re.findall(r"([A-Za-z`][^,.?!]*)([^A-Za-z`]*)", text)
    return " ".join(_verbalize_clause(words, marks) for words, marks in clauses)


def _convert_to_plain_text(source: str) -> str:
    """Return the Markdown `source` as one line of folded text, with a period after each block but a last paragraph."""
    text = " . ".join(re.sub(r"^(\d{1,3})[.)] ", r"\1, ", block.text) for block in parse_markdown(source))
    if re.match(r" *(?:[-*+•]|#+|\d{1,3}[.)]|\|) ", source.rstrip().rpartition("\n")[2]):
        text += " ."
    text = fold_to_ascii(text)
    return " ".join((join_hyphenated_lines(text) if "-\n" in text else text).split())


def _verbalize_clause(words: str, marks: str) -> str:
    final_mark = next((mark for mark in "?!.," if mark in marks), "")
    return " ".join(verbalize_tokens(_TOKEN.findall(words))) + final_mark
