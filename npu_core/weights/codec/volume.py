"""From an OHWI volume of weights to the NPU's streams, and back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from npu_core.weights.codec.decoder import decode_stream
from npu_core.weights.codec.fast import decode_fast_stream
from npu_core.weights.codec.layout import Shape, WeightLayout
from npu_core.weights.codec.order import restore


def decode_weights(streams: Sequence[bytes], shape: Shape, layout: WeightLayout) -> NDArray[np.int16]:
    """The OHWI weights, less their zero point, from each decoder's stream. An idle core's may be empty."""
    decode = decode_fast_stream if layout.fast else decode_stream
    return restore([decode(stream) for stream in streams if len(stream)], shape, layout)
