"""The names of the inference graphs."""

from enum import StrEnum


class GraphName(StrEnum):
    """A member's name, in lower case, is a method of `InferenceModel` or `WhisperInferenceModel`.

    Its value is the stored file stem.
    """

    EXTRACT_FEATURES = "trunk"
    ENCODE_SPEECH = "hear"
    ENCODE_SHARED = "shared"
    COMPUTE_CROSS_ATTENTION_CACHE = "remember"
    DECODE_STEP = "spell"
    EMBED_SPEAKER = "speaker"
    EMBED_VOICE = "voice_head"
    COMPUTE_MEL = "mel"
    COMPUTE_VOICE_VECTOR = "voice"
    ENCODE_TEXT = "text"
    EMBED_TEXT = "spread"
    PREDICT_PITCH = "pitch"
    DECODE_MEL = "decode"
    SCORE_ALIGNMENT = "align"
    ENCODE_WHISPER = "whisper_encoder"
    ADAPT_FEATURES = "adapter"
    COMPUTE_WHISPER_MEMORY = "whisper_memory"
    DECODE_WHISPER_STEP = "whisper_decoder"
    VOCODE = "vocode"  # the vocoder's forward pass: the only graph that is not a method

    @property
    def method_name(self) -> str:
        """The name of the method that this graph computes."""
        return self.name.lower()


# The graphs of an encoder directory.
WHISPER_GRAPHS = (
    GraphName.ENCODE_WHISPER,
    GraphName.ADAPT_FEATURES,
    GraphName.COMPUTE_WHISPER_MEMORY,
    GraphName.DECODE_WHISPER_STEP,
)
