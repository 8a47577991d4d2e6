"""What can be known of a compiled model on a target. Nothing is taken from an earlier stage's word."""

from dataclasses import dataclass, replace

from npu_core.estimate import Figures
from npu_core.estimate.figures import figures_of
from npu_core.graph import Graph, read_model
from npu_core.support.errors import InputError
from npu_core.vela import Build, VelaOptions
from npu_core.vela.compiled import CompiledModel, NpuCall, read_compiled
from npu_gate.report import model as report
from npu_gate.runtimes import Runtime, Shipment, runtime_of
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.context import Context

_COUNTED = "Counted from the command stream"


@dataclass(frozen=True)
class Evidence:
    """The bytes that are judged, and the figures that follow from them."""

    artifact: ModelArtifact
    context: Context
    runtime: Runtime
    shipment: Shipment
    figures: Figures
    npu_cycles: int | None
    method: str
    options: VelaOptions | None
    """With which Vela, given the model and the target, writes exactly these command streams."""
    build: Build | None
    """That compilation, if the model is a .tflite. Its `compiled` is `data`."""
    graph: Graph | None
    """The model that `build` was compiled from."""
    mismatches: tuple[report.Violation, ...]
    """Why the file cannot run on the target, whatever the budgets."""

    @property
    def data(self) -> bytes:
        """The file that ships, as a compiled .tflite to simulate."""
        return self.shipment.tflite

    @property
    def compiled(self) -> CompiledModel:
        return self.shipment.compiled

    def bundle(self, verdict: report.Report) -> dict[str, bytes]:
        """The files that firmware is built from, by their names in the output folder."""
        return self.runtime.bundle(self.shipment, verdict, self.build.model if self.build else None, self.context)


def gather_evidence(work: ModelArtifact, context: Context) -> Evidence:
    """Packages a compiled model for the target's runtime, and reads the figures from the result."""
    name, target = work.history.source.name, context.target
    if work.compiled is None:
        raise InputError(f"{name} is not compiled. Use `npu-gate run`, or `npu-gate compile` first.")
    if work.is_program and target.firmware.runtime != "executorch":
        raise InputError(
            f"{name} is an ExecuTorch program, and the firmware of {target.name} runs {target.firmware.runtime}. "
            "If you build your own firmware with ExecuTorch, give --runtime executorch."
        )
    runtime = runtime_of(target)
    shipment = runtime.package(work, target)
    mismatches = (*_mismatches(shipment.compiled, context), *shipment.obstacles)
    rebuilt = _rebuilt(work, context) if shipment.compiled.npu in (None, target.npu) else None
    npu_cycles, method = (rebuilt.cycles or None, "Vela's estimate") if rebuilt else (None, _COUNTED)
    # Vela costs a transpose before it cuts it up, and so counts a twentieth of one that turns NCHW into NHWC.
    if (rebuilt is None or work.is_tosa) and not mismatches:
        counted = _count_cycles(shipment.compiled, context)
        npu_cycles, method = (npu_cycles, method) if counted and counted < (npu_cycles or 0) else (counted, _COUNTED)
    build = replace(rebuilt, compiled=shipment.tflite) if rebuilt and work.model is not None else None
    return Evidence(
        work,
        context,
        runtime,
        shipment,
        figures_of(shipment.footprint, target, npu_cycles or 0, context.settings.runtime_reserve),
        npu_cycles,
        method,
        rebuilt.options if rebuilt else None,
        build,
        read_model(build.model).graph if build else None,
        mismatches,
    )


def _rebuilt(work: ModelArtifact, context: Context) -> Build | None:
    """Vela's compilation of the model, if that gives the same bytes again."""
    source = None if work.is_program else work.model or work.given
    if source is None or work.history.options is None:
        return None
    build = context.judge.compiler.compile(source, work.history.options)
    if build.compiled != work.compiled:
        return None
    return build if work.model is None else context.judge.corrected(build, read_compiled(build.compiled))


def _count_cycles(compiled: CompiledModel, context: Context) -> int | None:
    from npu_core.estimate.stream import estimate_streams

    counted = estimate_streams(compiled, context.target)
    return None if counted.has_branches else counted.estimated_cycles or None


def _mismatches(compiled: CompiledModel, context: Context) -> list[report.Violation]:
    target, npu = context.target, compiled.npu
    if npu is None:
        message = "Nothing in this model runs on the NPU."
        return [report.Violation(budget="npu_operators", limit=1, actual=0, message=message)]
    if npu != target.npu:
        message = f"The model was compiled for {npu.name}, so the driver of {target.npu.name} would refuse it."
        return [report.Violation(budget="npu", message=message)]
    if target.system.arena == "Sram" and any(map(_uses_cache, compiled.calls)):
        message = f"The model was compiled for a dedicated SRAM cache, which {target.system.memory_mode} does not have."
        return [report.Violation(budget="memory_mode", message=message)]
    return []


def _uses_cache(call: NpuCall) -> bool:
    """Where the cache's tensor has the arena's size, it may be either, and only the stream can tell."""
    if call.fast_scratch is call.scratch or not call.fast_scratch.nbytes:
        return False
    from npu_core.estimate.stream.work import CACHE_REGION
    from npu_core.hardware.decode import decode
    from npu_core.hardware.extent import region_bytes

    return call.fast_scratch.nbytes != call.scratch.nbytes or region_bytes(decode(call.payload), CACHE_REGION) > 0
