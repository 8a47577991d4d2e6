"""ExecuTorch, with its Ethos-U back end."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from npu_core.estimate.footprint import program_footprint
from npu_core.executorch.graph_view import view_of
from npu_core.executorch.lower import lower, obstacles
from npu_core.executorch.write import write_program
from npu_core.graph import Operator, Tensor
from npu_core.target import Target
from npu_core.vela.compiled import CompiledModel, read_compiled
from npu_gate.firmware.operators import Resolver, violation
from npu_gate.report.model import Report, Violation
from npu_gate.runtimes.executorch_bundle import bundle_files
from npu_gate.runtimes.runtime import Shipment
from npu_gate.runtimes.tflm import Tflm
from npu_gate.workspace.artifact import PROGRAM, ModelArtifact
from npu_gate.workspace.context import Context


class ExecuTorch:
    """Runs a .pte: one that the user gave, or one that holds the command streams of Vela's file."""

    def package(self, artifact: ModelArtifact, target: Target) -> Shipment:
        if artifact.is_program:
            return _shipment(artifact.given or b"")
        compiled = read_compiled(artifact.compiled or b"")
        if (reasons := tuple(_obstacles(compiled))) or not compiled.calls:
            return replace(Tflm().package(artifact, target), obstacles=reasons)
        shipment = _shipment(write_program(lower(compiled)))
        for ours, theirs in zip(_named(shipment.compiled), _named(compiled), strict=True):
            ours.name = theirs.name  # a .pte holds no names, but the report should show the user's
        return shipment

    def missing_kernels(self, shipment: Shipment, context: Context) -> Iterator[Violation]:
        if shipment.file != PROGRAM:
            return
        resolver, calls = Resolver(context.target, context.settings.firmware_operators), defaultdict(list)
        for (call, _), operator in zip(view_of(shipment.data).kernels, shipment.compiled.cpu_operators, strict=True):
            calls[call.name].append(operator)
        for name, operators in calls.items():
            unknown = [operator for operator in operators if operator.kind == "CUSTOM"]
            if not resolver.registers(name):
                yield violation(f"The program needs {name}, which is not among the firmware's operators.", operators)
            elif unknown and not resolver.lists(name):
                remedy = (
                    f"Have the NPU do it or, if your firmware has that kernel, give --firmware-operators stock,{name}."
                )
                yield violation(f"The program calls {name} in a way that is not known to work. {remedy}", unknown)

    def bundle(self, shipment: Shipment, verdict: Report, source: bytes | None, context: Context) -> dict[str, bytes]:
        return bundle_files(shipment, verdict, context.settings.symbol_prefix)


def _shipment(pte: bytes) -> Shipment:
    view = view_of(pte)
    compiled = read_compiled(view.tflite)
    kernels = tuple(compiled.model.graph.operators[position] for _, position in view.kernels)
    compiled = replace(compiled, cpu_operators=kernels, file_bytes=len(pte))
    return Shipment(PROGRAM, pte, view.tflite, compiled, program_footprint(view))


def _named(compiled: CompiledModel) -> list[Tensor]:
    """The tensors whose names a report shows."""
    graph = compiled.model.graph
    return [*graph.inputs, *graph.outputs, *(operator.output for operator in compiled.cpu_operators)]


def _obstacles(compiled: CompiledModel) -> Iterator[Violation]:
    by_reason: defaultdict[str, list[Operator]] = defaultdict(list)
    for operator, reason in obstacles(compiled):
        by_reason[reason].append(operator)
    for reason, operators in by_reason.items():
        yield violation(
            f"No .pte can be written, because {reason}. A .pte from npu-gate holds only the NPU's work, without state, "
            "and conversions from and to float. Change the layer, or ship to TFLM.",
            operators,
        )
