"""CTC forced alignment on synthetic posteriors: one spike per letter, every third frame."""

import numpy as np
import pytest

from joint.decoding import anchors
from joint.decoding.forced_alignment import compute_frame_costs, force_align
from joint.text.symbols import CHARACTERS

FRAMES_PER_CHARACTER = 3
PAUSE = "_" * 10


def align_text(speech, transcript):
    """Return the index in `speech` at which each word starts, and `is_match`. In `speech`, "_" is silence."""
    log_probs = np.full((len(speech) * FRAMES_PER_CHARACTER, len(CHARACTERS)), -12, np.float32)
    classes = np.zeros(len(log_probs), int)
    classes[::FRAMES_PER_CHARACTER] = [max("".join(["_", *CHARACTERS[1:]]).find(letter), 0) for letter in speech]
    log_probs[range(len(classes)), classes] = 0
    is_loud = np.repeat([letter != "_" for letter in speech], FRAMES_PER_CHARACTER)
    words = [[CHARACTERS.index(letter) for letter in word] for word in transcript.split()]
    intervals, is_match = force_align([compute_frame_costs(log_probs, 1, 0, is_loud)], words)
    return [interval and interval.start_frame // FRAMES_PER_CHARACTER for interval in intervals], is_match


def generate_words(count, seed):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(CHARACTERS[3:], rng.integers(3, 8))) for _ in range(count)]


def get_word_starts(words, offset=0):
    return (offset + np.cumsum([0, *(len(word) + 1 for word in words[:-1])])).tolist()


def test_repeated_word_in_untranscribed_speech_is_not_matched():
    speech = f"good morning{PAUSE}the cat is untranscribed{PAUSE}the door opens"
    starts, is_match = align_text(speech, "good morning the door opens")
    assert is_match and starts == [0, 5, speech.index("the door"), speech.index("door"), speech.index("opens")]


def test_absent_words_are_skipped():
    starts, _ = align_text(f"open the{PAUSE}door now", "chapter seven open the enormous purple door now goodbye")
    assert starts == [None, None, 0, 5, None, None, 18, 23, None]


def test_misrecognized_and_undetected_words_are_aligned():
    assert align_text("please bring zyxwv to the kitchen", "please bring apple to the kitchen")[0][2] == 13
    assert 12 < align_text("please bring ????????? to the kitchen", "please bring apple to the kitchen")[0][2] < 22


def test_unrelated_transcript_is_not_a_match():
    assert not align_text("please bring the green box to the kitchen", "our train leaves at seven in the morning")[1]
    assert align_text("pleese brin da grin bocks to de kichen", "please bring the green box to the kitchen")[1]


def test_regions_keep_words_across_long_untranscribed_and_absent_passages():
    first, untranscribed, second, absent, third = (generate_words(150, seed) for seed in range(5))
    spoken = [*first, *untranscribed, *second, *third]
    expected = get_word_starts(spoken)
    starts, _ = align_text(" ".join(spoken), " ".join([*first, *second, *absent, *third]))
    assert starts == [*expected[:150], *expected[300:450], *[None] * 150, *expected[450:]]


def test_repetitive_transcript_is_aligned():
    words = generate_words(12, 0) * 40
    assert align_text(" ".join(words), " ".join(words))[0] == get_word_starts(words)


@pytest.mark.parametrize("hypothesis_seed", [0, 1])
def test_region_size_is_bounded_with_and_without_anchors(hypothesis_seed):
    words = [list(word.encode()) for word in generate_words(3000, 0)]
    hypothesis = list("".join(generate_words(3000, hypothesis_seed)).encode())
    regions = np.array(
        [*anchors.split_at_anchors(words, hypothesis, 4 * np.arange(len(hypothesis)), 4 * len(hypothesis))]
    )
    assert regions[1:, [0, 2]].tolist() == regions[:-1, [1, 3]].tolist()
    assert regions[-1, [1, 3]].tolist() == [4 * len(hypothesis), len(words)]
    cell_counts = [(end - start) * sum(map(len, words[first:last])) for start, end, first, last in regions]
    assert max(cell_counts) <= (10_000_000 if hypothesis_seed else 1_500_000)
