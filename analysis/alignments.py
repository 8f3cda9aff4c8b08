"""Plots of the aligner's soft alignment and Viterbi path above the mel spectrogram."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from analysis.report import Report, escape_label
from analysis.utterances import align_utterance, map_utterances
from joint.config import FRAME_RATE
from joint.data.utterance import Utterance, sample_evenly
from joint.errors import JointError
from joint.files import StrPath
from joint.runtime.protocol import FloatArray
from joint.runtime.torch_runtime import TorchRuntime
from joint.storage.model_directory import resolve_model_directory
from joint.storage.voice_store import VoiceStore
from joint.tasks.model import Model
from joint.text.symbols import SENTENCE_BOUNDARY, WORD_BOUNDARY, symbols_to_ids

MAX_PLOT_SECONDS = 30  # the plot's area is quadratic in the duration


def alignments(
    utterances: Sequence[Utterance],
    model: StrPath | None = None,
    *,
    limit: int = 8,
    seconds: float = 5.0,
    device: str | None = None,
) -> Report:
    """Align up to `limit` of `utterances` with the model directory `model` (default: the shipped model).

    The table has every token; the plots show the first `seconds` of each utterance.
    """
    if not 0 < seconds <= MAX_PLOT_SECONDS:
        raise JointError(f"seconds={seconds:g}: expected more than 0 and at most {MAX_PLOT_SECONDS}")
    runtime = TorchRuntime(resolve_model_directory(model), device)
    results = map_utterances("alignments", sample_evenly(utterances, limit), partial(_analyze_path, runtime, seconds))
    report = Report("alignments")
    caption = (
        "Start and end of each token, in seconds. The confidence is the token's mean soft alignment probability "
        "over its frames. Other occurrences of the same phoneme take part of that probability."
    )
    report.add_section("tokens", caption, pd.concat([table for _, (table, _) in results], ignore_index=True))
    for index, (utterance, (_, figure)) in enumerate(results, 1):
        report.add_section(f"utterance-{index}", f"{utterance.id}: {utterance.text}", figure=figure)
    return report


def _analyze_path(runtime: TorchRuntime, seconds: float, utterance: Utterance) -> tuple[pd.DataFrame, Figure]:
    audio, tokens, durations, words = align_utterance(Model(runtime, VoiceStore()), utterance)
    mel = runtime.compute_mel(audio.samples)
    inputs = (mel, len(mel), symbols_to_ids(tokens, runtime.info.tokens), len(tokens))
    scores = runtime.network.aligner(*(torch.tensor(x, device=runtime.device)[None] for x in inputs))
    probabilities, ends = scores[0].softmax(1).cpu().numpy(), durations.cumsum()
    path_probabilities = probabilities[np.arange(len(probabilities)), np.repeat(np.arange(len(tokens)), durations)]
    table = pd.DataFrame(
        {
            "id": utterance.id,
            "word": words,
            "token": tokens,
            "start": (ends - durations) / FRAME_RATE,
            "end": ends / FRAME_RATE,
            "confidence": np.add.reduceat(path_probabilities, ends - durations) / durations,
        }
    )
    visible, frame_count = table[table["start"] < seconds], int(np.ceil(seconds * FRAME_RATE))
    probabilities = probabilities[:frame_count, : len(visible)].copy()
    return table, _plot_alignment(visible, probabilities, mel[:frame_count].copy(), utterance)


def _plot_alignment(table: pd.DataFrame, probabilities: FloatArray, mel: FloatArray, utterance: Utterance) -> Figure:
    seconds, height = len(mel) / FRAME_RATE, 1 + 0.095 * len(table)
    figure = Figure((max(2.4 * seconds, 8), height + 3.4), layout="constrained")
    path_axes, mel_axes = figure.subplots(2, sharex=True, height_ratios=[height, 2.2])
    extent = (0, seconds, -0.5, len(table) - 0.5)
    norm = PowerNorm(0.5, 0, 1)  # a repeated phoneme's probability is split, and too faint on a linear scale
    image = path_axes.imshow(probabilities.T, "Blues", norm, aspect="auto", origin="lower", extent=extent)
    edges = [*table["start"], seconds]
    path_axes.stairs(range(len(table)), edges, baseline=None, color="orangered", label="hard alignment")
    path_axes.set_yticks(range(len(table)), table["token"], fontsize=6.5)
    path_axes.set_title(escape_label(f"{utterance.id}: {utterance.text}"), loc="left", fontsize=9)
    path_axes.legend(loc="upper left")
    figure.colorbar(image, ax=path_axes, label="soft alignment", pad=0.01, fraction=0.03)

    mel_axes.imshow(mel.T, "magma", aspect="auto", origin="lower", extent=(0, seconds, 0, mel.shape[1]))
    mel_axes.vlines(edges[1:-1], 0, mel.shape[1], color="white", linewidth=0.5)
    mel_axes.set(xlabel="seconds", ylabel="mel bin", xlim=(0, seconds))
    is_phoneme = ~table["token"].isin([SENTENCE_BOUNDARY, WORD_BOUNDARY])
    centers = np.convolve(edges, [0.5, 0.5], "valid")[is_phoneme]
    staggered_labels = [" " * 8 * (index % 2) + token for index, token in enumerate(table["token"][is_phoneme])]
    mel_axes.secondary_xaxis("top").set_xticks(centers, staggered_labels, fontsize=7, rotation=90)
    return figure
