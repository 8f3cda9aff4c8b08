"""Settings that all training tasks share. Each task's schema extends these structs."""

from typing import Literal, Self

import msgspec
from msgspec import field

from joint.config.base import BaseConfig, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, Ratio
from joint.config.distilled_extractor import DistilledExtractorConfig
from joint.config.model import ModelConfig
from joint.config.vocoder import VocoderConfig

_MIN_CROP_SECONDS = 0.2

TrackerName = Literal["aim", "clearml", "comet_ml", "dvclive", "mlflow", "swanlab", "tensorboard", "trackio", "wandb"]


class DataConfig(BaseConfig, frozen=True):
    batch_seconds: PositiveFloat = 64.0  # audio per batch, including padding
    max_seconds: PositiveFloat = 35.0  # longer utterances are skipped
    crop_seconds: NonNegativeFloat = 0.0  # length of random crops; 0 trains on whole utterances
    balance: Ratio = 0.0  # crops: 0 samples speakers by duration, 1 uniformly
    speeds: tuple[PositiveFloat, ...] = (1.0,)  # speed perturbation factors; each makes new speaker classes
    augment: Ratio = 0.0  # crops: probability of each of noise, reverberation, equalisation and compression
    noise: Ratio = 0.0  # probability of additive noise
    noise_from: str | None = None  # a noise recording or a directory of them; None: coloured noise and babble
    snr: tuple[float, float] = (5.0, 20.0)  # range of the signal-to-noise ratio, in dB
    repeat: dict[str, PositiveInt] = {}  # speaker -> repetitions of its utterances per epoch
    hold_out: tuple[str, ...] = ()  # speakers excluded from training, for validation and calibration
    cache: str = "dump"  # directory of the feature caches
    workers: NonNegativeInt | None = None  # data loader processes; None: 0 on a CPU, and up to 8 for each GPU

    def __post_init__(self) -> None:
        if not -30 <= self.snr[0] <= self.snr[1] <= 100:
            raise ValueError(f"`snr`={list(self.snr)} must be an ascending range within -30 to 100 dB")
        if not self.speeds or not 0.5 <= min(self.speeds) <= max(self.speeds) <= 2:
            raise ValueError("`speeds` must lie between 0.5 and 2")
        if not self.crop_seconds and self.speeds[0] != 1:
            raise ValueError("`speeds` must start with 1, the speed at which built-in voices are measured")
        if self.noise_from and not self.noise:
            raise ValueError("`noise_from` needs `noise`, the probability of adding it")

    @property
    def has_augmentation(self) -> bool:
        """Whether `noise` or `speeds` changes the audio."""
        return bool(self.noise) or self.speeds != (1.0,)

    @property
    def min_seconds(self) -> float:
        """The duration below which an utterance cannot fill a crop."""
        return self.crop_seconds * max(self.speeds)

    def without_augmentation(self) -> Self:
        """Return these settings with no speed perturbation, channel augmentation or noise."""
        return msgspec.structs.replace(self, speeds=(1.0,), augment=0.0, noise=0.0, noise_from=None)


class TrainConfig(BaseConfig, frozen=True):
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None  # training stops at the earlier of `steps` and `epochs`
    optimizer: Literal["adam", "muon"] = "muon"
    lr: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.01
    schedule: Literal["linear", "noam"] = "linear"  # noam: after the warm-up, lr falls as 1 / sqrt(step)
    warmup: NonNegativeInt = 100
    decay: Ratio = 0.4  # final ratio of the steps, over which lr decays to zero
    accumulate: PositiveInt = 1
    clip: PositiveFloat = 1.0
    precision: Literal["auto", "bf16", "fp32"] = "auto"  # auto: bf16 where the hardware has it
    ema_decay: Ratio = field(default=0.0, name="average")  # the EMA weights are validated and exported; 0: no EMA
    validate_every: PositiveInt = 500
    save_every: PositiveInt = 100
    patience: NonNegativeInt = 10  # validations without a new best before training stops; 0: never
    seed: NonNegativeInt = 0
    freeze: tuple[str, ...] = ()  # modules that stay fixed if --init supplies their weights
    trackers: tuple[TrackerName, ...] = ()  # they receive the settings and the metrics

    def __post_init__(self) -> None:
        if self.steps is None and self.epochs is None:
            raise ValueError("give `steps` or `epochs`")


class GanTrainConfig(TrainConfig, frozen=True):
    adversarial_after: NonNegativeInt | None = None  # first step with GAN losses; `None` disables them

    def is_adversarial(self, step: int) -> bool:
        """Whether the zero-based `step` has GAN losses."""
        return self.adversarial_after is not None and step >= self.adversarial_after


class RunConfig(BaseConfig, frozen=True, kw_only=True):
    """A training run. Each subclass requires exactly one architecture section."""

    train: TrainConfig
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig | None = None
    vocoder: VocoderConfig | None = None
    front_end: DistilledExtractorConfig | None = None

    @property
    def extra_fields(self) -> list[str]:
        """The extra manifest fields that the run reads."""
        return []

    @property
    def needs_text(self) -> bool:
        """Whether the run reads the transcripts of its manifests."""
        return True

    def require_crops(self, section: str) -> None:
        """Raise `ValueError` unless `data.crop_seconds` suits the crop-only training task of `section`."""
        if self.data.crop_seconds < _MIN_CROP_SECONDS:
            raise ValueError(f"`{section}` trains on crops: set `data.crop_seconds` to {_MIN_CROP_SECONDS} or more")
