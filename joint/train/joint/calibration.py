"""Statistics of the speaker embeddings: whitening, centroids and decision thresholds."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from accelerate.utils import send_to_device

from joint.data.batches import Batch, UtteranceBatches
from joint.evaluate.speaker_metrics import calibrate_thresholds, has_verification_pairs
from joint.models.speaker.mfa_conformer import Whitening
from joint.runtime.protocol import FloatArray
from joint.storage.model_directory import Thresholds, VectorTable
from joint.train.joint.objective import JointObjective
from joint.train.joint.validation import run_epoch


@torch.no_grad()
def compute_speaker_embeddings(
    objective: JointObjective, batches: UtteranceBatches, raw: bool = False
) -> tuple[FloatArray, list[str]]:
    """Return the public embeddings [utterances, dim], or the `raw` ones before the back end, and speakers."""
    embeddings, speakers = [], []
    for output in run_epoch(objective, batches, ["speaker"]):
        embeddings.append(output["embedding"] if raw else objective.heads.speaker.compute_public_embedding(output))
        speakers += [utterance.speaker for utterance in output.batch["utterances"]]
    return torch.cat(embeddings).float().cpu().numpy(), speakers


def compute_speaker_means(objective: JointObjective, batches: UtteranceBatches) -> VectorTable:
    """Return each speaker's mean public embedding in `batches`."""
    embeddings, speakers = compute_speaker_embeddings(objective, batches)
    labels = np.array(speakers)
    return {name: embeddings[labels == name].mean(0) for name in sorted(set(speakers))}


@torch.no_grad()
def initialize_centroids(objective: JointObjective, batches: Iterable[Batch]) -> None:
    """Start each class at the mean of its embeddings in `batches`: random centroids would undo a trained head."""
    centroids = objective.eval().heads.speaker.centroids
    sums = torch.zeros_like(centroids)
    for batch in batches:
        output = objective.run(send_to_device(batch, centroids.device), ["speaker"])
        is_known = output["speakers"] >= 0
        sums.index_add_(0, output["speakers"][is_known], output["embedding"][is_known])
    centroids.copy_(F.normalize(sums).where(sums.any(1, keepdim=True), centroids))


def fit_whitening(objective: JointObjective, batches: UtteranceBatches) -> None:
    """Fit the speaker head's back end on `batches`, if it has one that is not frozen."""
    is_trained = "speaker" in objective.heads and not objective.frozen_modules & {"speaker", "speaker.whitening"}
    if is_trained and isinstance(whitening := objective.network.speaker.whitening, Whitening):
        whitening.fit(torch.from_numpy(compute_speaker_embeddings(objective, batches, raw=True)[0]))


def fit_thresholds(objective: JointObjective, candidates: Iterable[UtteranceBatches | None]) -> Thresholds | None:
    """Calibrate on the first of `candidates` that has target and impostor pairs."""
    for batches in filter(None, candidates):
        if has_verification_pairs([utterance.speaker for utterance in batches.utterances]):
            embeddings, speakers = compute_speaker_embeddings(objective, batches)
            if has_verification_pairs(speakers):
                return calibrate_thresholds(embeddings, speakers)
    return None
