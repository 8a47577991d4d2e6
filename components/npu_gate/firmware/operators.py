"""Whether a TFLM firmware can run every operator that is left in a compiled model."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from npu_core.graph import Operator
from npu_core.graph.operators import WEIGHTED, operands_of, source_slot
from npu_core.graph.schema import OPERATOR_CODES
from npu_core.target import Target
from npu_core.vela.compiled import NPU_OPERATOR, CompiledModel, NpuCall
from npu_gate.firmware.kernel_limits import broken_limits
from npu_gate.firmware.kernels import (
    NEWEST,
    OLDEST,
    RESOLVER_METHODS,
    kernel_since,
    signature_of,
    type_name,
    types_since,
)
from npu_gate.report.model import Blame, Violation

_BLAMED = 5
_NPU_OPTION = b"\x01"  # a flexbuffer of the number 1


def operators_left(compiled: CompiledModel) -> dict[str, list[Operator]]:
    """The model's operators by label, the Ethos-U operator first."""
    found: defaultdict[str, list[Operator]] = defaultdict(list)
    for operator in (*(call.operator for call in compiled.calls), *compiled.cpu_operators):
        found[operator.label].append(operator)
    return dict(found)


def objection(operator: Operator, month: str | None = None) -> str | None:
    """Why the TFLM of that month is not known to run the operator correctly, if it is not.

    Without a month, every listed TFLM that has the kernel must run it. A missing kernel stops the firmware's build, but
    a kernel that lacks a type may only give wrong values.
    """
    label, since = operator.label, types_since(operator)
    if label == NPU_OPERATOR:
        return _npu_objection(NpuCall(operator))
    if (kernel := kernel_since(label)) is None or (operator.kind == "CUSTOM") == (label in OPERATOR_CODES):
        return f"TFLM has no kernel for {label}"
    if (month := month or kernel) < kernel:
        return f"TFLM is known to have {label} from {kernel} on, and this firmware's is of {month}"
    if since is None:
        return f"TFLM's kernel for {label} does not take {_types_in_words(operator)}"
    if month < since:
        return f"TFLM's kernel for {label} is known to take {_types_in_words(operator)} only from {since} on"
    if any(tensor.stored and tensor.stored.sparsity for tensor in operator.inputs):
        return f"TFLM's kernel for {label} does not take sparse tensors"
    broken = (limit for limit in broken_limits(operator) if limit.lifted is None or month < limit.lifted)
    if limit := next(broken, None):
        before = f"Before {limit.lifted}, " if limit.lifted else ""
        return f"{before}TFLM's kernel for {label} needs {limit.need}"
    return None


def _npu_objection(call: NpuCall) -> str | None:
    if not (call.operator.custom_options or b"").startswith(_NPU_OPTION):
        return f"TFLM's kernel for {NPU_OPERATOR} needs the option that Vela gives it"
    if not call.payload.startswith(b"COP1"):
        return "The Ethos-U driver is known to take only command streams in the COP1 format"
    return None


def oldest_tflm(compiled: CompiledModel) -> str:
    """The month of the oldest TFLM that is known to run the model. Kernels of the user's own do not count."""
    needs_newest = any(objection(op, OLDEST) and not objection(op, NEWEST) for op in compiled.cpu_operators)
    return NEWEST if needs_newest else OLDEST


def _types_in_words(operator: Operator) -> str:
    inputs, _, outputs = signature_of(operator).partition(" ->")
    return (
        f"{', '.join(inputs.replace('-', 'nothing').split()) or 'nothing'} to {', '.join(outputs.split()) or 'nothing'}"
    )


def data_type(operator: Operator) -> str:
    """What `LABEL:TYPE` calls the operator's type: that of its data, or "hybrid" for floats with integer weights."""
    data = operator.optional_input(source_slot(operator))
    if data is not None and data.dtype.kind == "f" and operator.kind in WEIGHTED:
        return "hybrid" if operands_of(operator).weights.dtype.kind != "f" else type_name(data)
    return type_name(data) if data is not None else "any"


class Resolver:
    """The operators that a firmware registers: those that the user lists, or else those of the board's profile.

    Names are written as CONV_2D or as AddConv2D. "stock" stands for the profile's, and "all" for all of TFLM's. A name
    that TFLM lacks, or one with a type such as CONV_2D:uint8, says that the firmware has a kernel of its own.
    """

    def __init__(self, target: Target, listed: Collection[str] | None) -> None:
        self.is_stock, self.month = listed is None, target.firmware.tflm_date
        names = {"stock"} if listed is None else set(map(_plain, listed))
        if "stock" in names:
            stock = target.firmware.operators
            names |= {"all"} if stock is None else set(map(_plain, stock))
        self._names = names

    def lists(self, label: str) -> bool:
        """Whether the operator is named, with or without a type."""
        return any(_spellings(label) & {name, name.rpartition(":")[0]} for name in self._names)

    def registers(self, label: str) -> bool:
        return "all" in self._names or self.lists(label)

    def lacks_kernel(self, label: str) -> bool:
        """Whether the firmware's TFLM has no kernel at all for the operator."""
        since = kernel_since(label)
        return since is None or (self.month is not None and self.month < since)

    def has_own_kernel(self, operator: Operator) -> bool:
        typed = {f"{spelling}:{data_type(operator)}" for spelling in _spellings(operator.label)}
        return not self._names.isdisjoint(typed) or (self.lacks_kernel(operator.label) and self.lists(operator.label))


def _plain(name: str) -> str:
    return re.sub(r"[-_\s();]", "", name).lower()


def _spellings(label: str) -> set[str]:
    return {_plain(label), _plain(RESOLVER_METHODS.get(label, label))}


def operator_violations(
    compiled: CompiledModel, target: Target, listed: Collection[str] | None = None
) -> Iterator[Violation]:
    """One for each operator that the firmware does not register, and for each reason why TFLM would not run one."""
    resolver = Resolver(target, listed)
    for label, operators in operators_left(compiled).items():
        refused = defaultdict(list)
        for operator in operators:
            if not resolver.has_own_kernel(operator) and (reason := objection(operator, resolver.month)):
                refused[reason, label if resolver.lacks_kernel(label) else f"{label}:{data_type(operator)}"].append(
                    operator
                )
        if label in RESOLVER_METHODS and not resolver.registers(label):
            yield violation(_unregistered(label, target, resolver), operators)
        for (reason, name), some in refused.items():
            remedy = f"if your firmware's own kernel can run it, give --firmware-operators stock,{name}"
            yield violation(f"{reason}. Change the layer or, {remedy}.", some)


def _unregistered(label: str, target: Target, resolver: Resolver) -> str:
    method = RESOLVER_METHODS[label]
    if not resolver.is_stock:
        return f"The model needs {label}, which --firmware-operators lacks. Add {method}() to the resolver."
    return (
        f"The model needs {label}, which the firmware of {target.name} cannot run. Change the layer, or rebuild "
        f"the firmware with {method}() and give --firmware-operators stock,{label}."
    )


def violation(message: str, operators: Collection[Operator] = ()) -> Violation:
    """A failure of the firmware to run `operators`, blamed on their layers."""
    details = {op.layer: f"{op.label}, left on the CPU" for op in operators if op.custom_code != NPU_OPERATOR}
    blame = [Blame(name=layer, detail=detail) for layer, detail in details.items()]
    return Violation(budget="firmware_operators", message=message, blame=tuple(blame[:_BLAMED]))
