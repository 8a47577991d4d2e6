"""The geometry of the window that a convolution or a pooling slides over an image."""

from dataclasses import dataclass

from npu_core.graph.model import Operator
from npu_core.graph.operators import WEIGHTED, operands_of
from npu_core.graph.options import PADDINGS
from npu_core.support.integers import ceil_div

Pair = tuple[int, int]


def same_padding(size: int, reach: int, stride: int) -> Pair:
    """The padding that SAME puts before and after an axis, for a window that spans `reach` elements."""
    total = max((ceil_div(size, stride) - 1) * stride + reach - size, 0)
    return total // 2, total - total // 2


@dataclass(frozen=True)
class Window:
    """A window over an image of the size `source`. Pairs are (rows, columns)."""

    source: Pair
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    same: bool = False
    """SAME padding; otherwise VALID."""

    @property
    def reach(self) -> Pair:
        """The rows and columns that one window spans."""
        rows, columns = ((taps - 1) * step + 1 for taps, step in zip(self.kernel, self.dilation, strict=True))
        return rows, columns

    @property
    def padding(self) -> tuple[Pair, Pair]:
        """(top, bottom) and (left, right)."""
        if not self.same:
            return (0, 0), (0, 0)
        rows, columns = map(same_padding, self.source, self.reach, self.stride)
        return rows, columns

    @property
    def before(self) -> Pair:
        """The padding at the top and at the left."""
        (top, _), (left, _) = self.padding
        return top, left

    @property
    def result(self) -> Pair:
        """The number of positions that the window takes."""
        axes = zip(self.source, self.padding, self.reach, self.stride, strict=True)
        rows, columns = ((size + sum(padding) - reach) // stride + 1 for size, padding, reach, stride in axes)
        return rows, columns


def window_of(operator: Operator) -> Window:
    """The window of a convolution, pooling or transposed convolution. The last one's slides over its output."""
    options, image = operator.options, operator.inputs[0]
    if operator.kind in WEIGHTED:
        operands = operands_of(operator)
        image = operands.output if operands.slots.transposed else operands.source
        kernel = operands.weights.shape[1], operands.weights.shape[2]
    else:
        kernel = options.filterHeight, options.filterWidth
    rows, columns, _ = (1, 1, 1, *image.shape)[-3:]
    dilation = getattr(options, "dilationHFactor", 1), getattr(options, "dilationWFactor", 1)
    return Window(
        (rows, columns), kernel, (options.strideH, options.strideW), dilation, options.padding == PADDINGS["SAME"]
    )
