"""The integer arithmetic of quantised networks, shared by the evaluator and the simulator. All of it is exact."""

from npu_core.arithmetic.convolution import Convolution
from npu_core.arithmetic.scaling import Requantiser, Rounding, narrow_multiplier, quantise_multiplier, rescale
from npu_core.arithmetic.tables import look_up, look_up_pairs
from npu_core.arithmetic.window import Stencil, max_pool, sum_pool

__all__ = [
    "Convolution",
    "Requantiser",
    "Rounding",
    "Stencil",
    "look_up",
    "look_up_pairs",
    "max_pool",
    "narrow_multiplier",
    "quantise_multiplier",
    "rescale",
    "sum_pool",
]
