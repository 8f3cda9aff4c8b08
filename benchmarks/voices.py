"""`make quality`: synthesis and conversion quality of each vocoder, against recordings, Griffin-Lim and Piper."""

import argparse
import json
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from baseline_models import prepare_piper
from systems import build_piper

import joint
from joint.audio.io import read_speech
from joint.audio.level import Samples
from joint.audio.pitch import track_pitch
from joint.audio.waveform import Audio
from joint.config import SAMPLE_RATE
from joint.data.lists import read_lists
from joint.data.utterance import Utterance, group_by_speaker, sample_evenly
from joint.evaluate.audio_quality import compute_mcd, compute_mel_cepstra, predict_mos, resynthesize_waveform
from joint.evaluate.scorers import SpeakerSimilarityScorer, WhisperScorer

RECORDINGS, PIPER, GRIFFIN_LIM = "recordings", "Piper", "griffin-lim"
VOCODERS = ("source-filter", "melgan")
# `scored` maps each test utterance to its conversion target; `voices` lists each speaker's reference utterances.
_SELECTION = json.loads(Path(__file__).with_name("voices.json").read_text())

Metrics = dict[str, float]


class ClonedSpeech(NamedTuple):
    waveform: Samples
    is_identified: bool  # whether the nearest enrollment centroid is that of the cloned speaker


class TestSet:
    """The utterances that voices.json selects from the manifests in `directory`. At most `limit` are scored."""

    def __init__(self, directory: Path, limit: int | None) -> None:
        self.directory, self.limit = directory, limit
        self.by_id = {utterance.id: utterance for utterance in self.read_manifest("test_unseen")}
        scored = sample_evenly([self.by_id[key] for key in _SELECTION["scored"]], limit)
        self.scored = sorted(scored, key=lambda utterance: utterance.duration)  # Whisper decodes in batches
        selected = {*_SELECTION["scored"], *(key for keys in _SELECTION["voices"].values() for key in keys)}
        self.enrollment = group_by_speaker([u for u in self.by_id.values() if u.id not in selected])

    def read_manifest(self, name: str) -> list[Utterance]:
        """Read `name`.jsonl."""
        return read_lists([self.directory / f"{name}.jsonl"])

    def load_reference(self, speaker: str) -> Audio:
        """Return up to 10 s of the reference utterances of `speaker`."""
        return _concatenate_audio((self.by_id[key] for key in _SELECTION["voices"][speaker]), 10)

    def build_similarity_function(self) -> Callable[[Samples], dict[str, float]]:
        """Return a function from a waveform to its Resemblyzer cosine with each speaker's enrollment centroid."""
        scorer, groups = SpeakerSimilarityScorer(), self.enrollment.values()
        centroids = np.stack([scorer.compute_centroid(u.load_audio() for u in sample_evenly(x, 10)) for x in groups])
        return lambda waveform: dict(zip(self.enrollment, centroids @ scorer.embed(waveform), strict=True))

    def clone_voices(self, synthesize: Callable[[str, Audio], Samples], texts: Iterable[str]) -> list[ClonedSpeech]:
        """Speak each of `texts` with `synthesize`, from the reference audio of each speaker in turn."""
        compute_similarity, results = self.build_similarity_function(), []
        for text, speaker in zip(texts, cycle(self.enrollment)):
            scores = compute_similarity(waveform := synthesize(text, self.load_reference(speaker)))
            results.append(ClonedSpeech(waveform, max(scores, key=scores.__getitem__) == speaker))
        return results


def _score_copy_synthesis(test_set: TestSet, system: str) -> Metrics:
    waveforms = [utterance.load_audio() for utterance in test_set.scored]
    if system != RECORDINGS:
        waveforms = [resynthesize_waveform(_load_model(system).runtime, waveform) for waveform in waveforms]
    return _score_quality(test_set.scored, waveforms)


def _score_default_voice(test_set: TestSet, system: str) -> Metrics:
    return _score_quality(test_set.scored, [_synthesize_sentence(system, u.text) for u in test_set.scored])


def _score_prosody(test_set: TestSet, system: str) -> Metrics:
    """Standard deviations of pitch and phoneme duration within the test utterances of `slt`."""
    aligner, deviations = _load_model(VOCODERS[0]), []
    utterances = group_by_speaker(test_set.read_manifest("test_parallel"))["slt"]
    for utterance in sample_evenly(utterances, test_set.limit):
        waveform = (
            utterance.load_audio()
            if system == RECORDINGS
            else _load_model(system).speak(utterance.text, "slt", sample_rate=SAMPLE_RATE).samples
        )
        f0, words = track_pitch(waveform), aligner.align(Audio(waveform, SAMPLE_RATE), utterance.text)
        durations = [phoneme.end - phoneme.start for word in words for phoneme in word.phonemes]
        deviations.append((12 * np.log2(f0[f0 > 0]).std(), 1000 * np.std(durations)))
    return dict(zip(("pitch, semitones", "phoneme durations, ms"), np.mean(deviations, 0), strict=True))


def _score_other_voices(test_set: TestSet, system: str) -> Metrics:
    utterances = test_set.scored[::2]
    return {
        f"WER, {voice}": _compute_wer(utterances, (_synthesize_sentence(system, u.text, voice) for u in utterances))
        for voice in _load_model(system).voices[1:]
    }


def _score_cloning(test_set: TestSet, system: str) -> Metrics:
    clones = test_set.clone_voices(partial(_synthesize_sentence, system), (u.text for u in test_set.scored))
    return {"identified among 8, %": 100 * np.mean([clone.is_identified for clone in clones])}


def _score_conversion(test_set: TestSet, system: str) -> Metrics:
    compute_similarity, waveforms, is_closer = test_set.build_similarity_function(), [], []
    for utterance in test_set.scored:
        target = _SELECTION["scored"][utterance.id]
        waveforms.append(
            _load_model(system).convert(utterance.wav, test_set.load_reference(target), sample_rate=SAMPLE_RATE).samples
        )
        scores = compute_similarity(waveforms[-1])
        is_closer.append(scores[target] > scores[utterance.speaker])
    return {"WER": _compute_wer(test_set.scored, waveforms), "closer to the target, %": 100 * np.mean(is_closer)}


def _score_tts_distortion(test_set: TestSet, system: str) -> Metrics:
    """The voice is cloned from up to five of the speaker's training utterances."""
    train, model = group_by_speaker(test_set.read_manifest("train")), _load_model(system)
    utterances = sample_evenly(test_set.read_manifest("test_seen"), test_set.limit or 100)
    pairs = ((u, model.speak(u.text, _concatenate_audio(sample_evenly(train[u.speaker], 5), 30))) for u in utterances)
    return _score_mcd(model, pairs)


def _score_conversion_distortion(test_set: TestSet, system: str) -> Metrics:
    """Each parallel utterance is converted to the other speaker's built-in voice."""
    parallel, model = test_set.read_manifest("test_parallel"), _load_model(system)
    pairs = [(a, b) for a in sample_evenly(parallel, test_set.limit) for b in parallel if a.text == b.text and a != b]
    return _score_mcd(model, ((target, model.convert(source.wav, target.speaker)) for source, target in pairs))


EVALUATIONS: dict[Callable[[TestSet, str], Metrics], tuple[str, ...]] = {
    _score_other_voices: VOCODERS[:1],
    _score_copy_synthesis: (RECORDINGS, GRIFFIN_LIM, *VOCODERS),
    _score_default_voice: (PIPER, GRIFFIN_LIM, *VOCODERS),
    _score_tts_distortion: VOCODERS,
    _score_conversion: VOCODERS,
    _score_conversion_distortion: VOCODERS,
    _score_cloning: VOCODERS,
    _score_prosody: (RECORDINGS, *VOCODERS),
}
_load_whisper = cache(partial(WhisperScorer, "cpu"))


@cache
def _load_model(vocoder: str) -> joint.Model:
    return joint.load(device="cpu", threads=1, vocoder=vocoder, encoder="wav2vec2")  # the speech is clean and read


def _synthesize_sentence(system: str, transcript: str, voice: str | Audio | None = None) -> Samples:
    text = transcript.capitalize() + "."
    if system != PIPER:
        return _load_model(system).speak(text, voice, sample_rate=SAMPLE_RATE).samples
    chunks, sample_rates = zip(*build_piper()(text), strict=True)
    return read_speech(Audio(np.concatenate(chunks), sample_rates[0]))


def _concatenate_audio(utterances: Iterable[Utterance], max_seconds: int) -> Audio:
    return Audio(np.concatenate([u.load_audio() for u in utterances])[: max_seconds * SAMPLE_RATE], SAMPLE_RATE)


def _compute_wer(utterances: list[Utterance], waveforms: Iterable[Samples]) -> float:
    return _load_whisper().compute_wer([utterance.text for utterance in utterances], waveforms)


def _score_quality(utterances: list[Utterance], waveforms: list[Samples]) -> Metrics:
    overall, p808 = np.mean([predict_mos(waveform) for waveform in waveforms], 0)
    return {"WER": _compute_wer(utterances, waveforms), "DNSMOS": overall, "P.808": p808}


def _score_mcd(model: joint.Model, pairs: Iterable[tuple[Utterance, Audio]]) -> Metrics:
    rows = []
    for target, audio in pairs:
        predicted, recording = compute_mel_cepstra(read_speech(audio)), target.load_audio()
        references = resynthesize_waveform(model.runtime, recording), recording
        rows.append([compute_mcd(compute_mel_cepstra(reference), predicted) for reference in references])
    return dict(zip(("MCD, vocoded reference", "MCD, recording"), np.mean(rows, 0), strict=True))


def _run_evaluation(args: argparse.Namespace, job: tuple[Callable[[TestSet, str], Metrics], str]) -> str:
    torch.set_num_threads(1)
    evaluate, system = job
    metrics = evaluate(TestSet(args.speech, args.limit), system)
    summary = "; ".join(f"{name} {value:.2f}" for name, value in metrics.items())
    return f"{evaluate.__name__.removeprefix('_score_'):<22} {system:<14} {summary}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="directory of the manifests")
    parser.add_argument("--limit", type=int, help="maximum number of utterances per evaluation")
    parser.add_argument("--jobs", type=int, default=2, help="worker processes, each on one core")
    args = parser.parse_args()
    prepare_piper()
    systems = (RECORDINGS, PIPER, GRIFFIN_LIM, *VOCODERS)
    jobs = [(evaluate, system) for system in systems for evaluate in EVALUATIONS if system in EVALUATIONS[evaluate]]
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        for line in pool.map(partial(_run_evaluation, args), jobs):
            print(line, flush=True)


if __name__ == "__main__":
    main()
