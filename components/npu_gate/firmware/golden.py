"""Golden data: inputs, and the outputs that the board must give for them."""

from contextlib import suppress
from dataclasses import dataclass

from npu_core.graph import Array, Graph
from npu_core.graph.compare import probes_for
from npu_core.graph.detection import POSTPROCESS
from npu_core.graph.operators import CONTROL_FLOW, MOVES, RESHAPES, STATEFUL
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.errors import NpuGateError
from npu_core.vela.compiled import CompiledModel
from npu_gate.firmware.c_source import c_bytes, c_type

LEAST_INFERENCES = 3
_STATEFUL_INFERENCES = 8
_STATEFUL_BYTES = 2**18  # of all inferences' inputs and outputs, beyond which only the least number is stored
_WITHOUT_ARITHMETIC = MOVES | RESHAPES | STATEFUL | CONTROL_FLOW | {"DEQUANTIZE", "ARG_MAX", "ARG_MIN", "CAST", "SHAPE"}


@dataclass(frozen=True)
class Golden:
    """Each array has an entry for each inference."""

    inputs: list[Array]
    outputs: list[Array]
    origin: str
    steps: int
    """How far a correct runtime's integers may be from `outputs`."""
    defined_bytes: list[list[int]]
    """For each output and inference, how much of it the runtime writes."""

    @property
    def inferences(self) -> int:
        return len(self.inputs[0])

    def template_values(self) -> dict[str, object]:
        sides = (("input", self.inputs), ("output", self.outputs))
        return {
            "inputs": [{"index": index, "size": array[0].nbytes} for index, array in enumerate(self.inputs)],
            "outputs": list(map(_output_values, range(len(self.outputs)), self.outputs, self.defined_bytes)),
            "origin": self.origin,
            "inferences": self.inferences,
            "steps": self.steps,
            "arrays": [
                {"array": f"{side}_{index}", "bytes": c_bytes(array.tobytes())}
                for side, arrays in sides
                for index, array in enumerate(arrays)
            ],
        }


def _output_values(index: int, array: Array, defined_bytes: list[int]) -> dict[str, object]:
    kind = c_type(array.dtype.name)
    is_real = kind in ("float", "double")
    return {
        "index": index,
        "size": array[0].nbytes,
        "defined": ", ".join(map(str, defined_bytes)),
        "type": kind,
        "real": is_real,
        "integer": not is_real,
    }


def _defined_bytes(graph: Graph, outputs: list[Array]) -> list[list[int]]:
    """All of each output, but for the rows past a detection operator's count, which TFLM leaves as they were."""
    defined = {tensor: [tensor.nbytes] * len(outputs[0]) for tensor in graph.outputs}
    for operator in graph.operators:
        if operator.custom_code == POSTPROCESS and operator.outputs[-1] in defined:
            counts = outputs[graph.outputs.index(operator.outputs[-1])].ravel()
            for rows in operator.outputs[:-1]:
                defined[rows] = [int(count) * rows.nbytes // rows.shape[1] for count in counts]
    return [defined[tensor] for tensor in graph.outputs]


def has_state(compiled: CompiledModel) -> bool:
    """Whether an inference may depend on the ones before it. A custom CPU kernel can keep anything."""
    variables = any(tensor.is_variable for graph in compiled.model.subgraphs for tensor in graph.tensors())
    return variables or any(
        op.kind in STATEFUL or op.custom_code not in (None, POSTPROCESS) for op in compiled.cpu_operators
    )


def golden_data(data: bytes, compiled: CompiledModel, uncompiled: bytes | None, verification: str) -> Golden | None:
    """None if nothing can run the model.

    The reference kernels are the quicker, but they stand for the board only where nothing shows them to differ, and
    where no CPU kernel does arithmetic, which the simulator rounds as TFLM does.
    """
    graph = compiled.model.graph
    inference_bytes = sum(tensor.nbytes for tensor in (*graph.inputs, *graph.outputs))
    several = min(max(_STATEFUL_BYTES // max(inference_bytes, 1), LEAST_INFERENCES), _STATEFUL_INFERENCES)
    inputs = probes_for(graph, count=several if has_state(compiled) else 1)
    steps = int(any(operator.kind not in _WITHOUT_ARITHMETIC for operator in compiled.cpu_operators))

    def golden(outputs: list[Array], origin: str) -> Golden:
        return Golden(inputs, outputs, origin, steps, _defined_bytes(graph, outputs))

    if uncompiled is not None and not steps and verification in ("identical", "not simulated"):
        with suppress(NpuGateError):
            unverified = "" if verification == "identical" else ", which the compiled model was not compared with"
            return golden(ReferenceRunner(uncompiled).run(inputs), f"the reference kernels{unverified}")
    from npu_core.simulate import Simulator

    with suppress(NpuGateError):
        return golden(Simulator(data).run(inputs), "the simulator")
    return None
