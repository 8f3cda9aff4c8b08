"""Schema for training the joint model."""

from typing import Annotated, Any

from msgspec import Meta, field, structs

from joint.config.base import NonNegativeFloat, NonNegativeInt, PositiveFloat, Ratio
from joint.config.channel import ChannelDataConfig
from joint.config.model import ModelConfig
from joint.config.training import GanTrainConfig, RunConfig
from joint.registry import HEADS, LOSSES

# The built-in losses, which docs/model.md describes.
DEFAULT_LOSS_WEIGHTS = {
    **dict.fromkeys(("ctc", "attention", "speaker", "mel", "match"), 1.0),
    **dict.fromkeys(("align", "binarize", "duration", "pitch"), 1.0),
    **dict.fromkeys(("distil", "speaker_teacher", "decorrelate", "speaker_adversary", "feature_match"), 0.0),
    "adversarial": 2.5,
}
_MIN_REPEATED_SECONDS = 0.5


class JointDataConfig(ChannelDataConfig, frozen=True):
    @property
    def min_seconds(self) -> float:
        # The speaker head fills its crop by extending a shorter utterance.
        return min(super().min_seconds, _MIN_REPEATED_SECONDS)


class JointTrainConfig(GanTrainConfig, frozen=True):
    weights: dict[str, NonNegativeFloat] = field(default_factory=DEFAULT_LOSS_WEIGHTS.copy)
    losses: dict[str, dict[str, Any]] = {}  # the config section of each registered loss
    strategy: str = field(default="weights", name="remedy")  # a registered multitask strategy
    strategies: dict[str, dict[str, Any]] = {}  # the config section of each
    asr_after: Annotated[float, Meta(ge=0, lt=1)] = 0.25  # `curriculum`: ratio of the steps without ASR
    spec_augment: bool | None = None  # None: only where the speech encoder reads a mel
    label_smoothing: Ratio = 0.1  # of the attention decoder
    margin: NonNegativeFloat = 0.2  # of AM-Softmax
    scale: PositiveFloat = 30.0  # of AM-Softmax
    aligner_steps: NonNegativeInt = 0  # initial steps in which a new aligner trains alone
    binarize_after: NonNegativeInt = 0  # first step with the binarisation loss
    denoise: NonNegativeFloat = 0.0  # maximum attenuation of stationary noise in the mel targets, in dB
    speech_probability: Ratio = field(default=0.0, name="speech_share")  # of decoding a row from z_speech
    synthesis_only: bool = False  # recognition is frozen and not run; untranscribed utterances decode from z_speech
    mean_voice_probability: Ratio = field(default=0.5, name="mean_voice_share")  # of using the speaker's mean voice
    voices: tuple[str, ...] = ()  # speakers that become built-in voices; default: those with most audio
    blend: dict[str, str] = {}  # voice -> speaker whose embedding is averaged into it; timbre and pitch stay

    def __post_init__(self) -> None:
        super().__post_init__()
        structs.force_setattr(self, "weights", DEFAULT_LOSS_WEIGHTS | self.weights)


class JointRunConfig(RunConfig, frozen=True, kw_only=True):
    train: JointTrainConfig
    data: JointDataConfig = field(default_factory=JointDataConfig)
    model: ModelConfig

    def __post_init__(self) -> None:
        model, data, weights = self.model, self.data, self.train.weights
        if model.attention and model.attention.ctc_weight and not weights["ctc"]:
            raise ValueError("without a CTC loss, set `model.attention.ctc_weight` to 0")
        head_losses = [name for head in model.heads for name in HEADS[head].losses]
        weights |= {name: weights.get(name, 1.0) for name in head_losses}
        for name in weights.keys() - {*DEFAULT_LOSS_WEIGHTS, *head_losses, *LOSSES}:
            raise ValueError(f"unknown loss `train.weights.{name}`: check its spelling, `model.heads` and --plugin")
        for name in self.train.losses.keys() - (weights.keys() & LOSSES):
            raise ValueError(f"`train.losses.{name}` is never read: `train.weights` enables no such loss")
        if data.crop_seconds and (model.uses_speech_encoder or "tts" in model.tasks):
            raise ValueError("crops have no text: they train only a speaker head that reads the mel")
        if self.train.synthesis_only and not {"asr", "tts"} <= set(model.tasks):
            raise ValueError(f"`train.synthesis_only` needs the tasks `asr` and `tts`, not {list(model.tasks)}")
        crop_settings = {
            **{f"data.{name}": getattr(data, name) for name in ("augment", "balance", "rooms", "telephone", "codec")},
            "train.weights.speaker_teacher": weights["speaker_teacher"],
        }
        for key, value in crop_settings.items():
            if value and not data.crop_seconds:
                raise ValueError(f"`{key}`={value:g} applies only to crops, but `data.crop_seconds` is 0")

    @property
    def needs_text(self) -> bool:
        # Every pinyin model stores a lexicon and a character n-gram of its training transcripts.
        reads_text = bool({"asr", "tts"} & set(self.model.tasks)) and not self.train.synthesis_only
        return reads_text or self.model.language.units == "pinyin"

    @property
    def extra_fields(self) -> list[str]:
        parts = [HEADS[name] for name in self.model.heads]
        parts += [LOSSES[name] for name in self.train.weights if name in LOSSES]
        return sorted({name for part in parts for name in part.fields})
