"""The table of ATen's operators, by name without overload. An in-place operator is listed without its underscore."""

from npu_core.importers.pt2 import arithmetic, layers, tensors
from npu_core.importers.source import Dialect

_DYNAMIC = "dynamic quantisation computes in float; give the float model, or quantise it statically"
_BRANCH = "an Ethos-U has no branches or loops; export the model without them"

DIALECT = Dialect(
    operators={
        **tensors.MOVES,
        **tensors.SHAPES,
        **tensors.CONVERSIONS,
        **tensors.OTHERS,
        **tensors.CONSTANT_ONLY,
        **arithmetic.OPERATORS,
        **arithmetic.ON_INTEGERS,
        **layers.OPERATORS,
    },
    constant_only=frozenset(tensors.CONSTANT_ONLY),
    shape_only=frozenset(tensors.SHAPES),
    moves=frozenset(tensors.MOVES),
    takes_integers=frozenset({*tensors.CONVERSIONS, *arithmetic.ON_INTEGERS}),
    advice={
        **dict.fromkeys(("higher_order.cond", "higher_order.scan", "higher_order.while_loop"), _BRANCH),
        "fused_moving_avg_obs_fake_quant": "the model is still being trained; export what convert_pt2e gives",
        "quantized_decomposed.choose_qparams": _DYNAMIC,
        "torchvision.nms": "export the detector without its suppression, which belongs in your application",
    },
)
