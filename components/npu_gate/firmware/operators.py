"""Whether the firmware can run every operator that is left in a compiled model."""

import re
from collections import defaultdict
from collections.abc import Collection

from npu_core.graph import Operator
from npu_core.vela.compiled import NPU_OPERATOR, CompiledModel
from npu_gate.firmware.kernels import RESOLVER_METHODS, refused_type
from npu_gate.report.model import Blame, Violation

_BLAMED = 5


def operators_left(compiled: CompiledModel) -> dict[str, list[Operator]]:
    """By label, the Ethos-U operator first."""
    found: defaultdict[str, list[Operator]] = defaultdict(list)
    for operator in (*(call.operator for call in compiled.calls), *compiled.cpu_operators):
        found[operator.label].append(operator)
    return dict(found)


def operator_violations(compiled: CompiledModel, declared: Collection[str] | None = None) -> list[Violation]:
    """`declared` names the firmware's operators, as CONV_2D or as AddConv2D. Without it, firmware has all of TFLM's.

    Declaring one that TFLM lacks, or one with a type such as CONV_2D:uint8, says that the firmware has its own kernel.
    """
    has = {_plain(name) for name in declared or ()}
    violations = []
    for label, operators in operators_left(compiled).items():
        method = RESOLVER_METHODS.get(label)
        spellings = {label, method or label}
        is_declared = any(name.partition(":")[0] in map(_plain, spellings) for name in has)
        if method is None and not is_declared:
            violations.append(_violation(f"TFLM has no kernel for {label}. {_remedy(label)}", operators))
        elif declared is not None and not is_declared:
            message = f"The model needs {label}, which --firmware-operators lacks. Add {method}() to the resolver."
            violations.append(_violation(message, operators))
        for dtype in dict.fromkeys(filter(None, map(refused_type, operators))):
            if has.isdisjoint(_plain(f"{name}:{dtype}") for name in spellings):
                what = "float inputs with integer weights" if dtype == "hybrid" else dtype
                message = f"TFLM's kernel for {label} does not take {what}. {_remedy(f'{label}:{dtype}')}"
                violations.append(_violation(message, [op for op in operators if refused_type(op) == dtype]))
    return violations


def _plain(name: str) -> str:
    return re.sub(r"[-_\s();]", "", name).lower()


def _remedy(name: str) -> str:
    return f"Change the layer or, if your firmware has a kernel of its own, list {name} in --firmware-operators."


def _violation(message: str, operators: list[Operator]) -> Violation:
    layers = dict.fromkeys(op.layer for op in operators if op.custom_code != NPU_OPERATOR)
    blame = [Blame(name=layer, detail=f"{operators[0].label}, left on the CPU") for layer in layers]
    return Violation(budget="firmware_operators", message=message, blame=tuple(blame[:_BLAMED]))
