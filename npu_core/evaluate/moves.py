"""Operators that only move data, as numpy's views and copies."""

from __future__ import annotations

import numpy as np

from npu_core.evaluate.delegated import Function
from npu_core.graph import Array, Graph, Model, Operator, Tensor, write_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.errors import InputError


def _keeps_bytes(operator: Operator, *sources: Tensor) -> bool:
    output = operator.output
    return all((tensor.dtype, tensor.quantisation) == (output.dtype, output.quantisation) for tensor in sources)


def concatenation(operator: Operator) -> Function | None:
    parts, output, options = operator.inputs, operator.output, operator.options
    if options is None or options.fusedActivationFunction or operator.activations != parts:
        return None
    if not output.shape or not _keeps_bytes(operator, *parts):
        return None
    axis = options.axis % len(output.shape)
    others = {(len(t.shape), t.shape[:axis], t.shape[axis + 1 :]) for t in (*parts, output)}
    if len(others) > 1 or sum(part.shape[axis] for part in parts) != output.shape[axis]:
        return None
    return lambda *values: np.concatenate(values, axis + 1)


def transposition(operator: Operator) -> Function | None:
    x, output = operator.inputs[0], operator.output
    if operator.activations != [x] or not x.shape or not _keeps_bytes(operator, x):
        return None
    order = (operator.inputs[1].values.ravel() % len(x.shape)).tolist()
    if sorted(order) != list(range(len(x.shape))) or tuple(x.shape[axis] for axis in order) != output.shape:
        return None
    return lambda values: np.ascontiguousarray(values.transpose(0, *(axis + 1 for axis in order)))


def selection(operator: Operator) -> Function | None:
    """A slice, resize or other operator that picks positions along each axis on its own.

    The reference kernel shows which, when it is given each element's index in place of its value.
    """
    x, output = operator.inputs[0], operator.output
    if operator.activations != [x] or not (x.shape and output.size and x.size < 2**24 and _keeps_bytes(operator, x)):
        return None
    numbered, picked = (Tensor("", tensor.shape, np.dtype(np.float32)) for tensor in (x, output))
    model = Model([Graph([numbered], [picked], [operator.like([numbered, *operator.inputs[1:]], [picked])])])
    try:
        ((found,),) = ReferenceRunner(write_model(model)).run([np.arange(x.size, dtype=np.float32)[None]])
    except InputError:
        return None
    if found.shape != output.shape or len(output.shape) != len(x.shape):
        return None
    sources = found.astype(np.intp)
    firsts = [sources[(0,) * axis + (slice(None),) + (0,) * (sources.ndim - axis - 1)] for axis in range(sources.ndim)]
    positions = [np.unravel_index(first, x.shape)[axis] for axis, first in enumerate(firsts)]
    if not np.array_equal(np.ravel_multi_index(np.ix_(*positions), x.shape), sources):
        return None
    ranges = [_as_slice(each) for each in positions]

    def run(values: Array) -> Array:
        values = values[(slice(None), *(each or slice(None) for each in ranges))]
        for axis, each in enumerate(ranges):
            values = values if each else values.take(positions[axis], axis + 1)
        return values

    return run


def _as_slice(positions: Array) -> slice | None:
    steps = set(np.diff(positions).tolist()) or {1}
    return slice(positions[0], positions[-1] + 1, min(steps)) if len(steps) == 1 and min(steps) > 0 else None
