"""Runs builds on the simulator and compares them with the reference kernels."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from npu_core.estimate import Candidate, Figures
from npu_core.graph import Array, read_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.simulate.verify import Verification, probes, verify
from npu_core.support.errors import InputError, NpuGateError
from npu_core.target import resolve_target
from npu_core.vela import Compiler
from npu_core.vela.compiled import read_compiled
from npu_gate.report import model as report

if TYPE_CHECKING:
    from npu_core.simulate.trace import Trace

log = logging.getLogger(__name__)

_CHECKS = "Bounds, uninitialised reads, waits and block sizes were checked; timing and block dependencies were not."


class Verifier:
    """`samples` are real inputs in the model's own types, which are used as well as the seeded ones."""

    def __init__(
        self, model: bytes, *, enabled: bool, compiler: Compiler | None = None, samples: Sequence[Array] | None = None
    ) -> None:
        self.model, self.enabled = model, enabled
        self._compiler, self._samples = compiler, samples
        self._results: dict[bytes, Verification] = {}
        self._traces: dict[bytes, Trace | str] = {}

    def objection(self, candidate: Candidate, stock: Candidate) -> str | None:
        """Why a build must give way to the next candidate, if it must. Even the stock build may be faulty."""
        if not self.enabled or (ours := self._verify(candidate)).identical:
            return None
        if ours.fault:
            return f"it failed a check on the simulator. {ours.fault}"
        theirs = self._verify(stock)
        if theirs.ran and (reason := _worse(ours, theirs)):
            return reason
        record = self.record(candidate)
        return record.cause if record.status == "faulty" else None

    def record(self, candidate: Candidate) -> report.Verification:
        if not self.enabled:
            return report.Verification(status="not simulated", summary="Verification was turned off.")
        result = self._verify(candidate)
        if not result.differences:
            return _without_comparison(result, "The reference kernels cannot run the model that it came from")
        if result.identical:
            summary = f"{_ran(result)}, the compiled model gave the reference kernels' outputs bit for bit. {_CHECKS}"
            return report.Verification(
                status="identical", summary=summary, samples=result.samples, largest_difference=0
            )
        found = self._trace(candidate)
        # A difference that cannot be put down to a known lowering may be a miscompilation, so it does not pass.
        explained = not isinstance(found, str) and found.explained
        worst = max(result.differences, key=lambda difference: difference.largest)
        summary = (
            f"{_ran(result)}, the compiled model differs from the reference kernels: output {worst.tensor!r} by up to "
            f"{worst.largest:g}, in {100 * worst.share:.3g}% of its values."
        )
        return report.Verification(
            status="differs" if explained else "faulty",
            summary=f"{summary} {_CHECKS if explained else found}",
            samples=result.samples,
            largest_difference=worst.largest,
            cause=str(found),
        )

    @cached_property
    def _inputs(self) -> list[Array]:
        seeded = probes(read_model(self.model).graph)
        if self._samples is None:
            return seeded
        pairs = zip(self._samples, seeded, strict=True)
        return [np.concatenate([real.reshape(-1, *noise.shape[1:]), noise]) for real, noise in pairs]

    @cached_property
    def _expected(self) -> list[Array] | None:
        try:
            return ReferenceRunner(self.model).run(self._inputs)
        except InputError:
            return None

    def _verify(self, candidate: Candidate) -> Verification:
        compiled = candidate.build.compiled
        if compiled not in self._results:
            log.info("Running the compiled model on the simulator")
            limits = _limits(candidate.figures)
            self._results[compiled] = verify(None, compiled, self._inputs, expected=self._expected, limits=limits)
        return self._results[compiled]

    def _trace(self, candidate: Candidate) -> "Trace | str":
        """The causes, or why they could not be looked for. The user's own graph is tried before a rewritten one."""
        from npu_core.simulate.trace import trace

        build = candidate.build
        if build.compiled not in self._traces:
            log.info("Tracing the difference from the reference kernels")
            npu = read_compiled(build.compiled).npu
            compiler = self._compiler or Compiler(resolve_target(npu.name if npu else "ethos-u55-128"))
            outputs = self._verify(candidate).outputs
            for model in dict.fromkeys((self.model, build.model)):
                try:
                    found = trace(model, outputs, self._inputs, lambda m: compiler.compile(m, build.options).compiled)
                except NpuGateError as error:
                    self._traces[build.compiled] = f"The difference could not be traced to an operator. {error}"
                    continue
                self._traces[build.compiled] = found
                if found.reproduced:
                    break
        return self._traces[build.compiled]


def verify_compiled(compiled: bytes, figures: Figures | None = None) -> report.Verification:
    """For a file that comes without the model that it was compiled from: only the run-time checks can be made."""
    log.info("Running the compiled model on the simulator")
    result = verify(None, compiled, limits=_limits(figures) if figures else None)
    return _without_comparison(result, "The model that it came from was not given")


def _worse(ours: Verification, stock: Verification) -> str | None:
    if ours.not_simulated:
        return f"unlike the stock build, it cannot be simulated. {ours.not_simulated}"
    if not ours.differences:
        same = all(a.tobytes() == b.tobytes() for a, b in zip(ours.outputs, stock.outputs, strict=True))
        return None if same else "its outputs differ from the stock build's, and there is no reference to judge by"
    if ours.is_further_than(stock):
        return (
            f"it is further from the reference kernels than the stock build: by up to {ours.largest_difference:g}, "
            f"against {stock.largest_difference:g}"
        )
    return None


def _limits(figures: Figures) -> dict[str, int]:
    return {"arena": figures.tensor_bytes, "fast": figures.cache_bytes}


def _ran(result: Verification) -> str:
    on_cpu = f" with {result.cpu_operators} CPU operators on the reference kernels" if result.cpu_operators else ""
    return f"Simulated on {result.samples} inputs{on_cpu}"


def _without_comparison(result: Verification, why: str) -> report.Verification:
    if result.fault:
        summary = f"The compiled model failed a check on the simulator. {result.fault}"
        return report.Verification(status="faulty", summary=summary, samples=result.samples)
    if result.not_simulated:
        summary = f"The compiled model could not be simulated. {result.not_simulated}"
        return report.Verification(status="not simulated", summary=summary)
    summary = f"{_ran(result)} without a fault. {why}, so its outputs were not compared. {_CHECKS}"
    return report.Verification(status="checked", summary=summary, samples=result.samples)
