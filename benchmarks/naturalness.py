"""Naturalness, intelligibility and speed of the voices beside Kokoro and Piper, on the texts of test_accents."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from baseline_models import prepare_piper
from systems import load_piper
from voices import TestSet

import joint
from egs.base.teacher import synthesize as kokoro
from egs.base.teacher.plan import VOICES
from joint.audio.io import read_blocks, read_speech
from joint.audio.pitch import track_pitch
from joint.audio.waveform import Audio
from joint.data.lists import read_lists
from joint.data.utterance import Utterance, sample_evenly
from joint.evaluate.audio_quality import resynthesize_waveform
from joint.evaluate.mos import DistillMos, NisqaTts
from joint.evaluate.scorers import WhisperScorer

type Synthesizer = Callable[[str], Iterable[Audio]]

_HIGH_BAND_HZ, _WIDEBAND_RATE = (8000, 11_000), 24_000
_IDLE_SECONDS = 0.5  # a peer's threads spin after its call, and would slow the next system
# espeak's IPA -> the symbols that Kokoro was trained with.
_KOKORO_SYMBOLS = {"eɪ": "A", "aɪ": "I", "aʊ": "W", "oʊ": "O", "ɔɪ": "Y", "dʒ": "ʤ", "tʃ": "ʧ", "ɚ": "əɹ", "ɜː": "ɜɹ"}
_KOKORO_SYMBOLS |= {"ɾ": "T", "ː": ""}
_LONE_WORDS = [
    "apple",
    "seven",
    "window",
    "yellow",
    "monday",
    "river",
    "careful",
    "cancel",
    "doctor",
    "music",
    "orange",
    "north",
    "bridge",
    "never",
]


def build_kokoro(voices_archive: Path) -> Synthesizer:
    """Return Kokoro's default voice on all cores, with Piper's espeak as its front end."""
    model = kokoro.Kokoro(voices_archive, thread_count=0)

    def synthesize(text: str) -> Iterator[Audio]:
        for sentence in load_piper().phonemize(text):
            phonemes = "".join(sentence)
            for espeak_symbols, symbols in _KOKORO_SYMBOLS.items():
                phonemes = phonemes.replace(espeak_symbols, symbols)
            known = "".join(symbol for symbol in phonemes if symbol in model.vocabulary)
            yield Audio(model.synthesize_waveform(known, VOICES[0].name), kokoro.SAMPLE_RATE)

    return synthesize


def time_systems(systems: dict[str, Synthesizer], texts: Sequence[str]) -> dict[str, list[Audio]]:
    """Return each system's audio of `texts`. The systems alternate, after a call that warms each up."""
    rows: dict[str, list[tuple[Audio, float, float]]] = {name: [] for name in systems}
    for text in ["Hello there.", *texts]:
        for name, synthesize in systems.items():
            time.sleep(_IDLE_SECONDS)
            start, chunks = time.perf_counter(), iter(synthesize(text))
            first, latency = next(chunks), time.perf_counter() - start
            samples = np.concatenate([first.samples, *(chunk.samples for chunk in chunks)])
            rows[name].append((Audio(samples, first.rate), time.perf_counter() - start, latency))
    for name, (_, *results) in rows.items():
        audios, elapsed, latencies = zip(*results, strict=True)
        speed = sum(audio.duration for audio in audios) / sum(elapsed)
        print(f"{name:<16} speed {speed:.2f} x; first audio {1e3 * statistics.median(latencies):.0f} ms")
    return {name: [audio for audio, _, _ in results[1:]] for name, results in rows.items()}


def score_systems(audios_by_system: dict[str, list[Audio]], texts: Sequence[str], nisqa: NisqaTts) -> None:
    """Report the predicted MOS and the judge's WER of each system's audio of `texts`."""
    distill_mos, judge = DistillMos(), WhisperScorer("cpu")
    for name, audios in audios_by_system.items():
        waveforms = [*map(read_speech, audios)]
        print(
            f"{name:<16} NISQA-TTS {np.mean([*map(nisqa.predict_mos, waveforms)]):.2f}",
            f"Distill-MOS {np.mean([*map(distill_mos.predict_mos, waveforms)]):.2f}",
            f"WER {judge.compute_wer(texts, waveforms):.1f}",
            sep="; ",
        )


def score_copy_synthesis(models: dict[str, joint.Model], utterances: Sequence[Utterance], nisqa: NisqaTts) -> None:
    """Compare each vocoder's copy synthesis with the 24 kHz recordings `utterances`."""
    waveforms = [utterance.load_audio() for utterance in utterances]
    sources = (np.concatenate([*read_blocks(u.wav, u.start, u.end, u.channel, _WIDEBAND_RATE)]) for u in utterances)
    expected_db = np.array([*map(_compute_high_band_db, sources)])
    print(f"recordings: NISQA-TTS {np.mean([*map(nisqa.predict_mos, waveforms)]):.2f}")
    for name, model in models.items():
        copies = [resynthesize_waveform(model.runtime, waveform, _WIDEBAND_RATE) for waveform in waveforms]
        errors_db = np.array([*map(_compute_high_band_db, copies)]) - expected_db
        mos = np.mean([nisqa.predict_mos(read_speech(Audio(copy, _WIDEBAND_RATE))) for copy in copies])
        level = f"{errors_db.mean():+.1f} dB, mean absolute error {np.abs(errors_db).mean():.1f} dB"
        print(f"copy synthesis, {name}: NISQA-TTS {mos:.2f}; 8 to 11 kHz {level}")


def score_voices(model: joint.Model, test_set: TestSet, texts: Sequence[str], nisqa: NisqaTts) -> None:
    """Score the teacher's other voices on half of `texts`, cloning on all, and conversion into the default voice."""
    for voice in [voice.name for voice in VOICES[1:] if voice.name in model.voices]:
        scores = [nisqa.predict_mos(read_speech(model.speak(text, voice))) for text in texts[::2]]
        print(f"{voice}: NISQA-TTS {np.mean(scores):.2f}")
    clones = test_set.clone_voices(lambda text, reference: read_speech(model.speak(text, reference)), texts)
    rows = [(nisqa.predict_mos(clone.waveform), 100 * clone.is_identified) for clone in clones]
    print("cloning: NISQA-TTS {:.2f}; identified among 8, {:.0f} %".format(*np.mean(rows, 0)))
    sources = sample_evenly(test_set.read_manifest("test_accents"), len(texts[::2]))
    scores = [nisqa.predict_mos(read_speech(model.convert(source.wav, model.voices[0]))) for source in sources]
    print(f"conversion: NISQA-TTS {np.mean(scores):.2f}")


def score_questions(model: joint.Model) -> None:
    """Count the yes-no questions that end higher than the same words as a statement."""
    subjects = ("She sold", "They found", "You painted", "We lost", "He ordered", "Anna borrowed")
    texts = [f"{start} the {noun}" for start in subjects for noun in ("van", "table", "camera", "ring", "piano")]
    rises = []
    for text in texts:
        question, statement = (track_pitch(read_speech(model.speak(text + mark))) for mark in "?.")
        rises.append(np.median(question[question > 0][-5:]) > np.median(statement[statement > 0][-5:]))
    print(f"questions that end higher: {sum(rises)} of {len(rises)}")


def score_lone_words(model: joint.Model) -> None:
    """Report the judge's WER on isolated words."""
    wer = WhisperScorer("cpu").compute_wer(_LONE_WORDS, [read_speech(model.speak(word)) for word in _LONE_WORDS])
    print(f"{len(_LONE_WORDS)} lone words: WER {wer:.1f}")


def _compute_high_band_db(samples: np.ndarray) -> float:
    """Return the power in `_HIGH_BAND_HZ` relative to the total, for `samples` at `_WIDEBAND_RATE`."""
    power, hz = np.abs(np.fft.rfft(samples)) ** 2, np.fft.rfftfreq(len(samples), 1 / _WIDEBAND_RATE)
    return float(10 * np.log10(power[(hz > _HIGH_BAND_HZ[0]) & (hz < _HIGH_BAND_HZ[1])].sum() / power.sum()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="directory of the manifests")
    parser.add_argument("--nisqa", type=Path, required=True, help="nisqa_tts.tar")
    parser.add_argument("--kokoro-voices", type=Path, required=True, help="the output of npm pack kokoro-js")
    parser.add_argument("--clean", type=Path, required=True, help="manifest of held-out 24 kHz recordings")
    parser.add_argument("--limit", type=int, help="maximum number of texts and of recordings")
    parser.add_argument("--speed-only", action="store_true", help="skip the scores")
    args = parser.parse_args()
    prepare_piper()
    nisqa, test_set = NisqaTts(args.nisqa), TestSet(args.speech, None)
    texts = [utterance.text for utterance in sample_evenly(test_set.read_manifest("test_accents"), args.limit)]
    model, melgan = joint.load(device="cpu"), joint.load(device="cpu", vocoder="melgan")
    systems: dict[str, Synthesizer] = {
        "joint": model.speak_timed_pieces,
        "joint, melgan": melgan.speak_timed_pieces,
        "Kokoro": build_kokoro(args.kokoro_voices),
        "Piper medium": lambda text: (Audio(x.audio_float_array, x.sample_rate) for x in load_piper().synthesize(text)),
    }
    audios_by_system = time_systems(systems, texts)
    if args.speed_only:
        return
    score_systems(audios_by_system, texts, nisqa)
    score_voices(model, test_set, texts, nisqa)
    clean = sample_evenly(read_lists([args.clean], need_text=False), args.limit)
    score_copy_synthesis({"source-filter": model, "melgan": melgan}, clean, nisqa)
    score_questions(model)
    score_lone_words(model)


if __name__ == "__main__":
    main()
