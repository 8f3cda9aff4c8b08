"""The normalisation of TeX math."""

import re

from joint.text.en.spelling import flag_letters
from joint.text.markdown import replace_math
from joint.text.rules import Match, Rule, apply_rules, parse_word_set

# Any other command is read as its name, as \pi and \log are.
_TOKEN_NAMES = {
    "+": "plus", "-": "minus", "=": "equals", "*": "times", "/": "over", "<": "less than", ">": "greater than",
    "!": "factorial", "'": "prime", "(": ",", ")": ",", "[": ",", "]": ",", ",": ",", ";": ",", ":": ",",
    "times": "times", "cdot": "times", "div": "divided by", "pm": "plus or minus", "mp": "minus or plus",
    "le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "ne": "≠", "neq": "≠", "approx": "≈", "lt": "less than",
    "gt": "greater than", "ll": "much less than", "gg": "much greater than", "equiv": "is equivalent to",
    "sim": "is distributed as", "propto": "is proportional to", "infty": "infinity", "to": "goes to",
    "rightarrow": "goes to", "mapsto": "maps to", "Rightarrow": "implies", "iff": "if and only if",
    "notin": "not in", "subset": "subset of", "subseteq": "subset of", "cup": "union", "cap": "intersection",
    "emptyset": "the empty set", "forall": "for all", "exists": "there exists", "neg": "not", "land": "and",
    "lor": "or", "mid": "given", "nabla": "del", "sum": "the sum of", "prod": "the product of",
    "int": "the integral of", "lim": "the limit of", "sin": "sine", "cos": "cosine", "tan": "tangent",
    "ln": "natural log", "exp": "the exponential of", "det": "the determinant of", "ldots": ", and so on,",
    "cdots": ", and so on,", "dots": ", and so on,", "quad": ",", "qquad": ",", "circ": "composed with",
    "bmod": "mod", "pmod": "mod", "perp": "is perpendicular to", "hbar": "`H bar", "ell": "`L",
}  # fmt: skip
_LAYOUT_COMMANDS = parse_word_set("""left right big Big bigg Bigg displaystyle textstyle limits nonumber boxed mathbf
    mathbb mathcal mathit mathsf mathfrak boldsymbol bm rm bf langle rangle lvert rvert lVert rVert hline""")
_MAX_NESTING = 4
_GROUP = r"\{(?:[^{}]++|" * _MAX_NESTING + "(?!)" + r")*+\}" * _MAX_NESTING
_ARGUMENT = rf" *+({_GROUP}|\\[A-Za-z]++|[^\s{{}}])"
_OPERATORS = {"sum": "sum", "prod": "product", "int": "integral"}


def _verbalize_big_operator(match: Match) -> str:
    bounds = f'"from" {match[2]} "to" {match[3]}' if match[3] else f'"over" {match[2]}'
    return f' "the {_OPERATORS[match[1]]}" {bounds} "of" '


# Double quotes enclose finished words, so that they are not read as products of variables.
_PREPARATION_RULES: list[Rule] = [
    (r'\\(?:begin\{array\}\{\w*\}|(?:begin|end|label|tag)\{[^{}]*\}|[,;:! ]|limits)|["&~]', " "),
    (r"\\\\", ","),
    (r"(?<=\d)\{,\}", ","),
    (r"\\(?:text(?:rm|bf|it)?|mathrm|operatorname)\{([^{}\\^_]*)\}", r'"\1"'),
    (r"(?<=[Pp]\()([^|()]*)\|(?=[^|()]*\))", r"\1\\mid "),
    (r"\^(?:\\circ\b|\{\\circ\})", '"°"'),
    (r"(?<![A-Za-z\\])([fghpFGP]'*) ?(?:\\left)?\(([^()]*)\)", r'\1 "of" \2 '),
    (r"(?:(?<=\\(?:sin|cos|tan|log))|(?<=\\ln))\(([^()]*)\)", r' "of" \1 '),
    (r"(?<=\\exp)\(([^()]*)\)", r" \1 "),
    (r"\|([^|(),=]{1,40})\|", r' "the absolute value of" \1 '),
]
_STRUCTURE_RULES: list[Rule] = [
    (rf"\\(sum|prod|int)_{_ARGUMENT}(?:\^{_ARGUMENT})?", _verbalize_big_operator),
    (rf"\\lim_{_ARGUMENT}", r' "the limit as" \1 "of" '),
    (rf"\\[cdt]?frac{_ARGUMENT}{_ARGUMENT}", r' \1 "over" \2 '),
    (rf"\\binom{_ARGUMENT}{_ARGUMENT}", r' \1 "choose" \2 '),
    (r"\\sqrt\[3\]", ' "the cube root of" '),
    (r"\\sqrt\[(\w{1,3})\]", r' "root" \1 "of" '),
    (r"\\sqrt", ' "the square root of" '),
    (rf"\\(hat|bar|tilde|dot)(?![a-z]){_ARGUMENT}", r' \2 "\1" '),
    (r"\\(?:vec|overline)", lambda match: r"\bar" if "over" in match[0] else ' "vector" '),
    (r"\\log_", r'\\log "base" '),
    (r"\^(?:([23])(?!\d)|\{([23])\})", lambda match: ' "squared" ' if "2" in match[0] else ' "cubed" '),
    (r"\^(?:T|\{T\}|\\top)", ' "transpose" '),
]
_SCRIPT_RULES: list[Rule] = [(r"\^", ' "to the power of" '), (r"_", ' "sub" ')]
_TOKEN = re.compile(r'"([^"]*)"|\\([A-Za-z]+)|([A-Za-z]+)|(\d+(?:[.,]\d+)*|\\\$|[^\s{}\\|])')


def verbalize_math(text: str) -> str:
    """Replace each TeX math span of `text` with words, digits and flagged letters."""
    return replace_math(re.sub(r"\$([a-z])\$-?th\b", r"\1th", text), lambda _, formula: _verbalize_formula(formula))


def _verbalize_formula(formula: str) -> str:
    formula = apply_rules(formula, [*_PREPARATION_RULES, *_STRUCTURE_RULES * _MAX_NESTING, *_SCRIPT_RULES])
    words = " ".join(" ".join(map(_verbalize_token, _TOKEN.finditer(formula))).split()).strip(", ")
    return f" {words} "


def _verbalize_token(match: Match) -> str:
    words, command, letters, symbol = match.groups()
    if command:
        return "" if command in _LAYOUT_COMMANDS else _TOKEN_NAMES.get(command, command.lower().removeprefix("var"))
    if letters:
        is_word = len(letters) > 3 or letters in ("sin", "cos", "tan", "log", "exp", "max", "min")
        return _TOKEN_NAMES.get(letters, letters) if is_word else flag_letters(letters)
    return _TOKEN_NAMES.get(symbol, symbol) if symbol else words
