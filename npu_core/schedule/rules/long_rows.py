"""Copies and arithmetic on a short last axis, done in long rows.

The NPU moves one pixel's channels in a burst and works on 8 of them at a time. Detection heads have 2 to 4, and a
constant in flash then takes a whole burst for each. Where position does not matter, any shape will do.

    x [784, 3, 2] ─ MUL (c) ─ y          x ─ RESHAPE [42, 112] ─ MUL (c, spelt out) ─ RESHAPE ─ y
    a, b [n, 4] ─ CONCATENATION ─ y      a, b ─ RESHAPE [n/8, 32] ─ CONCATENATION ─ RESHAPE ─ y
"""

import math

import numpy as np

from npu_core.graph import Operator
from npu_core.schedule.layout import BINARY, BRICK_DEPTH
from npu_core.schedule.rules.emit import Emitter, divisors, is_quantised
from npu_core.schedule.rules.rule import Edit, LocalRule, Scene, require
from npu_core.schedule.rules.staged_constant import FLASH_BURST_BYTES

_LARGEST_GROWTH_BYTES = 4096


def _rewrite(scene: Scene, operator: Operator) -> Edit:
    y = operator.output
    require(all(map(is_quantised, (*operator.inputs, y))) and y.size > BRICK_DEPTH, "it is tiny or not quantised")
    return _concatenation(operator) if operator.kind == "CONCATENATION" else _arithmetic(operator)


def _arithmetic(operator: Operator) -> Edit:
    y, constants = operator.output, [tensor for tensor in operator.inputs if tensor.is_constant]
    require(len(constants) == 1 and constants[0].size > 1, "it reads nothing from flash")
    require(operator.activations[0].size == y.size, "its feature map is broadcast")
    require(y.nbytes - constants[0].nbytes <= _LARGEST_GROWTH_BYTES, "its constant would grow too much")
    depth = divisors(y.size, FLASH_BURST_BYTES)[-1]
    require(depth >= 2 * y.shape[-1], "its rows cannot be made much longer")
    width = divisors(y.size // depth, 64)[-1]
    out, shape = Emitter(operator), (1, y.size // depth // width, width, depth)
    inputs = [
        out.constant(np.broadcast_to(t.values, y.shape).reshape(shape), t.dtype, t.q)
        if t.is_constant
        else out.reshape(t, shape)
        for t in operator.inputs
    ]
    return out.edit(out.repeat(operator, inputs, shape), f"rows of {y.shape[-1]} to {depth}")


def _concatenation(operator: Operator) -> Edit:
    y = operator.output
    require(math.prod(y.shape[: operator.options.axis % len(y.shape)]) == 1, "it interleaves its parts")
    require(y.shape[-1] < BRICK_DEPTH and len(operator.activations) == len(operator.inputs), "its rows are long")
    common = math.gcd(*(part.size for part in operator.inputs))
    depth = max(divisors(common, FLASH_BURST_BYTES), key=lambda size: (min(size, 2 * BRICK_DEPTH), -(-size % 8)))
    require(depth >= 2 * y.shape[-1], "its parts have no longer row in common")
    out = Emitter(operator)
    parts = [out.reshape(part, (1, 1, part.size // depth, depth)) for part in operator.inputs]
    result = out.repeat(operator, parts, (1, 1, y.size // depth, depth), axis=2)
    return out.edit(result, f"rows of {y.shape[-1]} to {depth}")


RULE = LocalRule("long_rows", "Short rows are moved in long bursts", {*BINARY, "CONCATENATION"}, _rewrite)
