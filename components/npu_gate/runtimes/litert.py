"""LiteRT, which runs under Linux on boards with a Cortex-A, with a vendor's delegate for the Ethos-U."""

from collections.abc import Iterator

from npu_core.graph import Graph, Model, Operator, write_model
from npu_core.graph.operators import CONTROL_FLOW, STATEFUL
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.errors import InputError
from npu_core.vela.compiled import NPU_OPERATOR
from npu_gate.firmware.operators import Resolver, operators_left, violation
from npu_gate.report.model import Violation
from npu_gate.runtimes.runtime import Shipment
from npu_gate.runtimes.tflm import Tflm
from npu_gate.workspace.context import Context


class LiteRt(Tflm):
    """Takes the same file as TFLM, and has other kernels. The installed LiteRT stands for the board's."""

    def missing_kernels(self, shipment: Shipment, context: Context) -> Iterator[Violation]:
        resolver = Resolver(context.target, context.settings.firmware_operators)
        for label, operators in operators_left(shipment.compiled).items():
            if not resolver.registers(label):
                yield violation(f"The model needs {label}, which is not among the firmware's operators.", operators)
            elif label != NPU_OPERATOR and not (operators[0].kind == "CUSTOM" and resolver.lists(label)):
                refused = {op: reason for op in operators if (reason := _refusal(op))}
                if refused:
                    remedy = f"If the board has a custom kernel, give --firmware-operators stock,{label}."
                    yield violation(f"LiteRT cannot run {label}. {next(iter(refused.values()))} {remedy}", refused)


def _refusal(operator: Operator) -> str | None:
    """What LiteRT says when it cannot prepare the operator."""
    if operator.kind in CONTROL_FLOW | STATEFUL:  # these cannot stand alone, and take any type
        return None
    inputs = [tensor for tensor in dict.fromkeys(operator.activations) if not tensor.is_variable]
    try:
        ReferenceRunner(write_model(Model([Graph(inputs, operator.outputs, [operator])])), optimised=True)
    except InputError as error:
        return str(error).partition(": ")[2]
    return None
