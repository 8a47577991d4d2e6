"""Operators whose arithmetic is left to the reference kernels: run there, or tabulated there once."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from npu_core.arithmetic import look_up, look_up_pairs
from npu_core.graph import Array, Graph, Model, Operator, Tensor, write_model
from npu_core.graph.operators import UNARY
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.errors import InputError

Function = Callable[..., Array]
"""Takes the values of an operator's `activations` and gives its one output, all with a leading sample axis."""
_MAY_TRAP = frozenset({"DIV", "FLOOR_DIV", "FLOOR_MOD", "POW"})
"""A table would hold a division by zero, which some of their kernels do not survive."""


def _alone(operator: Operator, inputs: Sequence[Tensor]) -> bytes:
    return write_model(Model([Graph(list(inputs), list(operator.outputs), [operator])]))


def on_reference_kernels(operator: Operator) -> Callable[[int, Sequence[Array]], list[Array]]:
    """A function of the sample count and the operator's activations that gives all its outputs."""
    inputs = list(dict.fromkeys(operator.activations))
    places = [operator.activations.index(tensor) for tensor in inputs]
    # The runner counts samples by its inputs, so an operator on constants alone gets one that it ignores.
    model = _alone(operator, inputs or [Tensor("unused", (1,), np.dtype(np.int8))])

    local = threading.local()

    def run(samples: int, values: Sequence[Array]) -> list[Array]:
        if not hasattr(local, "runner"):
            local.runner = ReferenceRunner(model, stateless=True)
        runner: ReferenceRunner = local.runner
        return runner.run([values[place] for place in places] or [np.zeros((samples, 1), np.int8)])

    return run


@lru_cache(maxsize=256)
def _tabulate(model: bytes, operands: tuple[tuple[str, tuple[int, ...]], ...]) -> Array:
    """The output for every value, or pair of values, of the operands (type, shape)."""
    width = np.dtype(operands[0][0]).itemsize
    raw = np.ix_(*[np.arange(256**width, dtype=f"u{width}")] * len(operands))
    values = [
        np.broadcast_to(axis.view(dtype), shape).copy()[None]
        for axis, (dtype, shape) in zip(raw, operands, strict=True)
    ]
    table: Array = ReferenceRunner(model).run(values)[0][0]
    return table


def tabulated(operator: Operator) -> Function | None:
    """An elementwise operator on 8-bit values, or on one 16-bit value, as a table."""
    operands, output = operator.inputs, operator.output
    if operator.kind in _MAY_TRAP or len(operands) != (1 if operator.kind in UNARY else 2):
        return None
    is_wide = operator.kind in UNARY and operands[0].dtype == np.int16
    if not (is_wide or all(t.dtype in (np.int8, np.uint8) for t in operands)) or any(
        t.quantisation and t.q.per_channel for t in (*operands, output)
    ):
        return None
    try:
        if np.broadcast_shapes(*(tensor.shape for tensor in operands)) != output.shape:
            return None
    except ValueError:
        return None
    full = (2**16,) if is_wide else (256,) * len(operands)
    # Broadcasting has kernels of its own, so the table comes from the kind that the operator would use.
    shapes = [full, (1, 256)] if operands[0].shape != operands[-1].shape else [full] * len(operands)

    def probe(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        return Tensor("", shape, tensor.dtype, tensor.quantisation)

    probes = [probe(tensor, shape) for tensor, shape in zip(operands, shapes, strict=True)]
    model = _alone(replace(operator, inputs=probes, outputs=[probe(output, full)]), probes)
    try:
        table = _tabulate(model, tuple((tensor.dtype.str, tensor.shape) for tensor in probes))
    except InputError:
        return None
    if len(operands) == 1:
        return lambda x: look_up(table, x)

    def run(*activations: Array) -> Array:
        given = iter(activations)
        a, b = (
            (t.values if t.is_constant else next(given)).reshape(
                -1, *(1,) * (len(output.shape) - len(t.shape)), *t.shape
            )
            for t in operands
        )
        return look_up_pairs(table, a, b)

    return run
