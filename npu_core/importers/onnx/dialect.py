"""The table of ONNX's operators."""

from npu_core.importers.onnx import arithmetic, layers, quantised, recurrent, tensors
from npu_core.importers.source import Dialect

WANTS_OPSET = frozenset({"LogSoftmax", "Resize", "Softmax", "Upsample"})
"""Their meaning has changed, so they get the keyword `opset`."""
WANTS_OUTPUT_COUNT = frozenset({"Split"})

_DYNAMIC = "dynamic quantisation computes in float; give the float model, or quantise it statically"
_DECODING = "choosing among results belongs in your application; export the model without it"
_LOOP = "an Ethos-U has no loops; export with fixed shapes, so that the loop is unrolled"

DIALECT = Dialect(
    operators={
        **tensors.MOVES,
        **tensors.SHAPES,
        **tensors.OTHERS,
        **tensors.CONSTANT_ONLY,
        **arithmetic.OPERATORS,
        **layers.OPERATORS,
        **recurrent.OPERATORS,
        **quantised.OPERATORS,
    },
    constant_only=frozenset(tensors.CONSTANT_ONLY),
    shape_only=frozenset(tensors.SHAPES),
    moves=frozenset({*tensors.MOVES, "GlobalMaxPool", "MaxPool", "Resize", "Upsample"}),
    takes_integers=frozenset({*quantised.OPERATORS, "Pad"}),
    advice={
        **dict.fromkeys(("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"), _DYNAMIC),
        **dict.fromkeys(("Loop", "Scan"), _LOOP),
        **dict.fromkeys(("NonMaxSuppression", "TopK"), _DECODING),
    },
)
