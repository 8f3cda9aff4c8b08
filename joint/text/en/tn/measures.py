"""Normalisation rules for money and units of measure."""

import re

from joint.text.en.number_words import NUMBER, to_cardinal
from joint.text.en.spelling import flag_letters
from joint.text.en.tn.numbers import BEFORE_IDENTIFIERS, COUNTED_NOUN
from joint.text.en.tn.postal import COMPASS_POINTS
from joint.text.rules import Match, Rule, get_next_word, get_previous_word, parse_word_set

# Sign: (major unit, minor unit).
CURRENCIES = {
    "$": ("dollar", "cent"), "£": ("pound", "penny"), "€": ("euro", "cent"), "¥": ("yen", ""),
    "₹": ("rupee", ""), "₩": ("won", ""), "₽": ("ruble", ""),
}  # fmt: skip
_CURRENCY_CODES = {"USD": "$", "GBP": "£", "EUR": "€", "JPY": "¥", "INR": "₹"}
_CURRENCY_NAMES = {
    "CHF": "swiss francs", "CAD": "canadian dollars", "AUD": "australian dollars", "CNY": "yuan", "RMB": "yuan",
    "MXN": "mexican pesos", "SEK": "swedish kronor", "BTC": "bitcoin",
}  # fmt: skip
_DOLLAR_PREFIXES = {
    "US": flag_letters("US"), "A": "australian", "AU": "australian", "C": "canadian", "CA": "canadian",
    "NZ": "new zealand", "HK": "hong kong", "S": "singapore",
}  # fmt: skip
_BEFORE_TEMPERATURES = parse_word_set("to at is of around about currently high low minus reach above below temperature")
_SCALES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion", "t": "trillion"}
_SI_PREFIXES = {
    "p": "pico", "n": "nano", "μ": "micro", "u": "micro", "m": "milli", "c": "centi", "d": "deci", "h": "hecto",
    "k": "kilo", "K": "kilo", "M": "mega", "G": "giga", "T": "tera", "P": "peta",
}  # fmt: skip
# Symbol: (name, the prefixes in common use).
_PREFIXED_UNITS = {
    "m": ("meter", "nμumck"), "g": ("gram", "nμumk"), "l": ("liter", "μmcd"), "L": ("liter", "μumcd"),
    "s": ("second", "nμm"), "Hz": ("hertz", "kKMGT"), "B": ("byte", "kKMGTP"), "b": ("bit", "kKMG"),
    "bit": ("bit", "kMG"), "bps": ("bit per second", "kKMG"), "V": ("volt", "μmk"), "A": ("amp", "μumk"),
    "Ah": ("amp hour", "m"), "W": ("watt", "μmkKMGT"), "Wh": ("watt hour", "kKMGT"), "Pa": ("pascal", "hkMG"),
    "bar": ("bar", "m"), "J": ("joule", "mkMG"), "N": ("newton", "k"), "Ω": ("ohm", "mkKM"),
    "F": ("farad", "pnμu"), "mol": ("mole", "nμm"), "eV": ("electron volt", "kMGT"), "Sv": ("sievert", "μm"),
    "cal": ("calorie", "k"), "VA": ("volt amp", "k"), "T": ("tesla", "μm"), "M": ("molar", "nμm"),
    "S": ("siemens", "μm"), "Da": ("dalton", "k"),
}  # fmt: skip
_UNITS = {
    prefix + symbol: _SI_PREFIXES[prefix] + name
    for symbol, (name, prefixes) in _PREFIXED_UNITS.items()
    for prefix in prefixes
} | {
    "%": "percent", "¢": "cent", "°": "degree", "°C": "degree celsius", "°F": "degree fahrenheit",
    "m": "meter", "in": "inch", "ft": "foot", "yd": "yard", "yds": "yard", "mi": "mile", "ha": "hectare",
    "sq ft": "square foot", "sq. ft": "square foot", "sqft": "square foot", "sq mi": "square mile",
    "sq km": "square kilometer", "sq m": "square meter", "sqm": "square meter", "cu ft": "cubic foot",
    "g": "gram", "mcg": "microgram", "kgs": "kilogram", "oz": "ounce", "lb": "pound", "lbs": "pound",
    "l": "liter", "L": "liter", "gal": "gallon", "qt": "quart", "fl oz": "fluid ounce", "fl. oz": "fluid ounce",
    "tsp": "teaspoon", "Tsp": "teaspoon", "tbsp": "tablespoon", "Tbsp": "tablespoon", "tbs": "tablespoon",
    "cup": "cup", "pkg": "package", "pcs": "piece", "pt": "point", "pts": "point",
    "s": "second", "sec": "second", "secs": "second", "min": "minute", "mins": "minute", "h": "hour",
    "hr": "hour", "hrs": "hour", "wk": "week", "wks": "week", "mo": "month", "mos": "month", "yr": "year",
    "yrs": "year", "mph": "mile per hour", "kph": "kilometer per hour", "kmh": "kilometer per hour",
    "kn": "knot", "kt": "knot", "kts": "knot", "mpg": "mile per gallon", "rpm": "revolution per minute",
    "bpm": "beat per minute", "fps": "frame per second", "Hz": "hertz", "dB": "decibel", "dBA": "decibel",
    "dBm": "decibel milliwatt", "KiB": "kibibyte", "MiB": "mebibyte", "GiB": "gibibyte", "TiB": "tebibyte",
    "kb": "kilobyte", "gb": "gigabyte", "px": "pixel", "MP": "megapixel", "dpi": "dot per inch",
    "V": "volt", "W": "watt", "kw": "kilowatt", "Wh": "watt hour", "kwh": "kilowatt hour", "Ah": "amp hour",
    "Ω": "ohm", "kΩ": "kilohm", "MΩ": "megohm", "hp": "horsepower", "Nm": "newton meter", "cal": "calorie",
    "eV": "electron volt", "mol": "mole", "Pa": "pascal", "atm": "atmosphere", "psi": "pound per square inch",
    "mmHg": "millimeter of mercury", "inHg": "inch of mercury", "lx": "lux", "lm": "lumen", "rad": "radian",
    "ppm": "part per million", "ppb": "part per billion", "IU": "international unit", "ly": "light year",
    "cd": "candela", "Bq": "becquerel", "Gy": "gray", "gpm": "gallon per minute", "cfm": "cubic foot per minute",
}  # fmt: skip
_AMBIGUOUS_UNITS = {"A": "amp", "K": "kelvin", "N": "newton", "J": "joule", "C": "°C", "F": "°F"}
_INVARIANT_UNITS = ("percent", "horsepower", "yen", "won", "lux", "kelvin", "bar")
_AFTER_INCHES = ("of", "wide", "tall", "thick", "x")
_PLURALS = {"foot": "feet", "inch": "inches", "penny": "pence"}
_POWERS = {None: "", "2": "square ", "3": "cubic "}
_UNIT = "|".join(sorted(_UNITS, key=len, reverse=True))
_CURRENCY_SIGN = f"[{''.join(CURRENCIES)}]"
_PER = rf"(?:/(?P<per>{_UNIT}|d|[a-z]{{3,12}})\b(?:(?<=m)\^(?P<per_power>[23]))?)?"
_MONEY = (
    rf"(?:\b(?P<country>{'|'.join(_DOLLAR_PREFIXES)})(?=\$))?(?P<sign>{_CURRENCY_SIGN}) ?"
    rf"(?P<amount>{NUMBER})(?:-(?P<upper>{NUMBER}))?"
    rf"(?P<scale>(?i:[ -](?:thousand|[mb]illion|trillion|bn)|{'|'.join(_SCALES)})\b)?{_PER}"
)
_MEASURE = (
    rf"(?P<amount>{NUMBER})(?P<gap>[ -]?)(?P<unit>{_UNIT})(?:\^(?P<power>[23]))?"
    rf"(?:(?<=[%°])|(?![\w']|\.[a-z]\b)){_PER}(?P<dot>\.(?!\d))?"
)


def _inflect_unit(name: str, is_singular: bool) -> str:
    if is_singular or name.endswith(("hertz", "siemens", "molar")) or name in _INVARIANT_UNITS:
        return name
    head, *rest = re.split(r"(?= per | of | celsius| fahrenheit)", name)
    *first, noun = head.split()
    return " ".join([*first, _PLURALS.get(noun, noun + "s")]) + "".join(rest)


def _is_attributive(match: Match) -> bool:
    """Whether the amount modifies a noun, as in "a $5 bill" and "a 3 kg bag", so that the unit is singular."""
    return get_previous_word(match).lower() in ("a", "an") and get_next_word(match).isalpha()


def _verbalize_rate(match: Match) -> str:
    name = "day" if match["per"] == "d" else _UNITS.get(match["per"], match["per"])
    return f" per {_POWERS[match['per_power']]}{name}" if name else ""


def _verbalize_money(match: Match) -> str:
    unit, minor_unit = CURRENCIES[match["sign"]]
    if match["country"]:
        unit = f"{_DOLLAR_PREFIXES[match['country']]} {unit}"
    amount, is_singular = match["amount"], _is_attributive(match)
    integer, _, cents = amount.partition(".")
    scale = (match["scale"] or "").strip().lower()
    if scale or match["upper"] or len(cents) > 2 or (cents and not minor_unit):
        upper = f"to {to_cardinal(match['upper'])}" if match["upper"] else ""
        words = f"{to_cardinal(amount)} {upper} {_SCALES.get(scale, scale)} {_inflect_unit(unit, is_singular)}"
    else:
        count = int(cents.ljust(2, "0"))
        words = f"{to_cardinal(str(count))} {_inflect_unit(minor_unit, is_singular or count == 1)}" if count else ""
        if integer.strip("0") or not count:
            words = f"{to_cardinal(integer or '0')} {_inflect_unit(unit, is_singular or integer == '1')} {words}"
    return f" {words}{_verbalize_rate(match)} "


def _verbalize_measure(match: Match) -> str:
    """Verbalise the unit. The amount stays in digits, since it may end a fraction or a range."""
    amount, gap, unit = match["amount"], match["gap"], match["unit"]
    is_direction = unit in ("W", "L", "V") and gap and get_next_word(match).istitle()
    is_inches = get_next_word(match).islower() if match["dot"] else get_next_word(match) in _AFTER_INCHES
    is_code = not gap and unit in ("V", "W", "L") and match.string[match.start() - 1 : match.start()].isupper()
    if is_code or is_direction or (unit == "in" and gap and not is_inches and not match["power"]):
        return match[0]
    is_fraction = match.string[match.start() - 1 : match.start()] == "/" and (len(amount) == 1 or amount == "16")
    is_singular = amount == "1" or gap == "-" or is_fraction or _is_attributive(match)
    name = _POWERS[match["power"]] + _inflect_unit(_UNITS[unit], is_singular)
    continues = re.match(r"[,;]| [a-z(]", match.string[match.end() : match.end() + 2])
    period = "." if match["dot"] and not continues else ""
    return f"{amount} {name}{_verbalize_rate(match)}{period} "


def _verbalize_letter_unit(match: Match) -> str:
    """Verbalise a one-letter unit where it cannot be a label, as in "seat 12C", or thousands, as in "4K"."""
    amount, gap, symbol = match.groups()
    previous = get_previous_word(match).lower().strip(":")
    if symbol in "CF":
        is_unit = "." in amount or len(amount) == 3 or previous in _BEFORE_TEMPERATURES
    elif symbol == "K":
        is_unit = bool(gap or re.fullmatch(r"\d\d00", amount))
    else:
        is_unit = bool(gap) or "." in amount or previous in ("draws", "drawing", "rated", "at")
    is_year = bool(re.fullmatch(r"(?:19|20)\d\d", amount))
    is_article = symbol == "A" and amount.isdigit() and get_next_word(match) not in ("", "at", "and", "of", "to")
    if not is_unit or is_year or is_article or get_next_word(match).istitle() or previous in BEFORE_IDENTIFIERS:
        return match[0]
    return f"{amount} {_inflect_unit(_AMBIGUOUS_UNITS[symbol], amount == '1' or symbol in 'CF')}"


def _verbalize_scale(match: Match) -> str:
    """Verbalise the suffix of 10k, 7B or 5m as a scale where a count is probable."""
    amount, suffix = match.groups()
    is_count = bool(re.fullmatch(COUNTED_NOUN, get_next_word(match)))
    if suffix == "k":
        is_name = amount in ("4", "5", "10") and (amount == "4" or get_previous_word(match) in ("a", "the", "first"))
        is_count = is_count if is_name or amount == "401" else True  # 4k video, a 5k, a 401k
    elif suffix == "m":
        is_count = get_next_word(match) in ("people", "users", "viewers", "views", "copies", "customers", "homes")
    elif suffix == "K":
        is_count = float(amount) > 10 or "." in amount or (is_count and amount not in ("4", "8"))
    else:
        is_count = (is_count or "." in amount) and get_previous_word(match).lower() not in BEFORE_IDENTIFIERS
    return f"{amount} {_SCALES[suffix.lower()]} " if is_count else match[0]


def _verbalize_coordinate(match: Match) -> str:
    names = ("degrees", "minutes", "seconds")
    amounts = (f"{amount} {name}" for amount, name in zip(match.groups(), names, strict=False) if amount)
    return f"{' '.join(amounts)} {COMPASS_POINTS[match[4]]} "


RULES: list[Rule] = [
    (rf"\b({'|'.join(_CURRENCY_NAMES)}) ?({NUMBER}(?: [mb]illion)?)", r"\2 \1"),
    (rf"(?<=[\dn] )(?:{'|'.join(_CURRENCY_NAMES)})\b", lambda match: _CURRENCY_NAMES[match[0]]),
    (r"(?<![\d.,])\d{1,3}(?:\.\d{3}){1,4}(?=,\d\d\b(?![.,]\d))", lambda match: match[0].replace(".", "")),
    (r"(?<![\d.,])(\d{1,15}),(\d\d)(?= ?€)", r"\1.\2"),
    (rf"\b({'|'.join(_CURRENCY_CODES)}) ?(?=\d)", lambda match: _CURRENCY_CODES[match[1]]),
    (
        rf"(?<!{_CURRENCY_SIGN})(?<![.,])({NUMBER}) ?({_CURRENCY_SIGN}(?! ?\d)|(?:{'|'.join(_CURRENCY_CODES)})\b)",
        lambda match: _CURRENCY_CODES.get(match[2], match[2]) + match[1],
    ),
    (r"\bRs\.? ?(?=\d)", "₹"),
    (r"(?<=€)(\d{1,9}),(\d\d)\b", r"\1.\2"),
    (rf"(?<=[\dkKMB]) ?- ?(?={_CURRENCY_SIGN}\d)", " to "),
    (_MONEY, _verbalize_money),
    (r"(?<![\d.])(\d{1,3}(?:\.\d{1,9})?)° ?(?:(\d\d?)' ?(?:([\d.]{1,6})\" ?)?)?([NSEW])\b", _verbalize_coordinate),
    (r"(?<![\d'])(\d)' ?(\d\d?)(?!\d)(?:\"|'')?", r"\1 foot \2 "),
    (r'(?<!\d)"\w[^"]{0,300}"|(?<=\d)(")(?= [a-z])', lambda match: "-inch" if match[1] else match[0]),
    (r"(?<![\w.,-])(\d{1,4}(?:\.\d{1,3})?)( ?)([AKNJCF])\b(?![-'/+#]|\.[A-Z])", _verbalize_letter_unit),
    (r"(?<=\d[kK])-(?=\d)", " to "),
    (r"(?<![\w.,])(\d{1,3}(?:\.\d{1,3})?)([kKmB])\b", _verbalize_scale),
    (r"(?<=\d) ?c\.(?= [a-z])", " cup"),
    (r"° (?=[CF]\b)", "°"),
    (r"(?<=\d%)-(?=\d)", " to "),
    (_MEASURE, _verbalize_measure),
]
