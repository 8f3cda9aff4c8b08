"""Settings that dependencies read from environment variables, most of them once, at import."""

import os
import sys

MAX_HUB_TIMEOUT_SECONDS = 3600  # poll() overflows above 2**31 milliseconds
_HUB_TIMEOUT_VARIABLES = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
_DEFAULT_HUB_TIMEOUT_SECONDS = 10
_ONEDNN_CACHE_CAPACITY = 16  # primitives; the default is 1024


def disable_telemetry() -> None:
    """Disable the telemetry of ONNX Runtime and huggingface_hub, here and in child processes."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()  # its import has already created the device id
    if constants := sys.modules.get("huggingface_hub.constants"):
        vars(constants)["HF_HUB_DISABLE_TELEMETRY"] = True


def clamp_hub_timeouts() -> None:
    """Replace timeouts that huggingface_hub cannot parse or that a socket rejects."""
    for name in _HUB_TIMEOUT_VARIABLES:
        if name in os.environ:
            os.environ[name] = str(_parse_timeout(os.environ[name]))
        if constants := sys.modules.get("huggingface_hub.constants"):
            setattr(constants, name, _parse_timeout(str(getattr(constants, name))))


def limit_onednn_cache() -> None:
    """Bound torch's CPU primitive caches, which otherwise grow with every new input length.

    torch reads both variables at its first oneDNN operation. Training keeps the defaults, since
    fixed-size crops reuse their primitives.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(_ONEDNN_CACHE_CAPACITY))


def _parse_timeout(text: str) -> int:
    try:
        seconds = float(text)
    except ValueError:
        return _DEFAULT_HUB_TIMEOUT_SECONDS
    return int(min(seconds, MAX_HUB_TIMEOUT_SECONDS)) if seconds >= 1 else _DEFAULT_HUB_TIMEOUT_SECONDS
