"""Griffin-Lim mel inversion, for models without a trained vocoder."""

import numpy as np

from joint.audio.level import Samples
from joint.config import MelConfig

_ITERATION_COUNT = 32


def griffin_lim(mel: Samples, config: MelConfig) -> Samples:
    """Invert the log-mel `mel` [frames, bins], computed with `config`, to a waveform [frames * hop]."""
    import librosa

    filters = librosa.filters.mel(
        sr=config.rate, n_fft=config.window, n_mels=config.bins, fmin=config.fmin, fmax=config.fmax
    )
    margin = 2  # frames, so that even one frame is longer than the window
    magnitude = np.maximum(np.linalg.pinv(filters) @ np.exp(np.pad(mel, ((margin, margin + 1), (0, 0)), "edge")).T, 0)
    waveform = librosa.griffinlim(magnitude, n_iter=_ITERATION_COUNT, hop_length=config.hop, n_fft=config.window, rng=0)
    start = margin * config.hop - config.hop // 2  # librosa centers frame t on sample t * hop
    return waveform[start : start + len(mel) * config.hop].astype(np.float32)
