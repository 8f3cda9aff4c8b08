"""The encodings of a float32 weight in a quantized graph."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

type Encoding = Literal["float", "half", "int8", "scale"]  # an int8 matrix comes with the scales of its columns

# Without VNNI, two products of a uint8 and a weight are summed in int16, and 2 x 255 x 64 cannot saturate.
_MAX_INT8_WEIGHT = 64


def encode_weight(weight: NDArray[np.float32], encoding: Encoding) -> np.ndarray:
    """Return `weight` in `encoding`. For "int8" and "scale" it must be a matrix [inputs, outputs]."""
    if encoding in ("float", "half"):
        return weight.astype(np.float16) if encoding == "half" else weight
    scale = np.maximum(weight.max(0), -weight.min(0)) / _MAX_INT8_WEIGHT + 1e-12
    if encoding == "scale":
        return scale
    steps = weight / scale
    return np.rint(steps, out=steps).astype(np.int8)
