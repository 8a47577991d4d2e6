"""From an OHWI volume of weights to the NPU's streams, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu_core.support.errors import InputError
from npu_core.weights.codec.decoder import decode_stream
from npu_core.weights.codec.encoder import encode_stream
from npu_core.weights.codec.fast import decode_fast_stream, encode_fast_stream
from npu_core.weights.codec.layout import Shape, WeightLayout, usual_layout
from npu_core.weights.codec.order import check_shape, reorder, restore
from npu_core.weights.codec.syntax import checked_weights


def decode_weights(streams: Sequence[bytes], shape: Shape, layout: WeightLayout) -> NDArray[np.int16]:
    """The OHWI weights, less their zero point, from each decoder's stream. An idle core's may be empty."""
    decode = decode_fast_stream if layout.fast else decode_stream
    return restore([decode(stream) for stream in streams if len(stream)], shape, layout)


def encode_weights(weights: NDArray[Any], layout: WeightLayout) -> tuple[bytes, ...]:
    """A stream for each decoder that has any weights. They are OHWI integers from which the zero point was taken."""
    values = checked_weights(np.asarray(weights))
    ordered = reorder(values, layout)
    if layout.sparse and not is_sparse(values):
        raise InputError("Sparse weights are within ±127, with at least two zeros in every four input channels.")
    if layout.fast:
        return (encode_fast_stream(ordered[0], allow_table=not layout.sparse),)
    return tuple(map(encode_stream, ordered))


def is_sparse(weights: NDArray[Any]) -> bool:
    """Whether OHWI weights have the 2:4 pattern that lets the Ethos-U85 skip half of its multiplications."""
    used = np.add.reduceat(weights != 0, np.arange(0, weights.shape[-1], 4), axis=-1, dtype=np.int8)
    return bool(used.max() <= 2 and weights.min() >= -127 and weights.max() <= 127)


def encoded_bytes(weights: NDArray[Any], npu: str, *, depthwise: bool = False, ifm_bits: int = 8) -> int:
    """The size of a layer's standard weight streams in the layout that a compiler is likely to choose, less scales."""
    check_shape(weights.shape)
    sparse = "u85" in npu and not depthwise and is_sparse(weights)
    layout = usual_layout(npu, weights.shape, depthwise=depthwise, ifm_bits=ifm_bits, sparse=sparse)
    return sum(map(len, encode_weights(weights, layout)))
