"""Streaming voice activity detection with Silero VAD."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from joint.audio.level import SILENCE_RMS, Samples
from joint.config import HOP_LENGTH

_MODEL_PATH = Path(__file__).with_name("data") / "silero_vad_16k_sequence.onnx"  # of silero-vad 6.3
_STEP_SAMPLES, _CONTEXT_SAMPLES = 512, 64
_PEAK_RMS = 0.15
_RELEASE_NEPERS_PER_STEP = 0.01  # about 3 dB per second


class VoiceActivityDetector:
    """The speech probability of each 20 ms frame of a stream, independent of gain, DC offset and chunk sizes."""

    def __init__(self) -> None:
        self._samples = np.zeros(0, np.float32)
        self._state = [np.zeros((1, 1, 128), np.float32)] * 2
        self._log_level = float(np.log(SILENCE_RMS))
        self._step_count = self._frame_count = 0

    def feed(self, samples: Samples) -> Samples:
        """Append 16 kHz `samples`, and return the new frames' probabilities [frames]. They lag by up to 32 ms."""
        context = self._samples if len(self._samples) else samples[:1].repeat(_CONTEXT_SAMPLES)
        self._samples = np.concatenate([context, samples])
        if len(self._samples) < _CONTEXT_SAMPLES + _STEP_SAMPLES:
            return np.zeros(0, np.float32)
        windows = sliding_window_view(self._samples, _CONTEXT_SAMPLES + _STEP_SAMPLES)[::_STEP_SAMPLES]
        self._samples = self._samples[len(windows) * _STEP_SAMPLES :]
        inputs = {"input": self._normalize_gain(windows), "h": self._state[0], "c": self._state[1]}
        probabilities, *self._state = _load_session().run(["speech_probs", "hn", "cn"], inputs)
        frames = np.arange(self._frame_count, (self._step_count + len(windows)) * _STEP_SAMPLES // HOP_LENGTH)
        steps = ((frames + 1) * HOP_LENGTH - 1) // _STEP_SAMPLES - self._step_count  # the step in which each frame ends
        self._step_count, self._frame_count = self._step_count + len(windows), self._frame_count + len(frames)
        return probabilities.ravel()[steps]

    def _normalize_gain(self, windows: Samples) -> Samples:
        """Automatic gain control of `windows` [steps, samples], with instant attack and slow release."""
        windows = windows - windows.mean(1, keepdims=True)
        decay = _RELEASE_NEPERS_PER_STEP * np.arange(1, len(windows) + 1)
        peaks = np.maximum.accumulate(np.log(windows.std(1).clip(SILENCE_RMS)) + decay).clip(self._log_level)
        levels = peaks - decay
        self._log_level = levels[-1]
        return (windows * (_PEAK_RMS / np.exp(levels))[:, None]).astype(np.float32)


@cache
def _load_session() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(_MODEL_PATH, options, ["CPUExecutionProvider"])
