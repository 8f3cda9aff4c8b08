"""English text normalisation."""

import pytest

from joint.text.normalize import normalize
from joint.text.transcript import transcript

SPOKEN_FORMS = {
    # Numbers
    "We sold 1,204 units.": "we sold one thousand two hundred four units.",
    "1204 units in 1204": "one thousand two hundred four units in twelve oh four",
    "Up 12.5% to -3": "up twelve point five percent to minus three",
    "1234567890" * 4: " ".join(["one two three four five six seven eight nine zero"] * 4),
    "1000000, 007, .5": "one million, zero zero seven, point five",
    "the 21st and 112th": "the twenty first and one hundred twelfth",
    "3/4, 1 1/2, 2½, 24/7": "three quarters, one and a half, two and a half, twenty four seven",
    "pp. 10-20, 500–1000": "pages ten to twenty, five hundred to one thousand",
    "2+2=4 and 5 - 3 = 2": "two plus two equals four and five minus three equals two",
    "-½ of 10⁴": "minus one half of ten to the power of four",
    "1st-3rd, 50-50": "first to third, fifty fifty",
    "1e-5": "one times ten to the power of minus five",
    "Call 555-0142.": "call five five five, zero one four two.",
    "(212) 555-0199": "two one two, five five five, zero one nine nine",
    "555-0199 ext. 12": "five five five, zero one nine nine, extension twelve",
    "1-800-FLOWERS": "one, eight zero zero flowers",
    "v1.2.10": "version one point two point ten",
    "Henry VIII, World War II": "henry the eighth, world war two",
    # Money and units
    "It costs $4.50, or £3.": "it costs four dollars fifty cents, or three pounds.",
    "$1.5 million, $20k": "one point five million dollars, twenty thousand dollars",
    "$0.99, £1.01, 5 €": "ninety nine cents, one pound one penny, five euros",
    "a $5 bill, $5-10, -$1": "a five dollar bill, five to ten dollars, minus one dollar",
    "1.000,50 € or €2,05": "one thousand euros fifty cents or two euros five cents",
    "1 kg at 60 km/h": "one kilogram at sixty kilometers per hour",
    "-5°C, 3 m², 16GB": "minus five degrees celsius, three square meters, sixteen gigabytes",
    "6 ft. tall, 5 in a row": "six feet tall, five in a row",
    # Dates and times
    "Meet at 7:05 pm on March 3rd, 1998.": "meet at seven oh five P M on march third nineteen ninety eight.",
    "7:00, 14:00, 9am-5pm": "seven o'clock, fourteen hundred, nine A M to five P M",
    "At 5 p.m. We left at 6 p.m. Monday.": "at five P M. we left at six P M monday.",
    "2020-03-04 or 3/4/2020": "march fourth twenty twenty or march fourth twenty twenty",
    "4 July 1776, Sept. 11": "the fourth of july seventeen seventy six, september eleventh",
    "1900, 2005, the 1980s, '90s": "nineteen hundred, two thousand five, the nineteen eighties, nineties",
    # Abbreviations and capitals
    "Dr. Lee lives on Elm St.": "doctor lee lives on elm street.",
    "On Elm St. He saw St. Paul on Oak Dr. today": "on elm street. he saw saint paul on oak drive today",
    "Mr. and Mrs. J. R. Smith Jr. came": "mister and missus J R smith junior came",
    "Fruit, e.g. figs, etc. Nuts too.": "fruit, for example figs, et cetera. nuts too.",
    "The U.S. Army is in the U.K.": "the U S army is in the U K.",
    "I said no. So did I. No. 5 won.": "i said no. so did i. number five won.",
    "The FBI and NASA": "the F B I and nasa",
    "Main St. NW, UK GDP": "main street N W, U K G D P",
    "TURN LEFT NOW": "turn left now",
    "HELP US, said the US": "help us, said the U S",
    "THE FBI IS HERE": "the F B I is here",
    "two CPUs, the BBC's HTML": "two C P U's, the B B C's H T M L",
    "A cat ate vitamin A today": "a cat ate vitamin A today",
    "MP3, B2B, COVID-19, macOS": "M P three, B two B, covid nineteen, mac O S",
    # Addresses and symbols
    "See https://www.example.com/help.": "see W W W dot example dot com slash help.",
    "jo.lee@example.org": "jo dot lee at example dot org",
    "R&D @ home, #1, C++": "R and D at home, number one, C plus plus",
    # Durations
    "Ready in 3h 15m.": "ready in three hours fifteen minutes.",
    "Backup took 12m 45s.": "backup took twelve minutes forty five seconds.",
    "2d4h, 1h30, 1 hr 1 min": "two days four hours, one hour thirty minutes, one hour one minute",
    "Timer has 00:05:30 left.": "timer has five minutes thirty seconds left.",
    "in 2:01:39, 2:30 left": "in two hours one minute thirty nine seconds, two minutes thirty seconds left",
    "at 10:15:30": "at ten fifteen and thirty seconds",
    "5m ago, 5m high, 5m people": "five minutes ago, five meters high, five million people",
    "Wait 30s in your 30s and 40s": "wait thirty seconds in your thirties and forties",
    "Mon-Fri, or Tue, Jan 5": "monday to friday, or tuesday, january fifth",
    "2024-03-05T14:30:00Z": "march fifth twenty twenty four at fourteen thirty U T C",
    # More units, scales and scores
    "1013 hPa, 300 lx": "one thousand thirteen hectopascals, three hundred lux",
    "10 kΩ, 5 µF, 1 kJ": "ten kilohms, five microfarads, one kilojoule",
    "12 µg/m³, 9 mg/dL": "twelve micrograms per cubic meter, nine milligrams per deciliter",
    "120/80 mmHg": "one hundred twenty over eighty millimeters of mercury",
    "3.2 A, 77 K, set to 72F": "three point two amps, seventy seven kelvin, set to seventy two degrees fahrenheit",
    "seat 12C, 4K video, a 5k run": "seat twelve C, four K video, a five K run",
    "10k users, 7B parameters": "ten thousand users, seven billion parameters",
    '2 Tbsp. oil, 1 c. rice, a 9" pan': "two tablespoons oil, one cup rice, a nine inch pan",
    'He said "take 5" and left': "he said take five and left",
    "45°30'N": "forty five degrees thirty minutes north",
    "US$20, CHF 40": "twenty U S dollars, forty swiss francs",
    "4.5/5, rated 3/4, 8/10.": "four point five out of five, rated three out of four, eight out of ten.",
    "Your code is 482913, room 101": "your code is four eight two nine one three, room one oh one",
    "100s of cars, due 3/15": "hundreds of cars, due march fifteenth",
    "1/4-1/2 tsp, 7 − 2": "one quarter to one half teaspoon, seven minus two",
    "9 µS/cm, 3 in², M5V": "nine microsiemens per centimeter, three square inches, M five V",
    # TeX math
    r"The area is $\pi r^2$.": "the area is pi R squared.",
    r"$\frac{3}{4}$": "three over four",
    r"\(\frac{-b}{\sqrt{a_1}}\)": "minus B over the square root of A sub one",
    "$$\n\\sum_{i=1}^n f(i)\n$$": "the sum from I equals one to N of F of I",
    r"$2x \le 10^{n}$, the $n$th": "two X less than or equal to ten to the power of N, the nth",
    "$5 and $6, 5$ or 6$": "five dollars and six dollars, five dollars or six dollars",
    "$HOME and $PATH": "dollar home and dollar path",
    # Postal addresses
    "Portland, OR 97205": "portland, oregon nine seven two zero five",
    "Boise ID 83702-0001": "boise idaho eight three seven zero two, zero zero zero one",
    "Austin, TX. Fresno, Calif., too": "austin, texas. fresno, california, too",
    "Ann Lee, MD, is in Towson, MD. Fine, OK?": "ann lee, M D, is in towson, maryland. fine, okay?",
    "Washington, D.C. 20001": "washington, D C two zero zero zero one",
    "42 W. Elm Pkwy, Ste 2": "forty two west elm parkway, suite two",
    # Software
    "/etc/hosts, .env, --force": "slash E T C slash hosts, dot env, dash dash force",
    "Ctrl+C in Python 3.12": "control plus C in python three point twelve",
    "commit a3f9c21": "commit A three F nine C two one",
    # Hyphenation
    "the com-\nmittee, a re-\r\n  cord, COM-\nMITTEE": "the committee, a record, committee",
    "well-\nknown, 10-\n20, hy\xad\nphen": "well known, ten to twenty, hyphen",
    "cases -\n5 of them": "cases, five of them",
    # Other scripts
    "Call 北京, Привет John": "call beijing, privet john",
    "Say 你好, नमस्ते, Αθήνα": "say ni hao, namaste, athina",
    "Straße, Łódź, ΔT, √2": "strasse, lodz, delta T, square root of two",
    "Привет": "",
    "Η γάτα και ο σκύλος": "",
    # Characters and layout
    "---\ntitle: Notes\n---\nHi <!-- hidden --> there": "hi there",
    "| Plan | Fast |\n|-|-|\n| Pro | ✅ |\n| Free | ❌ |": "plan, fast. pro, yes. free, no.",
    "1. Mix\n2. Bake\nEnjoy": "one, mix. two, bake. enjoy",
    "I’m sure it isn’t": "i'm sure it isn't",
    "A naïve café": "a naive cafe",
    "Ｈｉ １２！": "hi twelve!",
    "Done 🎉 **really**": "done really",
    "“Yes”; no — maybe (not): ok?!": "yes, no, maybe, not, okay?",
    "# Title\nSee [this](http://a.b/c)\nline\n\n- one\n- two": "title. see this line. one. two.",
    "\x1b[1;32mPassed\x1b[0m": "passed",
    "38 ㎡, 2㎏": "thirty eight square meters, two kilograms",
    "Hi": "hi",
    "a": "a",
    "...": "",
    "": "",
    "你好": "",
}


@pytest.mark.parametrize(("written", "expected"), SPOKEN_FORMS.items())
def test_spoken_form(written: str, expected: str) -> None:
    assert normalize(written) == expected


def test_transcript_keeps_only_lower_case_words() -> None:
    assert transcript("“The FBI isn’t here,” said Dr. Lee (42).") == "the f b i isn't here said doctor lee forty two"


@pytest.mark.parametrize("text", ["HON THOMAS L HAMER'S OK", "CHAPTER II ST MR", "A M Y", "FOR HONESTY' SAKE"])
def test_corpus_transcripts_only_change_case(text: str) -> None:
    assert transcript(text) == text.lower()
