"""An average over a padded image, as a depthwise layer that pads for itself.

    x ─ PAD ─ AVERAGE_POOL_2D ─ y          x ─ PAD ─ DEPTHWISE (equal weights) ─ y

PyTorch's pooling counts its padding, so exports have the PAD. Vela folds one into a convolution for nothing, but
before a pooling it copies the image and fetches the border from flash. The mean of an odd number of values is never
half way between two integers, so any precise enough multiplier rounds it as the reference does.
"""

from dataclasses import replace

import numpy as np

from npu_core.graph import Operator, Quantisation
from npu_core.graph.options import PADDINGS
from npu_core.schedule.rewriter.convolution import LARGEST_STRIDE, Convolution
from npu_core.schedule.rewriter.emit import Replacement, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require

_WEIGHT = 64
"""Large, so that the first of a convolution's two roundings is far too fine to reach a half."""
_MOST_TAPS = 81


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, y, options = operator.inputs[0], operator.output, operator.options
    require_images(x, y)
    require(context.source(x, "PAD") and options.padding == PADDINGS["VALID"], "no PAD comes before it")
    require(x.dtype.itemsize == 1 and x.q == y.q, "it is not a plain 8-bit average")
    kernel, strides = (options.filterHeight, options.filterWidth), (options.strideH, options.strideW)
    taps = kernel[0] * kernel[1]
    require(taps % 2 and taps <= _MOST_TAPS and max(strides) <= LARGEST_STRIDE, "its window is even or large")
    layer = Convolution.unscaled(np.full((x.shape[3], *kernel, 1), _WEIGHT), x)
    scale = Quantisation.of(1 / (_WEIGHT * taps), layer.quantisation.zero_point)
    layer = replace(
        layer, quantisation=scale, depthwise=True, strides=strides, activation=options.fusedActivationFunction
    )
    out = Replacement(operator)
    return out.edit(layer.emit(out, x, y.q), f"{kernel[0]}×{kernel[1]} window")


RULE = LocalRule(
    "padded_average", "An average pooling pads its input without copying it", {"AVERAGE_POOL_2D"}, _rewrite
)
