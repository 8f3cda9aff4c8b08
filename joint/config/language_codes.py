"""The codes and English names of the languages that Whisper recognizes."""

_TABLE = """
af:afrikaans am:amharic ar:arabic as:assamese az:azerbaijani ba:bashkir be:belarusian bg:bulgarian bn:bengali bo:tibetan
br:breton bs:bosnian ca:catalan cs:czech cy:welsh da:danish de:german el:greek en:english es:spanish et:estonian
eu:basque fa:persian fi:finnish fo:faroese fr:french gl:galician gu:gujarati ha:hausa haw:hawaiian he:hebrew hi:hindi
hr:croatian ht:haitian_creole hu:hungarian hy:armenian id:indonesian is:icelandic it:italian ja:japanese jw:javanese
ka:georgian kk:kazakh km:khmer kn:kannada ko:korean la:latin lb:luxembourgish ln:lingala lo:lao lt:lithuanian lv:latvian
mg:malagasy mi:maori mk:macedonian ml:malayalam mn:mongolian mr:marathi ms:malay mt:maltese my:myanmar ne:nepali
nl:dutch nn:nynorsk no:norwegian oc:occitan pa:punjabi pl:polish ps:pashto pt:portuguese ro:romanian ru:russian
sa:sanskrit sd:sindhi si:sinhala sk:slovak sl:slovenian sn:shona so:somali sq:albanian sr:serbian su:sundanese
sv:swedish sw:swahili ta:tamil te:telugu tg:tajik th:thai tk:turkmen tl:tagalog tr:turkish tt:tatar uk:ukrainian ur:urdu
uz:uzbek vi:vietnamese yi:yiddish yo:yoruba yue:cantonese zh:chinese
"""
LANGUAGE_NAMES = {code: name.replace("_", " ") for code, name in (entry.split(":") for entry in _TABLE.split())}
_OTHER_NAMES = {"eng": "en", "cmn": "zh", "zho": "zh", "mandarin": "zh", "jv": "jw", "nb": "no", "fil": "tl"}
_CODES = {name: code for code, name in LANGUAGE_NAMES.items()} | _OTHER_NAMES


def parse_language(text: str | None) -> str | None:
    """Return the code of the language tag or English name `text`, such as "pt-BR"; None for "auto" or no text."""
    language = (text or "").strip().lower().replace("_", "-").partition("-")[0]
    return None if language in ("", "auto") else _CODES.get(language, language)
