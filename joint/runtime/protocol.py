"""The interface between the tasks and a runtime. Arrays are NumPy arrays without a batch axis."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from joint.audio.segments import Segment
from joint.config import SAMPLE_RATE
from joint.nn.monotonic_alignment import search_monotonic_alignment
from joint.runtime.graph_names import GraphName
from joint.runtime.voice import Voice
from joint.storage.model_directory import ModelInfo

FloatArray = NDArray[np.float32]
BoolArray = NDArray[np.bool_]
IntArray = NDArray[np.int64]


class WhisperStates(NamedTuple):
    """What Whisper's decoder attends to. The keys are the audio's frames, then the kept padding frames."""

    states: FloatArray  # [keys, dim]
    key_bias: FloatArray  # [keys], added to the attention logits


class EncoderOutput(NamedTuple):
    """The speech encoder's output, with one frame per 20 ms."""

    z: FloatArray  # [frames, dim], the latent that speech and text share
    log_probs: FloatArray  # [frames, classes], from the CTC head
    whisper: WhisperStates | None = None


type EncodedSegment = tuple[Segment, EncoderOutput]


class Runtime(Protocol):
    """Inference steps, defined by `run_graph`. `samples` are always [samples] at 16 kHz, and level-normalized."""

    info: ModelInfo
    directory: Path
    encoder_directory: Path | None  # the adapter of the selected Whisper encoder; None for the native encoder
    device: object  # its `str` is the device name
    voices: Mapping[str, Voice]  # the built-in voices
    speakers: Mapping[str, FloatArray]  # the centroid embedding of each training speaker

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A digest that changes whenever the speaker embeddings might."""

    @property
    @abstractmethod
    def vocoder_sample_rate(self) -> int:
        """The sample rate in Hz at which the vocoder generates."""

    @abstractmethod
    def run_graph(self, name: GraphName, *arrays: Any) -> list[Any]:
        """Return the outputs of the graph `name` for the inputs `arrays`."""

    @abstractmethod
    def run_vocoder(
        self, mel: FloatArray, contour: FloatArray, voiced: BoolArray, sample_rate: int = SAMPLE_RATE
    ) -> FloatArray:
        """Return samples at `sample_rate` Hz for `mel` [frames, bins], and F0 `contour` (Hz) and `voiced` [frames]."""

    def encode_speech(self, samples: FloatArray) -> EncoderOutput:
        """Run the speech encoder and the CTC head on `samples`, which last at most `MAX_WHISPER_SECONDS`."""
        if not self.encoder_directory:
            return EncoderOutput(*self.run_graph(GraphName.ENCODE_SPEECH, self._extract_features(samples)))
        features, states, key_bias = self.run_graph(GraphName.ENCODE_WHISPER, samples)
        z, log_probs = self.run_graph(GraphName.ENCODE_SHARED, *self.run_graph(GraphName.ADAPT_FEATURES, features))
        return EncoderOutput(z, log_probs, WhisperStates(states, key_bias))

    def move_to_device(self, array: FloatArray) -> Any:
        """Return `array` in the memory that `run_graph` reads without a copy. The result supports slicing."""
        return array

    def compute_cross_attention_cache(self, z: FloatArray) -> FloatArray:
        """Return the attention decoder's keys and values [frames, layers, 2 * dim] for `z` [frames, dim]."""
        return self.run_graph(GraphName.COMPUTE_CROSS_ATTENTION_CACHE, z)[0]

    def decode_step(self, symbols: IntArray, memory: FloatArray, kv_cache: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return log-probabilities [hypotheses, classes] after `symbols` [hypotheses], and the extended cache.

        `memory` is the cross-attention cache, and `kv_cache` is [hypotheses, previous steps, layers, 2 * dim].
        """
        log_probs, kv_cache = self.run_graph(GraphName.DECODE_STEP, symbols, memory, kv_cache)
        return log_probs, kv_cache

    def embed_speaker(self, samples: FloatArray) -> FloatArray:
        """Return the speaker embedding [embedding_dim] of `samples`."""
        return self._run_speaker_head(samples)[0]

    def compute_voice(self, samples: FloatArray, f0: FloatArray) -> Voice:
        """Return the voice of `samples`, given their `f0` [frames] in Hz with 0 in unvoiced frames."""
        if self.info.config.speaker.has_voice_head:
            [raw_embedding] = self.run_graph(GraphName.EMBED_VOICE, samples)
        else:
            raw_embedding = self._run_speaker_head(samples)[1]
        [vector] = self.run_graph(GraphName.COMPUTE_VOICE_VECTOR, raw_embedding, self.compute_mel(samples), f0)
        return Voice.from_vector(vector, self.info.config.speaker.dim)

    def encode_text(self, tokens: Sequence[int], voice: Voice, mark_ids: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the states [tokens, dim] of the ids `tokens`, and their durations [tokens] in frames.

        Only the durations depend on `voice` and on the punctuation `mark_ids` [tokens].
        """
        token_ids = np.array(tokens, np.int64)
        states, durations = self.run_graph(GraphName.ENCODE_TEXT, token_ids, voice.to_vector(), mark_ids)
        return states, durations

    def embed_text(self, states: FloatArray, durations: IntArray) -> FloatArray:
        """Return `z` [frames, dim] for `states` [tokens, dim] that last `durations` [tokens] frames."""
        return self.run_graph(GraphName.EMBED_TEXT, states, durations, np.ones(durations.sum(), bool))[0]

    def predict_pitch(self, z: FloatArray, voice: Voice, mark_ids: IntArray) -> tuple[FloatArray, BoolArray]:
        """Return the continuous F0 in Hz and the voicing flags of `z` [frames, dim]. With `mark_ids`, all [frames]."""
        contour, voiced = self.run_graph(GraphName.PREDICT_PITCH, z, voice.to_vector(), mark_ids)
        return contour, voiced

    def decode_mel(self, z: FloatArray, voice: Voice, f0: FloatArray) -> FloatArray:
        """Return the log-mel [frames, bins] of `z` [frames, dim] in `voice`. `f0` [frames] is in Hz, 0 if unvoiced."""
        return self.run_graph(GraphName.DECODE_MEL, z, voice.to_vector(), f0)[0]

    def compute_mel(self, samples: FloatArray) -> FloatArray:
        """Return the log-mel spectrogram [frames, bins] of `samples`."""
        return self.run_graph(GraphName.COMPUTE_MEL, samples)[0]

    def align_tokens(self, samples: FloatArray, tokens: Sequence[int]) -> IntArray:
        """Return the durations [tokens] in frames of the ids `tokens` in `samples`, by monotonic alignment search."""
        [scores] = self.run_graph(GraphName.SCORE_ALIGNMENT, self.compute_mel(samples), np.array(tokens, np.int64))
        return search_monotonic_alignment(scores)

    def _extract_features(self, samples: FloatArray) -> FloatArray:
        return self.run_graph(GraphName.EXTRACT_FEATURES, samples)[0]

    def _run_speaker_head(self, samples: FloatArray) -> list[FloatArray]:
        speech = samples if self.info.config.speaker.mel else self._extract_features(samples)
        return self.run_graph(GraphName.EMBED_SPEAKER, speech)
