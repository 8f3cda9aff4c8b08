"""Numbers as American English words. Arguments are digit strings of any length."""

ONES = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
SCALES = ("thousand", "million", "billion", "trillion", "quadrillion", "quintillion")
_ORDINALS = {
    "one": "first", "two": "second", "three": "third", "five": "fifth", "eight": "eighth", "nine": "ninth",
    "twelve": "twelfth",
}  # fmt: skip
NUMBER = r"(?:(?<!\d)(?:\d{1,3}(?:,\d{3}){1,30}+(?!\d)|\d++)(?:\.\d++)?+|(?<![\w.])\.\d++)"


def spell_digits(number: str) -> str:
    """Name each digit of `number`, and ignore its other characters."""
    return " ".join(ONES[int(digit)] for digit in number if digit.isdigit())


def to_cardinal(number: str) -> str:
    """Return `number`, which may have commas and decimals, as a cardinal. Beyond `SCALES`, each digit is named."""
    whole, _, decimals = number.replace(",", "").partition(".")
    if decimals:
        return f"{to_cardinal(whole) if whole else ''} point {spell_digits(decimals)}".lstrip()
    return spell_digits(whole) if len(whole) > 3 * (len(SCALES) + 1) else _verbalize_integer(int(whole))


def _verbalize_integer(value: int) -> str:
    if value < 20:
        return ONES[value]
    if value < 100:
        head, rest = TENS[value // 10 - 2], value % 10
    elif value < 1000:
        head, rest = f"{ONES[value // 100]} hundred", value % 100
    else:
        power = (len(str(value)) - 1) // 3
        count, rest = divmod(value, 1000**power)
        head = f"{_verbalize_integer(count)} {SCALES[power - 1]}"
    return f"{head} {_verbalize_integer(rest)}" if rest else head


def to_ordinal(number: str) -> str:
    """Return `number` as an ordinal: 21 is "twenty first"."""
    *head, last = to_cardinal(number).split()
    regular = last[:-1] + "ieth" if last.endswith("y") else last + "th"
    return " ".join([*head, _ORDINALS.get(last, regular)])


def to_digit_pair(number: str) -> str:
    """Return the two-digit `number` as minutes or the end of a year: 05 is "oh five" and 00 is "hundred"."""
    if number == "00":
        return "hundred"
    return f"oh {to_cardinal(number)}" if number[0] == "0" else to_cardinal(number)


def to_year(number: str) -> str:
    """Return `number`, of two to four digits, in pairs as a year is spoken."""
    if len(number) == 2:
        return to_digit_pair(number)
    if len(number) == 4 and number[1:3] == "00":
        return to_cardinal(number)
    return f"{to_cardinal(number[:-2])} {to_digit_pair(number[-2:])}"


def to_fraction(numerator: str, denominator: str) -> str:
    """Return `numerator` / `denominator` in words: 3 and 4 give "three quarters"."""
    part = {"2": "half", "4": "quarter"}.get(denominator) or to_ordinal(denominator).removeprefix("one ")
    return f"{to_cardinal(numerator)} {part if numerator == '1' else to_plural(part)}"


def to_plural(words: str) -> str:
    """Return the number `words` with the last one in the plural."""
    if words.endswith("half"):
        return words[:-1] + "ves"
    if words.endswith("y"):
        return words[:-1] + "ies"
    return words + ("es" if words.endswith("x") else "s")
