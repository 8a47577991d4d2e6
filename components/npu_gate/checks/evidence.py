"""What can be known of a compiled model on a target. Nothing is taken from an earlier stage's word."""

from dataclasses import dataclass

from npu_core.estimate import Figures
from npu_core.estimate.figures import estimate_figures
from npu_core.graph import Graph, read_model
from npu_core.support.errors import InputError
from npu_core.vela import Build
from npu_core.vela.compiled import CompiledModel, read_compiled
from npu_gate.report import model as report
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.context import Context


@dataclass(frozen=True)
class Evidence:
    """The bytes that are judged, and the figures that follow from them."""

    artifact: ModelArtifact
    context: Context
    data: bytes
    compiled: CompiledModel
    figures: Figures
    npu_cycles: int | None
    method: str
    build: Build | None
    """Where Vela, given the model and the target, writes exactly these bytes."""
    graph: Graph | None
    """The model that `build` was compiled from."""
    mismatches: tuple[report.Violation, ...]
    """Why the file cannot run on the target, whatever the budgets."""


def gather_evidence(work: ModelArtifact, context: Context) -> Evidence:
    data, target = work.compiled, context.target
    if data is None:
        raise InputError(
            f"{work.history.source.name} is not compiled. Use `npu-gate run`, or `npu-gate compile` first."
        )
    compiled, build = read_compiled(data), None
    mismatches = tuple(_mismatches(compiled, context))
    if work.model is not None and work.history.options is not None and compiled.npu in (None, target.npu):
        build = context.judge.compiler.compile(work.model, work.history.options)
        build = build if build.compiled == data else None
    if build:
        npu_cycles, method = build.cycles or None, "Vela's estimate"
    else:
        npu_cycles, method = None if mismatches else _count_cycles(compiled, context), "Counted from the command stream"
    figures = estimate_figures(compiled, target, npu_cycles or 0, context.settings.runtime_reserve)
    graph = read_model(build.model).graph if build else None
    return Evidence(work, context, data, compiled, figures, npu_cycles, method, build, graph, mismatches)


def _count_cycles(compiled: CompiledModel, context: Context) -> int | None:
    from npu_core.estimate.stream import estimate_streams

    counted = estimate_streams(compiled, context.target)
    return None if counted.has_branches else counted.estimated_cycles or None


def _mismatches(compiled: CompiledModel, context: Context) -> list[report.Violation]:
    target, npu = context.target, compiled.npu
    if npu is None:
        return [
            report.Violation(
                budget="npu_operators", limit=1, actual=0, message="Nothing in this model runs on the NPU."
            )
        ]
    if npu != target.npu:
        message = f"The model was compiled for {npu.name}, so the driver of {target.npu.name} would refuse it."
        return [report.Violation(budget="npu", message=message)]
    if target.system.arena == "Sram" and any(
        call.fast_scratch.nbytes not in (0, call.scratch.nbytes) for call in compiled.calls
    ):
        message = f"The model was compiled for a dedicated SRAM cache, which {target.system.memory_mode} does not have."
        return [report.Violation(budget="memory_mode", message=message)]
    return []
