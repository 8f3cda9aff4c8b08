"""Resemblyzer's pretrained speaker encoder (optional): a distillation teacher and a similarity scorer."""

import importlib.util
import os
import warnings
from typing import Any
from unittest.mock import patch

from joint.errors import JointError

INSTALL_RESEMBLYZER = "pip install --no-deps resemblyzer webrtcvad-wheels"


def has_resemblyzer() -> bool:
    """Return whether Resemblyzer and its VAD dependency are installed."""
    return all(importlib.util.find_spec(name) for name in ("resemblyzer", "webrtcvad"))


def load_resemblyzer() -> tuple[Any, Any]:
    """Return Resemblyzer's `preprocess_wav` function and its `VoiceEncoder`, on the CPU."""
    if not has_resemblyzer():
        raise JointError(f"this needs Resemblyzer: {INSTALL_RESEMBLYZER}")
    # It imports deprecated parts of SciPy. Its packaged weights are in torch's legacy format, which only the
    # full unpickler reads. They ship with its code, so they need no additional trust.
    with warnings.catch_warnings(action="ignore"), patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"):
        resemblyzer = importlib.import_module("resemblyzer")
        return resemblyzer.preprocess_wav, resemblyzer.VoiceEncoder("cpu", verbose=False)
