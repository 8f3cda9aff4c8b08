"""What a run's speech embedding holds: the speaker, and the content that conversion and retrieval read."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import joint
from analysis.probe import speaker_probe
from joint.data.batches import UtteranceBatches
from joint.data.utterance import Utterance
from joint.evaluate.recognition import score_retrieval
from joint.nn.layers import compute_l1_loss
from joint.train.joint.objective import JointObjective
from joint.train.joint.validation import run_epoch


def compute_probe_accuracy(objective: JointObjective, batches: UtteranceBatches) -> float:
    """Return the percentage of `z_speech` frames in `batches` whose speaker a linear probe recognizes."""
    frames, speakers, utterance_ids = [], [], []
    for output in run_epoch(objective, batches, ["asr"]):
        rows = zip(output["z_speech"], output.frame_lengths.tolist(), output.batch["utterances"], strict=True)
        for z, frame_count, utterance in rows:
            frames.append(z[:frame_count].numpy())
            speakers += [utterance.speaker] * frame_count
            utterance_ids += [utterance.id] * frame_count
    return 100 * speaker_probe(np.concatenate(frames), speakers, utterance_ids).accuracy


def compute_speech_mel_error(objective: JointObjective, batches: UtteranceBatches) -> float:
    """Return the `mel` loss on `batches` when the decoder reads `z_speech`, as it does in conversion."""
    errors, row_counts = [], []
    for output in run_epoch(objective, batches):
        mels = output.network.decode(output["z_speech"], output.frame_mask, output["voice"], output["f0"])
        errors.append(sum(compute_l1_loss(mel, output["mel"], output.frame_mask).item() for mel in mels))
        row_counts.append(len(output.frame_lengths))
    return float(np.average(errors, weights=row_counts))


def compute_retrieval_accuracy(directory: Path, utterances: Sequence[Utterance]) -> float:
    """Return the percentage of `utterances` whose own text is nearest for the model in `directory`, or NaN."""
    model = joint.load(directory, runtime="torch", device="cpu", threads=1)
    return score_retrieval(model, utterances).get("finds_own_text", np.nan)
