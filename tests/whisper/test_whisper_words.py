"""Words, times, guards, languages and hotwords, without a model."""

import numpy as np
import pytest

from joint.decoding.ctc import TimedWord
from joint.decoding.options import build_decoding_options
from joint.decoding.whisper import guard
from joint.decoding.whisper.hotwords import merge_hotwords, select_hotwords
from joint.decoding.whisper.language_id import LanguageIdentifier, compute_min_other_log_prob
from joint.decoding.whisper.timing import align_with_attention, align_with_ctc, group_tokens
from joint.decoding.whisper.words import convert_to_spoken, simplify_characters
from joint.errors import JointError
from joint.serve.http.transcription_options import extract_terms


def create_words(text, start=0):
    return [TimedWord(word, index, index + 0.8) for index, word in enumerate(text.split(), start)]


def list_texts(words):
    return [word.text for word in words]


@pytest.mark.parametrize(
    ("token_texts", "expected"),
    [
        ([" Hello", ",", " Ok", "afor", "."], [("Hello,", [0]), ("Okafor.", [2, 3])]),
        ([" Pay", " $", "5", " -", " now", " ?"], [("Pay", [0]), ("$5 -", [2]), ("now ?", [4])]),
        (["你好", "，", "", "龘", "《", "书", "》"], [("你", [0]), ("好，", [0]), ("龘", [2, 3]), ("《书》", [5])]),
        ([" ..."], []),
    ],
)
def test_tokens_are_grouped_into_words_with_their_punctuation(token_texts, expected):
    assert [(text, list(tokens)) for text, tokens in group_tokens(token_texts)] == expected


def test_ctc_times_skip_unrelated_emissions_and_words_without_frames_are_dropped():
    log_probs = np.log(np.eye(4)[["_abc".index(x) for x in "__ab_cc___ba__"]] + 1e-4)
    words = align_with_ctc(create_words("Ab, BA."), ["ab", "ba"], log_probs, "_abc")
    assert [(word.text, word.start, word.end) for word in words] == [("Ab,", 0.04, 0.08), ("BA.", 0.2, 0.24)]
    assert list_texts(align_with_ctc(create_words("a b"), ["a", "b" * 14], log_probs, "_abc")) == ["a"]


@pytest.mark.parametrize(
    ("path", "spellings", "expected_frames"),
    [
        ("abb" + "_" * 40 + "ca", ["ab", "bca"], [(0, 2), (43, 45)]),
        ("abc" + "_" * 40 + "aab", ["abca", "ab"], [(0, 3), (44, 46)]),
        ("abc" + "_" * 40 + "cba", ["abc cba"], [(0, 46)]),
    ],
)
def test_stray_letter_does_not_stretch_a_word_across_a_pause(path, spellings, expected_frames):
    log_probs = np.log(np.eye(4)[["_abc".index(x) for x in path]] + 1e-4)
    words = align_with_ctc(create_words("word " * len(spellings)), spellings, log_probs, "_abc")
    assert [(round(word.start * 50), round(word.end * 50)) for word in words] == expected_frames


def test_attention_times_exclude_the_silence_around_words():
    weights = np.full((2, 200), 1e-5, np.float32)
    weights[0, :3] = weights[0, 50:60] = weights[1, 150:170] = 0.05
    first, second = align_with_attention(create_words("你 好"), weights, np.float32(np.arange(200) < 45))
    assert [first.start, first.end, second.start, second.end] == pytest.approx([1.0, 1.2, 3.0, 3.4], abs=0.05)


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("Dr. Lee paid $5 million.", "doctor lee paid five million dollars"),
        ("It's March 3rd, 1998!", "it's march third nineteen ninety eight"),
        ("A well-known café?", "a well known cafe"),
    ],
)
def test_spoken_form_has_ordered_times(written, spoken):
    words = convert_to_spoken(create_words(written), is_english=True)
    times = [time for word in words for time in (word.start, word.end)]
    assert list_texts(words) == spoken.split() and times == sorted(times)


def test_other_languages_lose_only_case_and_punctuation():
    words = convert_to_spoken(create_words("¿Qué l'été 25 好。"), is_english=False)
    assert list_texts(words) == ["qué", "l'été", "25", "好"]


def test_only_mandarin_is_simplified():
    words = create_words("這 個, 頭 髮。")
    assert list_texts(simplify_characters(words, "zh")) == ["这", "个，", "头", "发。"]
    assert simplify_characters(words, "ja") == words


@pytest.mark.parametrize(
    ("ctc_text", "evidence", "expected"),
    [
        ("o", (True, 0.95, 0.0, -0.1), True),
        ("thank for waching", (True, 0.95, 0.1, -1.5), False),
        ("thank for waching", (True, 0.95, 0.9, -1.5), True),
        ("zzz", (True, 0.999, 0.1, -1.5), False),
        ("", (True, 0.999, 0.1, -0.1), True),
        ("s", (False, 0.95, 0.1, -0.5), True),
        ("mersi beaucoup", (False, 0.95, 0.1, -0.5), False),
        ("sengs fur vodjek", (True, 0.99, 0.1, -0.8), False),
        ("sengs fur vodjek", (True, 0.99, 0.1, -1.2), True),
        ("sengs fur vodjek", (True, 0.95, 0.1, -0.8), True),
        ("o", (True, 0.99, 0.1, -0.1), True),
        ("thank for waching", (True, 0.6, 0.1, -1.5, True), False),
        ("thank for", (True, 0.6, 0.1, -0.5, True), True),
        ("mersi beaucoup", (False, 0.6, 0.1, -0.5, True), True),
    ],
)
def test_hallucination_guard(ctc_text, evidence, expected):
    words, ctc_words = create_words("Thanks for watching!"), create_words(ctc_text)
    assert guard.is_hallucination(words, ctc_words, guard.SpeechEvidence(*evidence)) == expected


def test_skipped_span_is_a_gap_with_several_ctc_words():
    ctc_words = create_words("one um two something important missing three")
    words = [ctc_words[index] for index in (0, 2, 6)]
    [(start, end)] = guard.find_skipped_spans(words, ctc_words, 8.0)
    assert 2.8 <= start <= 3 and 5.8 <= end <= 6


def test_short_ambiguous_segment_follows_the_earlier_language():
    identifier, ambiguous = LanguageIdentifier(["de", "en", "nl"]), np.log([0.3, 1e-6, 0.7])
    assert LanguageIdentifier(["de", "en", "nl"]).detect_language(ambiguous, 1.0).code == "nl"
    assert identifier.detect_language(np.log([0.99, 1e-6, 0.01]), 15.0).code == "de"
    assert identifier.detect_language(ambiguous, 1.0).code == "de"
    assert identifier.detect_language(np.log([1e-4, 0.999, 1e-4]), 10.0).code == "en"


def test_plausible_english_is_kept_if_the_ctc_words_agree():
    detected = LanguageIdentifier(["cy", "en"]).detect_language(np.log([0.8, 0.2]), 3.0)
    assert detected.code == "cy" and detected.may_be_english
    words = create_words("We should call.")
    assert compute_min_other_log_prob(words, -0.3, create_words("we shud call"), detected) is None
    assert compute_min_other_log_prob(words, -0.3, create_words("dylen ni ffonio"), detected) < -0.5


def test_improbable_text_in_another_language_does_not_replace_english():
    detected = LanguageIdentifier(["zh", "en"]).detect_language(np.log([0.9, 0.1]), 2.5)
    assert compute_min_other_log_prob(create_words("I don't know."), -1.6, create_words("wtily"), detected) > -1.1


def test_only_missing_hotwords_that_sound_like_the_text_are_selected():
    hotwords = ["Okafor", "Zanzibar", "Kubernetes", "Friday", "(a+"]
    text = "Ask Oka for about Cooper Netties on Friday."
    assert sorted(select_hotwords(hotwords, text, text.lower())) == ["Kubernetes", "Okafor"]


def test_only_hotwords_are_taken_from_the_biased_words():
    words, biased = create_words("Ask Oka for, in new York, to take my care."), "Ask Okafor in New York to take Mika"
    merged = merge_hotwords(words, create_words(biased), ["Okafor", "New York", "Mika"])
    assert list_texts(merged) == ["Ask", "Okafor,", "in", "New", "York,", "to", "take", "my", "care."]


def test_options_are_normalized():
    options = build_decoding_options(None, language=" PT_br", hotwords=" Okafor,,New  York，Okafor")
    assert (options.language, options.hotwords) == ("pt", ("Okafor", "New York"))
    assert [build_decoding_options(None, language=x).language for x in ("auto", "", "German")] == [None, None, "de"]


@pytest.mark.parametrize(
    ("hotwords", "message"), [(map(str, range(10**9)), "more than 1000"), (["a" * 101], "100 char"), ([5], "be text")]
)
def test_hotword_limits(hotwords, message):
    with pytest.raises(JointError, match=message):
        build_decoding_options(None, hotwords=hotwords)


def test_terms_of_an_openai_prompt():
    prompt = "ZyntriQix, Digique Plus. The call is about how Okafor uses the B2 and iPhone apps."
    assert extract_terms(prompt) == ["ZyntriQix", "Digique Plus", "Okafor", "B2", "iPhone"]
