"""Copies and arithmetic on a short last axis, done in long rows.

The NPU moves one pixel's channels in a burst and works on 8 of them at a time. Detection heads have 2 to 4, and a
constant in flash then takes a whole burst for each. Where position does not matter, any shape will do.

    x [784, 3, 2] ─ MUL (c) ─ y          x ─ RESHAPE [42, 112] ─ MUL (c, spelt out) ─ RESHAPE ─ y
    a, b [n, 4] ─ CONCATENATION ─ y      a, b ─ RESHAPE [n/8, 2, 16] ─ CONCATENATION ─ RESHAPE ─ y
"""

import math

import numpy as np

from npu_core.graph import Operator, Tensor
from npu_core.graph.operators import NPU_BINARY, is_feature_map
from npu_core.hardware.rates import LANES
from npu_core.schedule.layout import BRICK_DEPTH
from npu_core.schedule.rewriter.emit import Replacement, divisors
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require
from npu_core.support.integers import ceil_div

_FLASH_BURST_BYTES = 128
_LARGEST_GROWTH_BYTES = 16384
_LONGEST_AXIS = 2**16
_WORTH_TRYING = 0.8


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    y = operator.output
    require(all(map(is_feature_map, (*operator.inputs, y))) and y.size > BRICK_DEPTH, "it is tiny or not quantised")
    return _concatenation(context, operator) if operator.kind == "CONCATENATION" else _arithmetic(operator)


def _arithmetic(operator: Operator) -> Edit:
    y, constants = operator.output, [tensor for tensor in operator.inputs if tensor.is_constant]
    require(len(constants) == 1 and constants[0].size > 1, "it reads nothing from flash")
    require(operator.activations[0].size == y.size, "its feature map is broadcast")
    require(y.nbytes - constants[0].nbytes <= _LARGEST_GROWTH_BYTES, "its constant would grow too much")
    depth = divisors(y.size, _FLASH_BURST_BYTES)[-1]
    require(depth >= 2 * y.shape[-1], "its rows cannot be made much longer")
    width = divisors(y.size // depth, 64)[-1]
    out, shape = Replacement(operator), (1, y.size // depth // width, width, depth)
    inputs = [
        out.constant(np.broadcast_to(t.values, y.shape).reshape(shape), t.dtype, t.q)
        if t.is_constant
        else out.reshape(t, shape)
        for t in operator.inputs
    ]
    return out.edit(out.repeat(operator, inputs, shape), f"rows of {y.shape[-1]} to {depth}")


def _concatenation(context: RewriteContext, operator: Operator) -> Edit:
    y = operator.output
    require(math.prod(y.shape[: operator.options.axis % len(y.shape)]) == 1, "it interleaves its parts")
    require(len(operator.activations) == len(operator.inputs), "a part is constant")
    rescalings = [context.source(part, "QUANTIZE") if context.sole_reader(part) else None for part in operator.inputs]
    rescalings = [op if op and is_feature_map(op.inputs[0]) else None for op in rescalings]
    parts = [
        _before_reshapes(context, op.inputs[0] if op else x) for op, x in zip(rescalings, operator.inputs, strict=True)
    ]

    def steps(plane: tuple[int, int]) -> int:
        """The microblocks that are copied in this plane. A part that is made in its shape needs no copy."""
        width, depth = plane
        copied = [p for p in parts if p.shape[-2:] != plane or p not in context.producers or not context.sole_reader(p)]
        return (
            sum(ceil_div(part.size, 2 * width * depth) for part in copied) * ceil_div(width, 2) * ceil_div(depth, LANES)
        )

    common = math.gcd(*(part.size for part in parts))
    planes = [
        (width, depth) for depth in divisors(common, _FLASH_BURST_BYTES) for width in divisors(common // depth, 64)
    ]
    planes = [plane for plane in planes if y.size // math.prod(plane) <= _LONGEST_AXIS]
    planes += [(common // depth, depth) for depth in divisors(common, _FLASH_BURST_BYTES)[-1:]]
    width, depth = best = min(planes, key=lambda plane: (steps(plane), abs(plane[1] - BRICK_DEPTH)))
    present = sum(
        math.prod(ceil_div(size, unit) for size, unit in zip((1, 1, *part.shape)[-3:], (2, 2, LANES), strict=True))
        for part, made in zip(operator.inputs, parts, strict=True)
        if made is not part or len(part.shape) < 4
    )
    require(steps(best) < _WORTH_TRYING * present, "no other shape copies much less")
    out = Replacement(operator)
    rows = [out.reshape(part, (1, part.size // (width * depth), width, depth)) for part in parts]
    rows = [out.repeat(op, [x], x.shape) if op else x for op, x in zip(rescalings, rows, strict=True)]
    result = out.repeat(operator, rows, (1, y.size // (width * depth), width, depth), axis=1)
    return out.edit(result, f"rows of {y.shape[-1]} to {width}×{depth}", list(filter(None, rescalings)))


def _before_reshapes(context: RewriteContext, tensor: Tensor) -> Tensor:
    while (reshape := context.source(tensor, "RESHAPE")) and context.sole_reader(tensor):
        if reshape.inputs[0].quantisation != tensor.q:
            break
        tensor = reshape.inputs[0]
    return tensor


RULE = LocalRule("long_rows", "Short rows are moved in long bursts", {*NPU_BINARY, "CONCATENATION"}, _rewrite)
