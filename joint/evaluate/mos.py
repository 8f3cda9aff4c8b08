"""Predictors of the mean opinion score (MOS, 1 to 5) of a 16 kHz waveform [samples]: NISQA-TTS and Distill-MOS."""

import importlib.util
import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import Protocol

import librosa
import numpy as np
import torch
from torch import Tensor, nn

from joint.audio.level import Samples
from joint.config import SAMPLE_RATE
from joint.errors import JointError

_SEGMENT_FRAMES, _HOP_LENGTH, _WINDOW_LENGTH = 15, SAMPLE_RATE // 100, SAMPLE_RATE // 50
_SEGMENTS_PER_BATCH = 512
# The output channels of each convolution, and the padding of the 2x2 max pooling that follows it, if any.
_CONVOLUTIONS = ((16, (0, 1)), (32, (0, 0)), (64, None), (64, (0, 0)), (64, None), (64, None))


class MosPredictor(Protocol):
    name: str

    def predict_mos(self, samples: Samples) -> float: ...


class NisqaTts(nn.Module):
    """NISQA-TTS's naturalness (Mittag and Möller, 2020): a CNN over 150 ms mel segments, then a BiLSTM.

    `path` is the authors' `nisqa_tts.tar`, which is licensed for non-commercial use and is not included.
    """

    name = "NISQA"

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.layers, input_channels = nn.ModuleDict(), 1  # named as in the checkpoint
        for index, (channels, padding) in enumerate(_CONVOLUTIONS, 1):
            self.layers[f"conv{index}"] = nn.Conv2d(input_channels, channels, 3, padding=1)
            self.layers[f"bn{index}"], self.layers[f"relu{index}"] = nn.BatchNorm2d(channels), nn.ReLU()
            if padding:
                self.layers[f"pool{index}"] = nn.MaxPool2d(2, padding=padding)
            input_channels = channels
        self.layers.update({"flatten": nn.Flatten(), "fc_out": nn.Linear(768, 20)})
        self.lstm, self.linear = nn.LSTM(20, 128, bidirectional=True), nn.Linear(256, 1)
        try:
            weights = torch.load(path, "cpu", weights_only=True)["model_state_dict"]
            self.load_state_dict({_rename_key(key): tensor for key, tensor in weights.items()})
        except OSError as error:
            raise JointError(f"{path}: {error.strerror}") from None
        except Exception:  # torch raises many types for a foreign file
            raise JointError(f"{path}: not NISQA-TTS's weights: expected nisqa_tts.tar") from None
        self.eval()

    @torch.inference_mode()
    def predict_mos(self, samples: Samples) -> float:
        """Return the naturalness of `samples`, which are zero-padded if shorter than one FFT."""
        segments = _compute_log_mel(samples).unfold(1, _SEGMENT_FRAMES, 1).transpose(0, 1)[:, None]
        cnn = nn.Sequential(*self.layers.values())
        _, (final_states, _) = self.lstm(torch.cat([cnn(batch) for batch in segments.split(_SEGMENTS_PER_BATCH)]))
        return float(self.linear(final_states.flatten()))


class DistillMos:
    """Distill-MOS, with the weights in the `distillmos` package."""

    name = "Distill-MOS"

    def __init__(self) -> None:
        from distillmos import ConvTransformerSQAModel

        with redirect_stdout(io.StringIO()):  # it prints the path of its weights
            self._model = ConvTransformerSQAModel().eval()

    @torch.inference_mode()
    def predict_mos(self, samples: Samples) -> float:
        """Return the quality of `samples`."""
        return float(self._model(torch.tensor(samples)[None]))


def load_mos_predictor(nisqa_path: Path | None) -> MosPredictor | None:
    """Return NISQA-TTS with the weights at `nisqa_path`, else Distill-MOS, or None if that is not installed."""
    if nisqa_path:
        return NisqaTts(nisqa_path)
    return DistillMos() if importlib.util.find_spec("distillmos") else None


def _rename_key(key: str) -> str:
    """The checkpoint's keys are `cnn.model.*`, `time_dependency.model.lstm.*` and `pool.model.linear.*`."""
    section, _, name = key.partition(".model.")
    return f"layers.{name}" if section == "cnn" else name


def _compute_log_mel(samples: Samples) -> Tensor:
    """The magnitude mel [48, frames] in dB, with the settings that the checkpoint was trained with."""
    fft_length = 4096
    mel = librosa.feature.melspectrogram(
        y=np.pad(samples, (0, max(fft_length - len(samples), 0))),
        sr=SAMPLE_RATE,
        n_fft=fft_length,
        hop_length=_HOP_LENGTH,
        win_length=_WINDOW_LENGTH,
        pad_mode="reflect",
        power=1.0,
        n_mels=48,
        fmax=8000,
    )
    return torch.from_numpy(librosa.amplitude_to_db(mel, amin=1e-4)).float()
