"""Compares an imported model with an independent implementation of its file's format, on seeded noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from npu_core.graph import Array, Model, write_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.importers.lowering.view import Grid
from npu_core.importers.source import Oracle, Runner, SourceInput
from npu_core.support.errors import InputError, ToolError

_TOLERANCE, _HALF_TOLERANCE = 2e-3, 5e-2
_SENSITIVITY_MARGIN = 8, 3
"""How many times the change that a slight change of the input causes is allowed, for float and quantised files."""
_TIED_SHARE = 0.02
_CONVERSION_SHARE = 0.1
"""Of an output's spread, what the roundings that integer kernels add to a file's own may cost."""


@dataclass(frozen=True)
class Port:
    """How an input or output of the imported model relates to the file's."""

    shape: tuple[int, ...]
    """As the file has it."""
    grid: Grid | None = None
    """What the file rounds it to."""
    stored_as: Grid | None = None
    """Set for an output that the file gives as the integers that stand for its real values."""
    is_nhwc: bool = False


class Comparison:
    """Deep networks amplify rounding, so the yardstick is how far the oracle moves when its input barely does."""

    def __init__(
        self,
        oracle: Oracle,
        sources: Sequence[SourceInput],
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        quantised: bool,
    ) -> None:
        self.oracle, self.inputs, self.outputs, self.quantised = oracle, inputs, outputs, quantised
        random = np.random.default_rng(0)
        for positive in (False, True):  # a logarithm or a root of the input needs the second
            self.sample = [_noise(source, port, random, positive) for source, port in zip(sources, inputs, strict=True)]
            self.expected = self._expected(self.sample)
            if all(np.isfinite(each).all() for each in self.expected):
                break
        self.nearby = self._expected(
            [self._nudged(x, port, random) for x, port in zip(self.sample, inputs, strict=True)]
        )

    def _expected(self, sample: Sequence[Array]) -> list[Array]:
        results = [each.astype(np.float64) for each in self.oracle.run(sample)]
        return [
            (each - port.stored_as.zero_point) * port.stored_as.scale if port.stored_as else each
            for each, port in zip(results, self.outputs, strict=True)
        ]

    def _nudged(self, x: Array, port: Port, random: np.random.Generator) -> Array:
        some = random.random(x.shape) < max(0.05, 2 / x.size)
        if x.dtype.kind != "f":
            return np.asarray(x ^ some if self.quantised and x.dtype.itemsize == 1 else x, x.dtype)
        if self.quantised:
            return np.asarray(x + some * (port.grid.scale if port.grid else 0.03), x.dtype)
        return np.asarray(x * (1 + random.normal(0, 1e-3 if self.oracle.is_half_precision else 1e-6, x.shape)), x.dtype)

    def check(self, model: Model, further_share: float = 0.0) -> float:
        """The largest relative error of an output, or an error if that is more than rounding explains."""
        graph, results = model.graph, _runner(model, self.inputs)(self.sample)
        errors = []
        for tensor, port, result, expected, nearby in zip(
            graph.outputs, self.outputs, results, self.expected, self.nearby, strict=True
        ):
            if port.shape != expected.shape:
                raise self._wrong(tensor.name, f"has the shape {list(port.shape)} and not {list(expected.shape)}")
            finite = np.isfinite(expected) & np.isfinite(nearby)
            if not finite.any():
                raise InputError(f"In {self.oracle.name}, the model's output {tensor.name} is all NaN or infinite.")
            error = np.abs(result.reshape(port.shape) - expected)[finite]
            errors.append(_rms(error) / (_rms(expected[finite]) or 1.0))
            moved = np.abs(nearby - expected)[finite]
            is_index = tensor.dtype == np.int32
            is_slight = _rms(error) < further_share * expected[finite].std()
            if not is_slight and not self._is_rounding(error, expected[finite], moved, port, is_index):
                raise self._wrong(tensor.name, f"differs by {errors[-1]:.2%} of its size")
        return max(errors)

    def _is_rounding(self, error: Array, expected: Array, moved: Array, port: Port, is_index: bool) -> bool:
        if is_index:
            return bool((error > 0).mean() <= _TIED_SHARE + _SENSITIVITY_MARGIN[1] * (moved > 0).mean())
        if self.quantised:
            step = port.grid.scale if port.grid else 0.02 * _rms(expected)
            return _rms(error) <= _SENSITIVITY_MARGIN[1] * _rms(moved) + 1.5 * step
        tolerance = _HALF_TOLERANCE if self.oracle.is_half_precision else _TOLERANCE
        allowed = tolerance * (np.abs(expected) + _rms(expected)) + _SENSITIVITY_MARGIN[0] * moved.max() + 1e-7
        return bool((error <= allowed).all())

    def _wrong(self, output: str, fault: str) -> ToolError:
        return ToolError(
            f"The imported model does not compute what {self.oracle.name} does: its output {output} {fault}. "
            "This is a fault of npu-gate's importer, so it stops here. Please report it with the model."
        )


def _runner(model: Model, inputs: Sequence[Port]) -> Runner:
    """From the file's inputs to the real values of the outputs."""
    kernels = ReferenceRunner(write_model(model), optimised=True)

    def run(sample: Sequence[Array]) -> list[Array]:
        fed = []
        for tensor, port, x in zip(model.graph.inputs, inputs, sample, strict=True):
            x = x.transpose(0, 2, 3, 1) if port.is_nhwc else x
            fed.append((tensor.quantise(x) if tensor.quantisation else x.astype(tensor.dtype))[None])
        return [tensor.dequantise(each) for tensor, each in zip(model.graph.outputs, kernels.run(fed), strict=True)]

    return run


def check_integer_model(
    model: Model, reference: Model, sources: Sequence[SourceInput], inputs: Sequence[Port], outputs: Sequence[Port]
) -> None:
    """Refuse an integer model that strays from the file's own arithmetic, since no data may ever judge it."""
    as_given = _runner(reference, inputs)

    def run(sample: Sequence[Array]) -> list[Array]:
        return [each.reshape(port.shape) for each, port in zip(as_given(sample), outputs, strict=True)]

    reals = [replace(port, stored_as=None) for port in outputs]
    try:
        Comparison(Oracle("the file", run, False), sources, inputs, reals, True).check(model, _CONVERSION_SHARE)
    except ToolError as error:
        raise InputError(
            "In the NPU's integer arithmetic, the model strays too far from what the quantised file computes. "
            "Give the float model with --calibration, or quantise it with symmetric int8 weights throughout."
        ) from error


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _noise(source: SourceInput, port: Port, random: np.random.Generator, positive: bool) -> Array:
    if source.dtype.kind != "f":
        ends = np.iinfo(source.dtype)
        low, high = (ends.min, ends.max) if source.dtype.itemsize == 1 else (0, 1)  # wider integers are indices
        return random.integers(low, high, port.shape, source.dtype, endpoint=True)
    if port.grid:
        least, most = port.grid.bounds
        return np.asarray(random.triangular(least, (least + most) / 2, most, port.shape), source.dtype)
    return np.asarray(random.uniform(0.1, 1, port.shape) if positive else random.normal(size=port.shape), source.dtype)
