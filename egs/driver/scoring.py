"""The scores of one model, each named "METRIC, SET"."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import jiwer
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import joint
from egs.driver.decode import list_methods
from egs.driver.workspace import Workspace
from joint.config import SAMPLE_RATE
from joint.data.utterance import Utterance, group_by_speaker, sample_evenly
from joint.evaluate import audio_quality
from joint.evaluate.bootstrap import Estimate, bootstrap_interval, bootstrap_ratio
from joint.evaluate.error_rates import count_errors
from joint.evaluate.speaker_metrics import compute_eer, has_verification_pairs, score_pairs
from joint.evaluate.speakers import check_closed_set_predictions
from joint.files import read_numbered_lines, write_text
from joint.plugins import import_plugins
from joint.storage.model_directory import read_model_info
from joint.storage.voice_store import VoiceStore
from joint.tasks.voices import compute_speaker_embedding
from joint.text.scripts import split_words

Scores = Iterator[tuple[str, Estimate | float]]

_MAX_EER_UTTERANCES, _EER_RESAMPLES = 1000, 200


def score_model(workspace: Workspace, directory: Path) -> Scores:
    """Yield the name and value of each score of the model in `directory`. Requires stage 8."""
    vocoder, limit = next(iter(workspace.select_vocoders().values()), None), workspace.options.limit
    model = joint.load(directory, device=workspace.device, vocoder=vocoder)
    tasks = model.runtime.info.config.tasks
    with_synthesis = "tts" in tasks and (audio_quality.has_mcd() or workspace.mos_predictor)
    for name, utterances in workspace.test_sets.items():
        if "asr" in tasks:
            yield from _score_recognition(workspace, directory, name)
        if "speaker" in tasks:
            yield from _score_speakers(model, name, utterances)
        if with_synthesis:
            targets = sample_evenly([u for u in utterances if u.text], limit)  # only non-speech tags: empty text
            yield from _score_synthesis(workspace, model, "TTS", name, [(None, target) for target in targets])
    if with_synthesis and "asr" in tasks and (name := workspace.corpus.parallel_set or "") in workspace.sets:
        by_id = {u.id: u for u in workspace.sets[name]}
        id_pairs = [line.split() for _, line in read_numbered_lines(workspace.data / "pairs")]
        pairs = [(by_id[source], by_id[target]) for source, target in id_pairs if by_id[target].text]
        yield from _score_synthesis(workspace, model, "Conversion", name, pairs[:limit])
    utterance = next(u for u in workspace.sets["valid"] + workspace.sets["train"] if u.text)
    parameter_count, memory_bytes = measure_footprint(directory, vocoder, utterance, workspace.options.plugin)
    yield "Parameters (M)", parameter_count / 1e6
    yield "Memory (MB)", memory_bytes / 1e6


def _score_recognition(workspace: Workspace, directory: Path, name: str) -> Scores:
    language, utterances = workspace.language, workspace.sets[name]
    references = [language.normalize_transcript(u.text) for u in utterances]
    training_texts = {language.normalize_transcript(u.text) for u in workspace.sets["train"]}
    subsets = {name: [*range(len(references))]}
    new_text_rows = [row for row, text in enumerate(references) if text not in training_texts]
    if 0 < len(new_text_rows) < len(references):
        subsets[f"{name} with new text"] = new_text_rows
    for method in list_methods(read_model_info(directory)):
        path = directory / "decode" / f"{name}.{method}.txt"
        hypothesis_by_id = dict(line.partition(" ")[::2] for _, line in read_numbered_lines(path))
        hypotheses = [hypothesis_by_id[u.id] for u in utterances]
        tokenized = [[" ".join(split_words(text)) for text in texts] for texts in (references, hypotheses)]
        alignment = jiwer.process_words(tokenized[0], tokenized[1])
        write_text(path.with_suffix(".errors"), [jiwer.visualize_alignment(alignment)])
        counts = [count_errors(language, *pair) for pair in zip(references, hypotheses, strict=True)]
        for metric in counts[0]:
            for subset, rows in subsets.items():
                errors, lengths = zip(*(counts[row][metric] for row in rows), strict=True)
                yield f"{metric.upper()} (%) {method}, {subset}", bootstrap_ratio([100 * n for n in errors], lengths)


def _score_speakers(model: joint.Model, name: str, utterances: Sequence[Utterance]) -> Scores:
    progress = tqdm(utterances, name, disable=None)
    embeddings = np.stack([compute_speaker_embedding(model.runtime, u.load_audio()) for u in progress])
    speakers = np.array([u.speaker for u in utterances])
    if outcomes := check_closed_set_predictions(model.runtime, embeddings, speakers.tolist()):
        yield f"Speaker accuracy (%), {name}", bootstrap_ratio([100 * is_correct for is_correct in outcomes])
    stride = math.ceil(len(embeddings) / _MAX_EER_UTTERANCES)
    embeddings, speakers = embeddings[::stride], speakers[::stride]

    def compute_resample_eer(rows: NDArray[np.int64]) -> float:
        # The row indices keep an utterance that was drawn twice from being paired with itself.
        targets, impostors = score_pairs(embeddings[rows], speakers[rows].tolist(), rows.tolist())
        return 100 * compute_eer(targets, impostors)[0] if len(targets) and len(impostors) else math.nan

    if has_verification_pairs(speakers.tolist()):
        yield f"Speaker EER (%), {name}", bootstrap_interval(compute_resample_eer, len(embeddings), _EER_RESAMPLES)


def _score_synthesis(
    workspace: Workspace, model: joint.Model, task: str, name: str, pairs: Sequence[tuple[Utterance | None, Utterance]]
) -> Scores:
    """Score `pairs` of (source, target) from the set `name`. Without a source, the target's text is synthesised.

    The voice sample is the target speaker's longest other recording, from `train` if the speaker is in it.
    """
    by_speaker = group_by_speaker(workspace.sets[name]) | group_by_speaker(workspace.sets["train"])
    mcd_scores, mos_scores, predictor = [], [], workspace.mos_predictor
    for source, target in tqdm(pairs, f"{task} {name}", disable=None):
        sample = max((u for u in by_speaker[target.speaker] if u != target), key=lambda u: u.duration, default=target)
        voice = joint.Audio(sample.load_audio(), SAMPLE_RATE)
        if source:
            predicted = model.convert(
                joint.Audio(source.load_audio(), SAMPLE_RATE), voice, sample_rate=SAMPLE_RATE
            ).samples
        else:
            predicted = model.speak(target.text, voice, sample_rate=SAMPLE_RATE).samples
        if audio_quality.has_mcd():
            reference = audio_quality.resynthesize_waveform(model.runtime, target.load_audio())
            cepstra = map(audio_quality.compute_mel_cepstra, (reference, predicted))
            mcd_scores.append(audio_quality.compute_mcd(*cepstra))
        if predictor:
            mos_scores.append(predictor.predict_mos(predicted))
    if mcd_scores:
        yield f"{task} MCD (pymcd DTW), {name}", bootstrap_ratio(mcd_scores)
    if predictor and mos_scores:
        yield f"{task} {predictor.name}, {name}", bootstrap_ratio(mos_scores)


def measure_footprint(
    directory: Path, vocoder: Path | None, utterance: Utterance, plugins: Sequence[str] = ()
) -> tuple[int, int]:
    """Return the parameter count and the resident bytes of the model in `directory`, on the CPU.

    Parameters include a frozen speech encoder. Bytes are the growth of a new process, which imports `plugins`,
    from loading the model and `vocoder` and running each task on `utterance`.
    """
    with ProcessPoolExecutor(1, get_context("spawn"), import_plugins, (plugins,)) as pool:
        return pool.submit(_measure_in_process, directory, vocoder, utterance).result()


def _measure_in_process(directory: Path, vocoder: Path | None, utterance: Utterance) -> tuple[int, int]:
    import psutil

    from joint.runtime.torch_runtime import TorchRuntime

    audio = joint.Audio(utterance.load_audio(), SAMPLE_RATE)
    initial_bytes = psutil.Process().memory_info().rss
    runtime = TorchRuntime(directory, "cpu", vocoder=vocoder)
    model, config = joint.Model(runtime, VoiceStore()), runtime.info.config
    if "asr" in config.tasks:
        model.transcribe(audio)
    if "tts" in config.tasks:
        model.speak(utterance.text, audio)
    parameters = [*runtime.network.parameters()]
    if config.speech.frozen and config.uses_speech_encoder:
        parameters += runtime.frozen_encoder.module.parameters()
    return sum(parameter.numel() for parameter in parameters), psutil.Process().memory_info().rss - initial_bytes
