"""What the operators left on the CPU cost. Vela counts them as nothing.

Instructions are linear in an operator's work, at rates that `benchmarks/cpu_model.py` fits to TFLM with CMSIS-NN on an
emulated Cortex-M55. The emulator counts instructions and not cycles, so the step to cycles, and to other cores, is an
assumption.
"""

import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from npu_core.estimate.cpu_work import Work, operator_macs, work_of
from npu_core.graph import Operator
from npu_core.graph.operators import CONVERSIONS, POOLS
from npu_core.target.target import Cpu

RATES_FILE = Path(__file__).with_name("cpu_rates.json")
CYCLES_PER_INSTRUCTION = 1.5
"""The margin for loads, branches and vector instructions, which take more than one cycle."""

_CALL_INSTRUCTIONS = 100
_CONSTANT_TIME = frozenset({"VAR_HANDLE", "CALL_ONCE", "SHAPE", "BROADCAST_ARGS"})  # CALL_ONCE works only once
# Kernels that were not measured, under the measured one that stands for them.
_ALIKE = {
    kind: measured
    for measured, kinds in {
        "GREATER": "LOGICAL_OR",
        "LOG": "GELU",
        "MIRROR_PAD": "TILE REVERSE_V2 DYNAMIC_UPDATE_SLICE",
        "PAD": "PADV2",
        "REDUCE_MAX": "REDUCE_MIN REDUCE_ALL REDUCE_ANY",
        "ARG_MAX": "ARG_MIN",
        "RELU": "RELU_N1_TO_1 RELU_0_TO_1 FILL",
        "SELECT_V2": "SELECT",
    }.items()
    for kind in kinds.split()
}


@dataclass(frozen=True)
class Core:
    """A core's instructions, as multiples of a Cortex-M55's."""

    has_helium: bool = False
    products: float = 1.0
    """For integer convolutions, poolings and matrix products."""
    conversions: float = 1.0
    """For QUANTIZE and DEQUANTIZE."""


CORES: dict[Cpu, Core] = {
    "cortex-m33": Core(products=8),  # two 16-bit products at a time, against sixteen of 8 bits
    "cortex-m55": Core(has_helium=True),
    "cortex-m85": Core(has_helium=True),
    "cortex-a55": Core(conversions=1 / 4),  # LiteRT converts with Neon, four at a time, where TFLM has a scalar loop
}


def has_helium(cpu: Cpu) -> bool:
    """Whether the core has the M-profile vector extension, for which CMSIS-NN has kernels of their own."""
    return CORES[cpu].has_helium


def cpu_cycles(operator: Operator, cpu: Cpu = "cortex-m55") -> int | None:
    """Estimated cycles of the CPU's clock; None for an operator that has no cost model."""
    instructions, core = cpu_instructions(operator), CORES[cpu]
    if instructions is None:
        return None
    has_products = operator.kind in POOLS or operator_macs(operator) is not None
    factor = core.products if has_products and operator.output.dtype.kind != "f" else 1.0
    factor *= core.conversions if operator.kind in CONVERSIONS else 1.0
    return math.ceil(instructions * factor * CYCLES_PER_INSTRUCTION)


def cpu_instructions(operator: Operator) -> int | None:
    """Estimated instructions on a Cortex-M55. A type that was not measured costs as much as the dearest that was."""
    if operator.kind in _CONSTANT_TIME:
        return _CALL_INSTRUCTIONS
    try:
        work = work_of(operator, _ALIKE.get(operator.kind, operator.label))
    except (IndexError, AttributeError, ValueError):  # it lacks an operand, or one is known only at run time
        return None
    return max((math.ceil(_dot(work, rates)) for rates in _rates_for(work)), default=None)


def _dot(work: Work, rates: list[float]) -> float:
    return sum(amount * rate for amount, rate in zip(work.amounts, rates, strict=True))


def _rates_for(work: Work) -> list[list[float]]:
    table = _rates()
    by_types = table.get(work.kernel) or table.get(work.kernel.partition(" ")[0], {})
    return [by_types[work.types]] if work.types in by_types else list(by_types.values())


@cache
def _rates() -> dict[str, dict[str, list[float]]]:
    """By kernel and types, the instructions for each of `Amounts`."""
    table: dict[str, dict[str, list[float]]] = json.loads(RATES_FILE.read_bytes())
    return table
