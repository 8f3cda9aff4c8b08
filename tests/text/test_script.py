"""SSML, Markdown pauses and user lexicons, as far as the words and their styles."""

import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joint import JointError
from joint.config import LanguageConfig
from joint.tasks.synthesis.passage import pronounce_blocks
from joint.text.languages import get_language
from joint.text.script.blocks import parse_fragments, parse_text, split_long_blocks
from joint.text.script.phonetic import parse_phonemes
from joint.text.script.style import Frequency, Style
from joint.text.script.user_lexicon import UserLexicon

ENGLISH = get_language(LanguageConfig())
SCRIPT = """\ufeff <?xml version="1.0" encoding="UTF-16"?>
<!-- a comment -->
<speak version="1.1" xmlns="http://www.w3.org/2001/10/synthesis" xml:lang="en-US">
  <p><s>Ask Dr. <phoneme ph="ʃɪˈvɔːn">Siobhán</phoneme></s><s>It is <emphasis>$4.50</emphasis>, R&amp;D says.</s></p>
  Wait <break time="1s"/> here. <break/><voice name="bdl">The <sub alias="World Wide Web">W. W. W.</sub>
  is <prosody rate="slow">slow. Very</prosody> slow.</voice><break strength="weak"/>
</speak>
"""
MARKDOWN = "# Title\n\nOne. Two\nlines.\n\n- a cat\n- a dog\n\n* * *\n\nThree.\n\n## End\nFour."


def pronounce(text, lexicon=None, language=ENGLISH):
    blocks = parse_text(text, language) if isinstance(text, str) else parse_fragments(text, language)
    blocks = split_long_blocks(blocks, language)
    return list(pronounce_blocks(map(UserLexicon(lexicon or {}, language).apply_entries, blocks), language))


def pronounce_body(body):
    [passage] = pronounce(f"<speak>{body}</speak>")
    return passage


def list_events(passages):
    """Flatten `passages` to (typed word, phonemes, styles) and pauses in seconds, with adjacent pauses summed."""
    events = []
    for passage in passages:
        for text, indices in [*passage.source_words, ("", range(len(passage.words), 0))]:
            if seconds := passage.breaks.pop(indices.start, 0):
                events.append(seconds + (events.pop() if events and isinstance(events[-1], float) else 0))
            if text:
                events.append(
                    (text, [passage.words[i].phonemes for i in indices], [passage.styles[i] for i in indices])
                )
    return events


def get_phonemes(text, lexicon=None):
    return " ".join(" ".join(word.phonemes) for passage in pronounce(text, lexicon) for word in passage.words)


@pytest.mark.parametrize("text", [SCRIPT, MARKDOWN], ids=["ssml", "markdown"])
@settings(max_examples=10)
@given(data=st.data())
def test_fragments_give_the_words_and_pauses_of_the_whole_text(text, data):
    edges = [0, *sorted(data.draw(st.lists(st.integers(0, len(text))))), len(text)]
    fragments = [text[start:end] for start, end in zip(edges, edges[1:], strict=False)]
    assert list_events(pronounce(fragments)) == list_events(pronounce(text))


def test_script_keeps_typed_words_and_places_pauses():
    events = [event if isinstance(event, float) else event[0] for event in list_events(pronounce(list(SCRIPT)))]
    assert events == [
        *("Ask", "Dr.", "Siobhán", "It", "is", "$4.50,", "R&D", "says.", 0.5, "Wait", 1.0, "here.", 0.4),
        *("The", "W. W. W.", "is", "slow.", "Very", "slow.", 0.2),
    ]


def test_markdown_pauses_grow_with_the_break():
    def get_pause(separator):
        return pronounce(f"One.{separator}Two.")[-1].breaks[0]

    assert 0 == get_pause("\n") < get_pause("\n\n") < get_pause("\n\n# ") < get_pause("\n\n* * *\n\n")


def test_long_block_is_split_without_changing_its_words():
    text = "Dr. Lee paid $4.50 on Elm St. We met at 5 p.m. on Monday. " * 8
    passages = pronounce(f"<speak>{text}<break/></speak>")
    assert len(passages) > 8 and sum(seconds for passage in passages for seconds in passage.breaks.values()) == 0.4
    assert [word for passage in passages for word in passage.words] == ENGLISH.pronounce(text)


@pytest.mark.parametrize("text", ["Привет\n\nHello.\n\nМир", "<speak><sub alias='Привет'/><s>Hello.</s>Мир</speak>"])
def test_block_in_another_script_is_transliterated(text):
    assert get_phonemes(text) == get_phonemes(list(text)) == get_phonemes("Привет Hello. Мир")
    assert pronounce(text)[-1].source_words[0].text == "Мир"


def test_placeholder_word_in_the_text_is_not_replaced():
    assert get_phonemes("Zanzíbar cat Timbuktu", {"cat": "dog"}) == get_phonemes("Zanzibar dog Timbuktu")
    assert get_phonemes("Zanzíbar") == get_phonemes("Zanzibar")


def test_streamed_ssml_is_consumed_one_sentence_at_a_time():
    fragments = iter(["<sp", "eak>It is <emph", "asis>here</emphasis>. ", "<s>No mark</s>", "End", "</speak>"])
    passages = pronounce_blocks(parse_fragments(fragments, ENGLISH), ENGLISH)
    assert [len(next(passages).words) for _ in range(2)] == [3, 2] and next(fragments) == "End"


@pytest.mark.parametrize(
    "body",
    [
        "I have <emphasis>read</emphasis> it on Elm <prosody rate='slow'>St.</prosody> today<emphasis>.</emphasis>",
        "Dr. <voice name='x'>Lee</voice>'s bill is $<emphasis>4.50</emphasis>, <sub alias='a lot'>a lot</sub>?",
        "<say-as interpret-as='unknown'>5</say-as> kg of <phoneme ph='ˈsɔlt'>salt</phoneme>, Zanzibar",
    ],
)
def test_markup_inside_a_sentence_changes_neither_phonemes_nor_punctuation(body):
    plain_text = "".join(part.partition("<")[0] for part in body.split(">"))
    assert pronounce_body(body).words == ENGLISH.pronounce(plain_text)


def test_style_covers_the_spoken_words_of_its_source_word():
    passage = pronounce_body("Pay <prosody rate='50%'>$4.50</prosody> in<emphasis>cash</emphasis>")
    assert [style.rate for style in passage.styles] == [1, 0.5, 0.5, 0.5, 0.5, 1, 1]
    assert [word.text for word in passage.words[-2:]] == ["in", "cash"]


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        ("rate='50%'", "rate='80%'", Style(rate=0.8)),
        ("rate='50%'", "rate='+50%'", Style(rate=0.75)),
        ("rate='x-slow'", "rate='default'", Style()),
        ("pitch='+12st'", "pitch='-25%'", Style(pitch=Frequency(1.5))),
        ("pitch='200Hz'", "pitch='-20Hz'", Style(pitch=Frequency(0, 180))),
        ("range='x-low'", "range='+100%'", Style(pitch_range=Frequency(0.5))),
        ("volume='soft'", "volume='+2.5dB'", Style(volume_db=-3.5)),
        ("volume='silent'", "volume='+6dB'", Style(volume_db=float("-inf"))),
        ("volume='+99999dB'", "rate='1.5'", Style(rate=1.5, volume_db=12)),
    ],
)
def test_nested_prosody_values(outer, inner, expected):
    assert pronounce_body(f"<prosody {outer}><prosody {inner}>hi</prosody></prosody>").styles == [expected]


@pytest.mark.parametrize(
    ("attributes", "text", "expected"),
    [
        ("interpret-as='characters'", "b1-NASA", "B one dash N A S A"),
        ("interpret-as='cardinal'", "1999", "one thousand nine hundred ninety nine"),
        ("interpret-as='cardinal' format=','", "-1.000,5", "minus one thousand point five"),
        ("interpret-as='ordinal'", "22", "twenty second"),
        ("interpret-as='ordinal'", "XIV", "fourteenth"),
        ("interpret-as='digits'", "120", "one two zero"),
        ("interpret-as='telephone'", "+1 (55) 0", "plus one, five five, zero"),
        ("interpret-as='fraction'", "1+3/4", "one and three quarters"),
        ("interpret-as='date' format='dmy'", "01/02/1960", "february first nineteen sixty"),
        ("interpret-as='date' format='mdy'", "01/02/1960", "january second nineteen sixty"),
        ("interpret-as='date'", "20240305", "march fifth twenty twenty four"),
        ("interpret-as='time' format='hms12'", "2.30pm", "2:30 PM"),
        ("interpret-as='cardinal'", "many", "many"),
        ("interpret-as='date' format='md'", "13", "thirteen"),
    ],
)
def test_say_as(attributes, text, expected):
    assert get_phonemes(f"<speak><say-as {attributes}>{text}</say-as></speak>") == get_phonemes(expected)


@pytest.mark.parametrize(
    ("transcription", "expected"),
    [
        ("təˈmɑːtəʊ", "T AH0 M AA1 T OW0"),
        ("/pɪˈkɑːn/", "P IH0 K AA1 N"),
        ("ˌɛd͡ʒəˈkeɪʃn̩", "EH2 JH AH0 K EY1 SH AH0 N"),
        ("ˈbɝɡɚ", "B ER1 G ER0"),
        ("əˈɹaʊnd", "AH0 R AW1 N D"),
        ("həloʊ", "HH AH0 L OW1"),
        ("T AH0 M EY1 T OW2", "T AH0 M EY1 T OW2"),
        ("S IY K W AH L", "S IY1 K W AH0 L"),
    ],
)
def test_ipa_and_arpabet(transcription, expected):
    assert parse_phonemes(transcription, ENGLISH) == tuple(expected.split())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("<audio src='a.wav'/>", "line 1: the element <audio> is not supported"),
        ("\n<amazon:effect name='x'>a</amazon:effect>", "line 2: the element <amazon:effect>"),
        ("<prosody contour='(0%,+2Hz)'>a</prosody>", "attribute contour of <prosody>"),
        ("<prosody>a</prosody>", "needs one of"),
        ("<prosody rate='quick'>a</prosody>", "rate='quick'"),
        ("<prosody pitch='+99999st'>a</prosody>", "pitch="),
        ("<emphasis level='loud'>a</emphasis>", "level='loud'"),
        ("<break time='5'/>", "time='5'"),
        ("<break time='-1s'/>", "time='-1s'"),
        ("<break time='21s'/>", "0s to 20s"),
        pytest.param("<break time='20s'/>" * 181, "limit of 3600 s", id="total breaks"),
        pytest.param("<emphasis>" * 32, "limit of 32", id="depth"),
        pytest.param("<!--" + "a" * 80_000, "limit of 65,536 bytes", id="comment"),
        pytest.param("<sub alias='a'>" + "a" * 2001, "limit of 2,000", id="content"),
        ("<sub>a</sub>", "needs the attribute alias"),
        ("<sub alias='a'><break/></sub>", "<sub> cannot contain <break>"),
        ("<phoneme alphabet='x-sampa' ph='a'>a</phoneme>", "alphabet='x-sampa'"),
        ("<phoneme ph='kǃa'>a</phoneme>", "'ǃ'"),
        ("<phoneme alphabet='x-arpabet' ph='QQ'>a</phoneme>", "'QQ'"),
        ("<phoneme ph=''>a</phoneme>", "1 to 100 phonemes"),
        ("R & D", "&amp;"),
        ("&name;", "undefined entity"),
        ("<emphasis>a", "expected </emphasis>"),
    ],
)
def test_invalid_ssml_is_refused_with_its_cause(body, message):
    with pytest.raises(JointError, match=message):
        parse_text(f"<speak>{body}</speak>", ENGLISH)


@pytest.mark.parametrize("split", [str, list])
def test_doctype_and_truncated_document_are_refused(split):
    with pytest.raises(JointError, match="document type"):
        pronounce(split('<?xml version="1.0"?><!DOCTYPE speak [<!ENTITY a "b">]><speak>&a;</speak>'))
    with pytest.raises(JointError, match="expected </speak>"):
        pronounce(split("<speak>Hello."))
    assert get_phonemes(split("<speaker> hello")).endswith("HH AH0 L OW1")


@pytest.mark.parametrize(
    ("lexicon", "text", "expected"),
    [
        ({"Nguyen": "win"}, "Dr. Nguyen's (NGUYEN) Nguyen-made", "doctor win's win win made"),
        ({"SQL": "sequel"}, "sql, not MySQL", "sequel, not MySQL"),
        ({"US": "america"}, "US and us", "america and us"),
        ({"don": "dawn", "example": "x"}, "Don don't example.com", "dawn don't example.com"),
        ({"new": "old", "New York": "/ˈbɑstən/"}, "new New  York", "old boston"),
        ({"C++": "S IY1", "1999": "soon"}, "C++ in 1999 or 1999.5", "sea in soon or 1999.5"),
        ({"José": "sea-SHELL"}, unicodedata.normalize("NFD", "José"), "<speak><phoneme ph='siˈʃɛl'/></speak>"),
        ({"cat": "dog"}, "<speak>cat <sub alias='cow'>cat</sub></speak>", "dog cow"),
    ],
)
def test_lexicon_replaces_whole_words(lexicon, text, expected):
    assert get_phonemes(text, lexicon) == get_phonemes(list(text), lexicon) == get_phonemes(expected)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeff# names\r\n\r\nNguyen = win\r\n"),
        ("a.tsv", "Nguyen\t/wɪn/"),
        ("a.csv", '"Nguyen","win"'),
        ("a.yaml", "Nguyen: wɪn"),
        ("a.dict", "nguyen  W IH1 N"),
        ("a.json", json.dumps({"Nguyen": "win"})),
    ],
)
def test_lexicon_file_formats(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert get_phonemes("Nguyen", tmp_path / name) == "W IH1 N"


def test_invalid_lexicon_is_refused_with_its_location(tmp_path):
    for name, content, message in (
        ("a.txt", "a = b\nNguyen", "a.txt:2: expected `word = pronunciation`"),
        ("b.txt", "Nguyen = W IH1 NN", "b.txt:1: the entry 'Nguyen': 'NN'"),
        ("a.json", "[]", "a.json: expected a JSON object"),
    ):
        (tmp_path / name).write_text(content)
        with pytest.raises(JointError, match=message):
            UserLexicon(tmp_path / name, ENGLISH)
    for source, message in (({"a": 1}, "strings"), ({"a": "?"}, "pronunciation"), (3, "mapping"), ("x", "No such")):
        with pytest.raises(JointError, match=message):
            UserLexicon(source, ENGLISH)


def test_other_language_takes_ssml_and_its_own_tokens():
    german = get_language(LanguageConfig(code="de"))
    [passage] = pronounce("<speak>Der <sub alias='Zug'>ICE</sub> <break/> Ulm.</speak>", {"ulm": "/u m/"}, german)
    assert [word.phonemes for word in passage.words] == [tuple("der"), tuple("zug"), tuple("um")]
    assert passage.breaks[2] == 0.4
