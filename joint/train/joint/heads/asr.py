"""CTC, the attention decoder, and distillation from a frozen encoder's own CTC head."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from joint.config import ENGLISH
from joint.config.joint_training import JointTrainConfig
from joint.decoding.ctc import decode_greedy_units
from joint.errors import JointError
from joint.evaluate.error_rates import compute_error_rates
from joint.models.asr.losses import compute_ctc_loss, compute_distillation_loss
from joint.models.encoders.pretrained import fetch_checkpoint, get_teacher_columns
from joint.models.head import ForwardOutput, Head, Losses
from joint.registry import register_head
from joint.storage.whisper_checkpoint import is_whisper_checkpoint
from joint.text.languages import get_language

# A private-use character for each syllable, so that the CER counts it once.
_SYLLABLES: defaultdict[str, str] = defaultdict(lambda: chr(0xF0000 + len(_SYLLABLES)))


@register_head("asr", losses=dict.fromkeys(("ctc", "distil", "attention"), "asr"))
class AsrHead(Head):
    """Adds `z_speech` [batch, frames, dim] and the CTC `logits` [batch, frames, classes]."""

    def setup_training(self, config: JointTrainConfig, class_count: int) -> None:
        model = self.info.config
        self.distills = bool(model.speech.frozen and config.weights["distil"]) and model.language.code == ENGLISH
        self.distills = self.distills and not is_whisper_checkpoint(fetch_checkpoint(model.speech))  # no CTC head

    @cached_property
    def teacher_columns(self) -> list[int]:
        speech = self.info.config.speech
        if columns := get_teacher_columns(speech, self.info.characters):
            return columns
        raise JointError(f"{speech.checkpoint} has no CTC head to learn from: set train.weights.distil=0")

    def forward(self, output: ForwardOutput) -> Losses:
        network, mask = output.network, output.frame_mask
        targets = output["characters"], output["character_lengths"]
        z = output["z_speech"] = network.embed_speech(output.features, mask)
        logits = output["logits"] = network.ctc(z)
        losses = {"ctc": compute_ctc_loss(logits, output.frame_lengths, *targets)}
        if network.config.attention:
            losses["attention"] = network.attention.compute_loss(z, mask, *targets, output.config.label_smoothing)
        if self.distills:
            columns = self.teacher_columns
            output["teacher_logits"] = output["encoder_logits"][..., columns]
            losses["distil"] = compute_distillation_loss(logits, output["teacher_logits"], mask)
        return losses

    def compute_metrics(self, output: ForwardOutput) -> dict[str, list[str]]:
        language = get_language(self.info.config.language)
        texts = {"reference": [_join_units(language.text_to_units(u.text)) for u in output.batch["utterances"]]}
        for key in ["logits"] * bool(output.config.weights["ctc"]) + ["teacher_logits"] * self.distills:
            rows = zip(output[key].float().cpu().numpy(), output.frame_lengths.tolist(), strict=True)
            texts[key] = [_join_units(decode_greedy_units(x[:end], self.info.characters)) for x, end in rows]
        return texts

    def reduce_metrics(self, values: Mapping[str, list[str]]) -> dict[str, float]:
        language, references = get_language(self.info.config.language), values["reference"]
        metrics = compute_error_rates(language, references, values["logits"]) if "logits" in values else {}
        if self.distills:
            metrics["trunk_wer"] = compute_error_rates(language, references, values["teacher_logits"])["wer"]
        return metrics


def _join_units(units: Sequence[str]) -> str:
    return " ".join("".join(_SYLLABLES[unit] if len(unit) > 1 else unit for unit in units).split())
