"""Speaker classification, and the adversary that removes the speaker from z_speech."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint.config.joint_training import JointTrainConfig
from joint.evaluate.speaker_metrics import compute_eer, has_verification_pairs, score_pairs
from joint.models.head import ForwardOutput, Head, Losses
from joint.models.speaker.losses import compute_am_softmax_loss
from joint.nn.layers import masked_mean
from joint.registry import register_head
from joint.train.joint.speaker_teacher import SpeakerTeacher


@register_head("speaker", losses=dict.fromkeys(("speaker", "speaker_teacher"), "speaker"))
class SpeakerClassifier(Head):
    """Adds the raw speaker `embedding` [batch, dim], and holds a centroid for each speaker class."""

    frozen = False

    def setup_training(self, config: JointTrainConfig, class_count: int) -> None:
        dim = self.info.config.speaker.dim
        self.centroids = nn.Parameter(0.1 * torch.randn(class_count, dim))
        self.speaker_count = class_count  # the other classes are speed-perturbed copies
        self.teacher = SpeakerTeacher(dim) if config.weights["speaker_teacher"] else None

    def forward(self, output: ForwardOutput) -> Losses:
        features = None if self.info.config.speaker.mel else output.features
        embedding = output.network.speaker(output.encoder_waveform, output["sample_lengths"], features)
        output["embedding"], losses, config = embedding, {}, output.config
        labels = output["speakers"]
        if not self.frozen and (self.training or (labels >= 0).any()):  # only validation has unknown speakers
            losses["speaker"] = compute_am_softmax_loss(embedding, self.centroids, labels, config.margin, config.scale)
        if self.teacher and "clean_waveform" in output:
            losses["speaker_teacher"] = self.teacher(embedding, output["clean_waveform"])
        return losses

    def compute_public_embedding(self, output: ForwardOutput) -> Tensor:
        """Return the embedding [batch, dim] that inference gives: after the back end, of the ensemble."""
        if output.network.panel:
            return output.network.embed_speaker(output["waveform"], output["sample_lengths"], None)[0]
        return output.network.speaker.whitening(output["embedding"])

    def compute_metrics(self, output: ForwardOutput) -> dict[str, Iterable[Any]]:
        labels, centroids = output["speakers"].cpu().numpy(), F.normalize(self.centroids[: self.speaker_count])
        scores = output["embedding"].cpu().numpy() @ centroids.cpu().numpy().T
        return {
            "correct": [] if self.frozen else (scores.argmax(1) == labels)[labels >= 0],
            "embeddings": self.compute_public_embedding(output).float().cpu().numpy(),
            "speakers": [utterance.speaker for utterance in output.batch["utterances"]],
        }

    def reduce_metrics(self, values: Mapping[str, list[Any]]) -> dict[str, float]:
        metrics = {"speaker_accuracy": 100 * float(np.mean(values["correct"]))} if values["correct"] else {}
        if has_verification_pairs(values["speakers"]):
            metrics["eer"] = 100 * compute_eer(*score_pairs(np.stack(values["embeddings"]), values["speakers"]))[0]
        return metrics


@register_head("speaker_adversary", losses={"speaker_adversary": None})
class SpeakerAdversary(Head):
    """A frame-level speaker classifier on z_speech, with gradient reversal (Ganin and Lempitsky, 2015)."""

    def setup_training(self, config: JointTrainConfig, class_count: int) -> None:
        dim = self.info.config.shared.dim
        self.classifier: nn.Module = nn.Sequential(nn.Linear(dim, dim), nn.GELU(), nn.Linear(dim, class_count))

    def forward(self, output: ForwardOutput) -> Losses:
        if not self.training:
            return {}
        z, mask = output["z_speech"], output.frame_mask
        logits, targets = self.classifier(2 * z.detach() - z).float(), output["speakers"][:, None].expand_as(mask)
        return {"speaker_adversary": masked_mean(F.cross_entropy(logits.mT, targets, reduction="none"), mask)}
