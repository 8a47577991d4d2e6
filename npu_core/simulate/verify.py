"""Runs a compiled model and compares it with the reference kernels' answer for the model that it came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from npu_core.graph import Array, Graph
from npu_core.graph.reference import ReferenceRunner
from npu_core.simulate.errors import Fault, Unsupported
from npu_core.simulate.probes import probes
from npu_core.simulate.simulator import Simulator
from npu_core.support.errors import InputError


@dataclass(frozen=True)
class Difference:
    """How far two values of one tensor lie apart, in quantisation steps unless it is a float."""

    tensor: str
    largest: float
    mean: float
    share: float
    """Of the values that differ at all, from 0 to 1."""

    @classmethod
    def between(cls, tensor: str, ours: Array, theirs: Array) -> Difference:
        if ours.dtype != theirs.dtype or ours.size != theirs.size:
            raise Fault(
                f"{tensor!r} is {ours.dtype}{list(ours.shape[1:])}, not {theirs.dtype}{list(theirs.shape[1:])}."
            )
        a, b = ours.ravel(), theirs.ravel()
        differs = (a != b) & ((a == a) | (b == b))  # Two NaNs agree.
        if not differs.any():
            return cls(tensor, 0.0, 0.0, 0.0)
        gaps = np.nan_to_num(np.abs(a[differs].astype(np.float64) - b[differs]), nan=float(np.finfo(np.float32).max))
        return cls(tensor, float(gaps.max()), float((gaps / a.size).sum()), float(differs.mean()))


@dataclass(frozen=True)
class Verification:
    """The result of one run of a compiled file on the simulator."""

    samples: int
    differences: tuple[Difference, ...] = ()
    """One for each output, or none if there was nothing to compare with."""
    touched_bytes: Mapping[str, int] = field(default_factory=dict)
    """One past the highest address used in `constants`, `arena` and `fast`."""
    cpu_operators: int = 0
    fault: str | None = None
    """What a run-time check found. The model would not run correctly on a board."""
    not_simulated: str | None = None
    outputs: tuple[Array, ...] = field(default=(), repr=False, compare=False)

    @property
    def ran(self) -> bool:
        return self.fault is None and self.not_simulated is None

    @property
    def identical(self) -> bool:
        return self.ran and bool(self.differences) and not any(difference.share for difference in self.differences)

    @property
    def largest_difference(self) -> float:
        return max((difference.largest for difference in self.differences), default=0.0)

    def is_further_than(self, other: Verification) -> bool:
        """Whether any output strays further from the reference, at its worst or on average."""
        pairs = zip(self.differences, other.differences, strict=True)
        return any(ours.largest > theirs.largest or ours.mean > theirs.mean for ours, theirs in pairs)


def same_values(ours: Sequence[Array], theirs: Sequence[Array]) -> bool:
    """Whether two lists of arrays hold the same bytes."""
    return [values.tobytes() for values in ours] == [values.tobytes() for values in theirs]


def verify(
    model: bytes | None,
    compiled: bytes,
    inputs: Sequence[Array] | None = None,
    *,
    expected: Sequence[Array] | None = None,
    limits: Mapping[str, int] | None = None,
    stand_ins: bool = False,
) -> Verification:
    """Simulate `compiled` on `inputs`, or on `probes`. Whatever is wrong with the file is a result, not an exception.

    The outputs are compared with `expected`, or else with `model` on the reference kernels. With neither, only the
    run-time checks are made. `limits` holds the bytes that were promised for `arena` and `fast`. With `stand_ins`,
    custom operators give noise, as `StandIn` describes.
    """
    samples = 0
    try:
        simulator = Simulator(compiled, stand_ins=stand_ins)
        inputs = probes(simulator.graph) if inputs is None else inputs
        samples = len(inputs[0]) if len(inputs) else 0
        outputs = simulator.run(inputs)
        _check_limits(simulator.touched_bytes, limits or {})
        if expected is None and model is not None:
            expected = _reference(model, inputs)
        differences = () if expected is None else _compare(simulator.graph, outputs, expected)
    except Unsupported as error:
        return Verification(samples, not_simulated=str(error))
    except InputError as error:
        return Verification(samples, fault=str(error))
    cpu_operators = len(simulator.cpu_operators)
    return Verification(samples, differences, simulator.touched_bytes, cpu_operators, outputs=tuple(outputs))


def _reference(model: bytes, inputs: Sequence[Array]) -> list[Array]:
    try:
        return ReferenceRunner(model).run(inputs)
    except InputError as error:
        raise Unsupported(str(error)) from error


def _compare(graph: Graph, outputs: Sequence[Array], expected: Sequence[Array]) -> tuple[Difference, ...]:
    if len(outputs) != len(expected):
        raise Fault(f"The compiled model has {len(outputs)} outputs, and the model that it came from {len(expected)}.")
    return tuple(map(Difference.between, (tensor.name for tensor in graph.outputs), outputs, expected))


def _check_limits(touched_bytes: Mapping[str, int], limits: Mapping[str, int]) -> None:
    for memory, limit in limits.items():
        if touched_bytes[memory] > limit:
            raise Fault(f"The model uses {touched_bytes[memory]:,} bytes of {memory} memory; {limit:,} were reported.")
