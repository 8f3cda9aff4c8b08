"""Architecture of the joint model."""

from typing import Annotated, Any, Literal, Self

from msgspec import Meta, field
from msgspec.structs import replace

from joint.config.base import (
    ENGLISH,
    HOP_LENGTH,
    MANDARIN,
    MAX_BEAM,
    BaseConfig,
    DecoderName,
    MelConfig,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    Ratio,
    Task,
)


class SpeechEncoderConfig(BaseConfig, frozen=True):
    channels: PositiveInt = 512  # width of the convs, or of each Transformer layer in `layers`
    checkpoint: str | None = None  # a wav2vec2, HuBERT or Whisper model: its hub name or directory
    revision: str | None = None
    frozen: bool = False
    layers: tuple[PositiveInt, ...] = ()  # Transformer layers whose outputs are concatenated; empty: convs only
    mel: MelConfig | None = None  # log-mel input instead of the waveform
    encoder: str | None = None  # a registered encoder; by default `mel` if that is set, else `wav2vec2`
    options: dict[str, Any] = {}  # its config section

    def __post_init__(self) -> None:
        if self.checkpoint and (self.encoder or self.options):
            raise ValueError("`checkpoint` takes no `encoder` or `options`")
        if self.mel and (self.checkpoint or HOP_LENGTH % self.mel.hop):
            raise ValueError(f"`mel` takes no `checkpoint`, and its `hop` must divide {HOP_LENGTH}")
        if self.checkpoint is None and (self.frozen or self.layers):
            raise ValueError("`frozen` and `layers` need a `checkpoint`")
        if list(self.layers) != sorted(set(self.layers)):
            raise ValueError("`layers` must be strictly ascending")

    @property
    def width(self) -> int:
        """The number of output channels."""
        return self.channels * max(len(self.layers), 1)


class ConformerConfig(BaseConfig, frozen=True):
    """A stack of Conformer blocks."""

    blocks: PositiveInt
    dim: PositiveInt
    heads: PositiveInt
    ffn: PositiveInt
    kernel: NonNegativeInt  # 0: no conv module, which leaves a pre-norm Transformer layer
    macaron: bool = False
    positions: Literal["rotary", "relative", "learned"] = "rotary"
    window: NonNegativeInt = 0  # attend within windows of this many steps; 0: over the whole sequence
    conv_norm: Literal["layer", "batch"] = "layer"
    dropout: Ratio = 0.0

    def __post_init__(self) -> None:
        if self.dim % (2 * self.heads):
            raise ValueError("`dim` must be a multiple of twice `heads`")
        if self.kernel and self.kernel % 2 == 0:
            raise ValueError("`kernel` must be odd")


class SpeakerConfig(BaseConfig, frozen=True):
    encoder: ConformerConfig
    dim: PositiveInt = 256
    mel: MelConfig | None = None  # log-mel input instead of the speech encoder's output
    whiten: bool = False  # whiten the public embeddings, with statistics of the training speakers
    extra_head_count: NonNegativeInt = field(default=0, name="panel")  # separately trained heads in the ensemble
    has_voice_head: bool = field(default=False, name="voice_head")  # synthesis reads a frozen head of its own

    def __post_init__(self) -> None:
        if self.has_voice_head and not self.mel:
            raise ValueError("`voice_head` requires `mel`")

    def without_other_heads(self) -> Self:
        """Return the architecture of one head, without an ensemble or a voice head."""
        return replace(self, extra_head_count=0, has_voice_head=False)


class AlignerConfig(BaseConfig, frozen=True):
    channels: PositiveInt = 128
    prior: NonNegativeFloat = 1.0  # the weight of the diagonal prior
    softmax_over: Literal["tokens", "frames"] = "tokens"  # see `Aligner`


class DecoderConfig(BaseConfig, frozen=True):
    encoder: ConformerConfig
    postnet_channels: PositiveInt = 256
    duration_channels: PositiveInt = 256
    spread: NonNegativeFloat = 0.0  # std of the upsampling Gaussians relative to the duration; 0: fixed
    pitch: ConformerConfig | None = None  # the pitch predictor; without one the decoder gets no F0
    punctuation: bool = False  # the duration and pitch predictors read the punctuation


class AttentionConfig(BaseConfig, frozen=True):
    """A Transformer decoder with the shared encoder's width, and its default search settings."""

    blocks: PositiveInt
    heads: PositiveInt
    ffn: PositiveInt
    dropout: Ratio = 0.1
    decoder: DecoderName = "joint"
    ctc_weight: Annotated[float, Meta(ge=0, lt=1)] = 0.3  # in `joint` decoding; 0: CTC is untrained
    beam: Annotated[int, Meta(gt=0, le=MAX_BEAM)] = 8
    length_penalty: NonNegativeFloat = 1.0  # a finished hypothesis's score is divided by its length to this power


class LanguageConfig(BaseConfig, frozen=True):
    code: Annotated[str, Meta(pattern="^[a-z]{2,3}$")] = ENGLISH  # en and zh have rules of their own
    units: Literal["characters", "pinyin"] = "characters"  # what recognition predicts
    replace: dict[Annotated[str, Meta(min_length=1)], str] = {}  # substitutions applied before all other rules
    phonemes: dict[Annotated[str, Meta(min_length=1)], str] = {}  # grapheme -> space-separated tokens

    def __post_init__(self) -> None:
        if self.units == "pinyin" and self.code != MANDARIN:
            raise ValueError(f"`units: pinyin` needs `code: {MANDARIN}`")
        if (self.replace and self.code == ENGLISH) or (self.phonemes and self.code in (ENGLISH, MANDARIN)):
            raise ValueError(f"{self.code} has its own rules: it takes no `phonemes`, and en no `replace`")


class ModelConfig(BaseConfig, frozen=True):
    speech: SpeechEncoderConfig
    text: ConformerConfig
    shared: ConformerConfig
    speaker: SpeakerConfig
    decoder: DecoderConfig
    aligner: AlignerConfig = field(default_factory=AlignerConfig)
    tasks: Annotated[tuple[Task, ...], Meta(min_length=1)] = ("asr", "speaker", "tts")
    mel: MelConfig = field(default_factory=MelConfig)
    attention: AttentionConfig | None = None
    language: LanguageConfig = field(default_factory=LanguageConfig)
    heads: dict[str, dict[str, Any]] = {}  # registered heads beyond `tasks`, each with its config section
    modality_film: bool = False  # each block of `shared` scales and shifts its input separately for speech and text

    def __post_init__(self) -> None:
        if self.attention and self.shared.dim % self.attention.heads:
            raise ValueError("`shared.dim` must be a multiple of `attention.heads`")
        if "tts" in self.tasks and "speaker" not in self.tasks:
            raise ValueError("the task `tts` needs the task `speaker`, whose embedding conditions it")
        if self.mel.hop != HOP_LENGTH:
            raise ValueError(f"`mel.hop` must be {HOP_LENGTH}, the speech encoder's stride")

    @property
    def uses_speech_encoder(self) -> bool:
        """Whether any task reads the speech encoder."""
        return "asr" in self.tasks or self.speaker_reads_encoder

    @property
    def speaker_reads_encoder(self) -> bool:
        """Whether the speaker head reads the speech encoder."""
        return "speaker" in self.tasks and self.speaker.mel is None

    def reads_own_encoder(self, uses_adapter: bool) -> bool:
        """Whether any task reads the encoder of `speech`. With `uses_adapter`, ASR reads a Whisper encoder instead."""
        return self.speaker_reads_encoder if uses_adapter else self.uses_speech_encoder
