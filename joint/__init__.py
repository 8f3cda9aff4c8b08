"""One model that transcribes, speaks, recognises speakers and converts voices."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from joint import environment
from joint.errors import JointError

if TYPE_CHECKING:
    from joint.api import load
    from joint.audio.waveform import Audio
    from joint.decoding.language_model import LanguageModel
    from joint.models.head import ForwardOutput, Head
    from joint.registry import register_encoder, register_head, register_loss, register_strategy
    from joint.storage.model_directory import ModelInfo
    from joint.tasks.model import Model
    from joint.tasks.synthesis.speech import Speech
    from joint.train.multitask.strategies import GradientAggregator, MultitaskStrategy

__version__ = "0.11.0"
__all__ = [
    "Audio",
    "ForwardOutput",
    "GradientAggregator",
    "Head",
    "JointError",
    "LanguageModel",
    "Model",
    "ModelInfo",
    "MultitaskStrategy",
    "Speech",
    "load",
    "register_encoder",
    "register_head",
    "register_loss",
    "register_strategy",
]

# Every entry point imports this package before ONNX Runtime or huggingface_hub.
environment.disable_telemetry()
environment.clamp_hub_timeouts()

# Imported on first use, so that the command line starts without any numeric library.
_LAZY_EXPORTS = {
    "joint.api": ("load",),
    "joint.tasks.model": ("Model",),
    "joint.tasks.synthesis.speech": ("Speech",),
    "joint.audio.waveform": ("Audio",),
    "joint.decoding.language_model": ("LanguageModel",),
    "joint.models.head": ("ForwardOutput", "Head"),
    "joint.registry": ("register_encoder", "register_head", "register_loss", "register_strategy"),
    "joint.storage.model_directory": ("ModelInfo",),
    "joint.train.multitask.strategies": ("GradientAggregator", "MultitaskStrategy"),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY_EXPORTS.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'joint' has no attribute {name!r}")
