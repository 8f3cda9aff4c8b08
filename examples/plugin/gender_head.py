"""A classifier on the speaker embedding, trained from the manifest field `gender` (`f` or `m`)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import joint

CLASSES = ("f", "m")


@joint.register_head("gender", fields=["gender"])
class GenderHead(joint.Head):
    def __init__(self, info: joint.ModelInfo, *, hidden_dim: int = 32) -> None:
        super().__init__(info)
        self.classifier = nn.Sequential(
            nn.Linear(info.config.speaker.dim, hidden_dim), nn.GELU(), nn.Linear(hidden_dim, len(CLASSES))
        )

    def forward(self, output: joint.ForwardOutput) -> dict[str, Tensor]:
        labels = output.get_field("gender")
        if invalid := [label for label in labels if label not in CLASSES]:
            raise joint.JointError(f"gender={invalid[0]!r}: expected one of {CLASSES}")
        logits = output["gender_logits"] = self.classifier(output["embedding"]).float()
        output["gender"] = torch.tensor([CLASSES.index(label) for label in labels], device=logits.device)
        return {"gender": F.cross_entropy(logits, output["gender"])}

    def compute_metrics(self, output: joint.ForwardOutput) -> dict[str, Tensor]:
        return {"gender_accuracy": 100.0 * (output["gender_logits"].argmax(1) == output["gender"])}
