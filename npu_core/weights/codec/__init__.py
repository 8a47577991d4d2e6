"""The Ethos-U weight codec. Only encoding a standard stream imports numba."""

from npu_core.weights.codec.decoder import decode_stream
from npu_core.weights.codec.encoder import encode_stream
from npu_core.weights.codec.fast import decode_fast_stream, encode_fast_stream
from npu_core.weights.codec.layout import Traversal, WeightLayout, usual_layout
from npu_core.weights.codec.order import reorder, restore, stream_orders
from npu_core.weights.codec.scales import ScaleFormat, Scales, pack_scales, unpack_scales
from npu_core.weights.codec.syntax import StreamError
from npu_core.weights.codec.volume import decode_weights, encode_weights, encoded_bytes, is_sparse

__all__ = [
    "ScaleFormat",
    "Scales",
    "StreamError",
    "Traversal",
    "WeightLayout",
    "decode_fast_stream",
    "decode_stream",
    "decode_weights",
    "encode_fast_stream",
    "encode_stream",
    "encode_weights",
    "encoded_bytes",
    "is_sparse",
    "pack_scales",
    "reorder",
    "restore",
    "stream_orders",
    "unpack_scales",
    "usual_layout",
]
