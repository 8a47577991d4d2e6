"""Runs builds on the simulator, holds them against the model, and words the result for the report."""

import logging
from collections.abc import Sequence
from functools import cached_property, lru_cache

from npu_core.estimate import Candidate, Figures
from npu_core.graph import Array, read_model
from npu_core.simulate.cpu import is_opaque
from npu_core.simulate.equivalence import Equivalence, Outcome, Standing
from npu_core.simulate.probes import probes
from npu_core.simulate.trace import Compile
from npu_core.simulate.verify import Verification, verify
from npu_core.support.cache import content_key
from npu_core.support.errors import InputError
from npu_core.target import resolve_target
from npu_core.vela import Compiler, VelaOptions
from npu_core.vela.compiled import read_compiled
from npu_gate.report import model as report
from npu_gate.report.model.verification import VerificationStatus
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.cache import cached
from npu_gate.workspace.context import Context

log = logging.getLogger(__name__)

_REAL_SAMPLES = 2
_CHECKS = "Bounds, uninitialised reads, waits and block sizes were checked; timing and block dependencies were not."
TURNED_OFF = report.Verification(status="not simulated", summary="Verification was turned off.")


class Verifier:
    """Holds builds against `model`. `samples` are real inputs in the model's own types, used beside the seeded ones.

    With a `context`, each record is kept by the content of all that it depends on, so that the gate need not repeat
    what the compile stage did to the same bytes.
    """

    def __init__(
        self,
        model: bytes,
        *,
        enabled: bool,
        compiler: Compiler | None = None,
        samples: Sequence[Array] | None = None,
        context: Context | None = None,
    ) -> None:
        self.model, self.enabled = model, enabled
        self._compiler, self._samples, self._context = compiler, samples, context

    @classmethod
    def of(cls, work: ModelArtifact, context: Context) -> "Verifier":
        """The verifier of a model's builds, with a few of the user's samples: they reach values that noise does not."""
        model, enabled, samples = work.unscheduled or work.uncompiled, context.settings.verify, None
        if enabled and (data := work.dataset_for(context.calibration)) is not None:
            graph = read_model(model).graph
            if not context.settings.metric:
                data.check(graph)
            samples = data.arrays(graph.inputs, _REAL_SAMPLES)
        return cls(model, enabled=enabled, compiler=context.judge.compiler, samples=samples, context=context)

    def objection(self, candidate: Candidate, stock: Candidate) -> str | None:
        """Why a build must give way to the next candidate, if it must. Even the stock build may be faulty."""
        if not self.enabled:
            return None
        ours = self.outcome(candidate, thorough=False)
        if ours.standing in (Standing.IDENTICAL, Standing.AS_TFLM):
            return self._objection_on_tracing(candidate)
        if ours.run.fault:
            return f"it failed a check on the simulator. {ours.run.fault}"
        theirs = self.outcome(stock, thorough=False)
        if ours.standing is Standing.NOT_SIMULATED:
            return (
                f"unlike the stock build, it cannot be simulated. {ours.run.not_simulated}" if theirs.run.ran else None
            )
        if theirs.standing.is_proved and not ours.standing.is_proved:
            return f"it is further from the reference kernels than rounding makes it: {_worst(ours.run)}."
        if theirs.standing.is_proved and not self._checker.custom_operators and ours.run.is_further_than(theirs.run):
            return (
                "it is further from the reference kernels than the stock build: "
                f"by up to {ours.run.largest_difference:g}, against {theirs.run.largest_difference:g}"
            )
        return self._objection_on_tracing(candidate)

    def _objection_on_tracing(self, candidate: Candidate) -> str | None:
        outcome = self.outcome(candidate)
        return None if outcome.standing.is_proved else str(outcome.trace or outcome.run.fault)

    def outcome(self, candidate: Candidate, *, thorough: bool = True) -> Outcome:
        """What the simulator shows of a build. Unless it is `thorough`, a miscompilation is left unexplained."""
        build = candidate.build
        vela, limits = self._vela(build.compiled, build.options), _limits(candidate.figures)
        return self._checker.check(build.compiled, vela, rewritten=build.model, limits=limits, thorough=thorough)

    def record(self, candidate: Candidate) -> report.Verification:
        build = candidate.build
        return self.record_of(build.compiled, build.model, build.options, candidate.figures)

    def record_of(
        self, compiled: bytes, rewritten: bytes, options: VelaOptions, figures: Figures
    ) -> report.Verification:
        """The record of a file that Vela is said to have compiled from `rewritten`. Only a trace uses that claim."""
        if not self.enabled:
            return TURNED_OFF

        def compute() -> report.Verification:
            log.info("Running the compiled model on the simulator")
            vela = self._vela(compiled, options)
            return self._described(self._checker.check(compiled, vela, rewritten=rewritten, limits=_limits(figures)))

        if self._context is None:
            return compute()
        context = self._context
        facts = (context.target.npu, context.target.system, context.judge.compiler.version, options, _limits(figures))
        samples = (values.tobytes() for values in self._samples or ())
        key = content_key(self.model, rewritten, compiled, repr(facts), *samples)
        if not (slot := _recent(key)):
            slot.append(cached(context, report.Verification, ("verification", key), compute))
        return slot[0]

    def confirm(self, candidate: Candidate) -> report.Verification:
        """The record of a build that is to be handed on. Refuses one that is known to be wrong."""
        record = self.record(candidate)
        if record.status == "faulty" and not (self._context and "simulation" in self._context.settings.waived):
            raise InputError(
                f"Vela's build of this model is wrong, and no exact way round was found. {record.summary} "
                "Change that layer of the model, or choose another NPU."
            )
        return record

    @cached_property
    def _checker(self) -> Equivalence:
        return Equivalence(self.model, probes(read_model(self.model).graph, self._samples))

    def _vela(self, compiled: bytes, options: VelaOptions) -> Compile:
        def compile_model(model: bytes) -> bytes:
            if self._compiler is None:
                npu = read_compiled(compiled).npu
                self._compiler = Compiler(resolve_target(npu.name if npu else "ethos-u55-128"))
            return self._compiler.compile(model, options).compiled

        return compile_model

    def _described(self, outcome: Outcome) -> report.Verification:
        run, standing, custom = outcome.run, outcome.standing, self._checker.custom_operators
        if not run.ran:
            return _not_run(run)
        cause = str(outcome.trace) if outcome.trace else None
        finding = f"differs from LiteRT's reference kernels: {_worst(run)}"
        if outcome.is_hidden:
            finding = "gave outputs that hardly vary, so the model was also compiled without its last layers"
        elif standing is Standing.IDENTICAL:
            finding = "gave the reference kernels' outputs bit for bit"
        elif standing is Standing.AS_TFLM:
            kinds = " and ".join(self._checker.micro_operators)
            verb = "rounds" if len(self._checker.micro_operators) == 1 else "round"
            cause = f"{kinds} {verb} as in TensorFlow Lite Micro, and not as in LiteRT."
            finding = "gave the outputs of TensorFlow Lite Micro's kernels bit for bit"
            finding += "" if custom else f". LiteRT rounds {kinds} differently: {_worst(run)}"
        elif custom:
            finding = "differs from LiteRT's reference kernels"
        return report.Verification(
            status=_STATUSES[standing],
            summary=f"{_ran(run)}, the compiled model {finding}. {_stood_in(custom)}"
            + (_CHECKS if standing.is_proved else str(cause)),
            samples=run.samples,
            # After a stand-in, the least difference gives unrelated noise.
            largest_difference=None if custom and not run.identical else run.largest_difference,
            cause=cause,
            stood_in=custom,
        )


_STATUSES: dict[Standing, VerificationStatus] = {
    Standing.IDENTICAL: "identical",
    Standing.AS_TFLM: "differs",
    Standing.ROUNDED: "differs",
    Standing.FAULTY: "faulty",
    Standing.UNEXPLAINED: "unexplained",
}


@lru_cache(maxsize=16)
def _recent(key: str) -> list[report.Verification]:
    """The place of one record in this process, which serves where the cache on disk is off."""
    return []


def verify_compiled(compiled: bytes, figures: Figures | None = None) -> report.Verification:
    """For a file that comes without the model that it was compiled from: only the run-time checks can be made."""
    log.info("Running the compiled model on the simulator")
    run = verify(None, compiled, limits=_limits(figures) if figures else None, stand_ins=True)
    if not run.ran:
        return _not_run(run)
    custom = tuple(dict.fromkeys(op.label for op in read_compiled(compiled).cpu_operators if is_opaque(op)))
    summary = (
        f"{_ran(run)} without a fault. The model that it came from was not given, so its outputs were not compared. "
    )
    summary += f"Noise took the place of {' and '.join(custom)}. " if custom else ""
    return report.Verification(status="checked", summary=summary + _CHECKS, samples=run.samples, stood_in=custom)


def _limits(figures: Figures) -> dict[str, int]:
    return {"arena": figures.tensor_bytes, "fast": figures.cache_bytes}


def _ran(run: Verification) -> str:
    on_cpu = f" with {run.cpu_operators} CPU operators on the reference kernels" if run.cpu_operators else ""
    return f"Simulated on {run.samples} inputs{on_cpu}"


def _worst(run: Verification) -> str:
    worst = max(run.differences, key=lambda difference: difference.largest)
    return f"output {worst.tensor!r} by up to {worst.largest:g}, in {100 * worst.share:.3g}% of its values"


def _stood_in(custom: Sequence[str]) -> str:
    if not custom:
        return ""
    return f"The custom code of {' and '.join(custom)} was not run: its inputs and the layers after it were compared. "


def _not_run(run: Verification) -> report.Verification:
    if run.fault:
        summary = f"The compiled model failed a check on the simulator. {run.fault}"
        return report.Verification(status="faulty", summary=summary, samples=run.samples)
    summary = f"The compiled model could not be simulated. {run.not_simulated}"
    return report.Verification(status="not simulated", summary=summary)
