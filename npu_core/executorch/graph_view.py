"""A program as a compiled TFLite graph that does what ExecuTorch's runtime would do with it, step by step.

The simulator, the cycle counts and the accuracy metrics all work on this view, which is made from the bytes of the .pte
alone. Its arena is the delegates' scratch buffer, and the back end's copies in and out of it are operators.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from npu_core.executorch.delegate import ALIGNMENT, CACHE_REGION, INPUT_TYPES, STATE_REGION, Edge
from npu_core.executorch.kernels import ELEMENTWISE, REORDERINGS, TRANSLATIONS, VIEW, NoEquivalent
from npu_core.executorch.program import DelegateCall, KernelCall, Place, Program, TensorValue, Value
from npu_core.executorch.read import read_program
from npu_core.graph import Graph, Model, Operator, Quantisation, Tensor, write_model
from npu_core.graph.builder import Emitter
from npu_core.graph.schema import OFFLINE_PLAN
from npu_core.hardware.decode import decode
from npu_core.hardware.extent import region_bytes
from npu_core.support.errors import InputError
from npu_core.support.integers import round_up
from npu_core.vela.compiled import NPU_OPERATOR

_BYTES = np.dtype(np.uint8)


@dataclass(frozen=True)
class GraphView:
    """A program, and the .tflite that stands for it. That file is for simulating, and runs on no board."""

    program: Program
    model: Model = field(repr=False)
    kernels: tuple[tuple[KernelCall, int], ...]
    """Each call of a CPU kernel, with the position of the operator that does most of its work."""
    cache_bytes: int
    """The dedicated SRAM that the streams use. The file does not state it, and the firmware must supply it."""
    file_bytes: int

    @cached_property
    def tflite(self) -> bytes:
        return write_model(self.model)


@lru_cache(maxsize=2)
def view_of(pte: bytes, cache_bytes: int | None = None) -> GraphView:
    """Refuses a program that the runtime would refuse, or whose memory plan overwrites a tensor that is still needed.

    A caller that knows `cache_bytes` saves the time of decoding the command streams.
    """
    program = read_program(pte)
    if cache_bytes is None:
        used = (region_bytes(decode(delegate.payload), CACHE_REGION) for delegate in program.delegates)
        cache_bytes = round_up(max(used, default=0), ALIGNMENT)
    viewer = _Viewer(program, cache_bytes)
    model = viewer.model()
    return GraphView(program, model, tuple(viewer.kernels), cache_bytes, len(pte))


def _faulty(reason: str) -> InputError:
    return InputError(f"The .pte file is damaged, or was wrongly exported: {reason}.")


class _Viewer:
    def __init__(self, program: Program, cache_bytes: int) -> None:
        self.program, self.out, self.cache = program, Emitter(), Tensor("cache", (cache_bytes,), _BYTES)
        self.current: dict[TensorValue, Tensor] = {}
        self.places: dict[TensorValue, Place] = {}
        """Of the planned tensors, and views of them, that still hold what was last written to them."""
        self.overwritten: set[TensorValue] = set()
        self.offsets: dict[Tensor, int] = {}
        self.states: dict[object, Tensor] = {}
        self.kernels: list[tuple[KernelCall, int]] = []

    def model(self) -> Model:
        inputs = [Tensor(f"input{n}", value.shape, value.dtype) for n, value in enumerate(self.program.inputs)]
        for value, tensor in zip(self.program.inputs, inputs, strict=True):
            tensor.quantisation = self.stated_scale(tensor)
            self.write(value, tensor)
        for position, call in enumerate(self.program.instructions):
            if isinstance(call, DelegateCall):
                self.out.layer = f"{position}: EthosUBackend"
                self.delegate(call)
            else:
                self.out.layer = f"{position}: {call.name}"
                self.kernel(call)
        outputs = [self.result(f"output{n}", value) for n, value in enumerate(self.program.outputs)]
        for operator in reversed(self.out.operators):  # what the NPU leaves has the scale that its reader gives it
            if operator.kind in ("RESHAPE", "SLICE") and operator.inputs[0] not in inputs:
                operator.inputs[0].quantisation = operator.inputs[0].quantisation or operator.output.quantisation
        graph = Graph(inputs, outputs, self.out.operators)
        graph.declared = tuple(graph.tensors())
        plan = [0, 1, len(graph.declared), *(self.offsets.get(tensor, -1) for tensor in graph.declared)]
        return Model([graph], metadata={OFFLINE_PLAN: np.array(plan, "<i4").tobytes()})

    def stated_scale(self, edge: Tensor) -> Quantisation | None:
        scale, zero_point = (self.program.constants.get(f"{edge.name}_{name}") for name in ("scale", "zp"))
        if scale is None or zero_point is None or edge.dtype.kind not in "iu":
            return None
        limits = np.iinfo(edge.dtype)
        if not (0 < scale < np.finfo(np.float32).max and limits.min <= zero_point <= limits.max):
            raise _faulty(f"{edge.name} has the scale {scale} and the zero point {zero_point}")
        return Quantisation.of(scale, zero_point)

    def result(self, name: str, value: TensorValue) -> Tensor:
        source, result = self.read(value), Tensor(name, value.shape, value.dtype)
        result.quantisation = self.stated_scale(result) or source.quantisation
        is_edge = value in self.program.inputs or self.program.outputs.count(value) > 1
        if is_edge or source.is_constant or source.quantisation not in (None, result.quantisation):
            return self.copy(source, result)
        source.name, source.quantisation = name, result.quantisation
        return source

    def copy(self, source: Tensor, result: Tensor) -> Tensor:
        return self.out.add("RESHAPE", [source, self.out.constant(result.shape)], result)

    def read(self, value: TensorValue) -> Tensor:
        if value in self.overwritten:
            raise _faulty(f"its memory plan overwrites a tensor before {self.out.layer!r} or the application reads it")
        if value not in self.current and value.data is not None:
            data = np.frombuffer(value.data, value.dtype).reshape(value.shape)
            self.current[value] = self.out.constant(data, value.dtype)
        if value not in self.current:
            raise InputError(
                f"Instruction {self.out.layer!r} reads a tensor that nothing before it writes. State in a mutable "
                "buffer cannot be simulated: export the model with its state as inputs and outputs."
            )
        return self.current[value]

    def write(self, value: TensorValue, tensor: Tensor) -> None:
        if value.data is not None:
            raise _faulty("it writes to a constant")
        if value.place is None and value not in self.program.inputs + self.program.outputs:
            raise InputError("The program has tensors that its memory plan leaves out. Export it with all planned.")
        if (place := value.place) is not None:
            for other, (buffer, offset) in list(self.places.items()):
                if buffer == place.buffer and place.offset - other.nbytes < offset < place.offset + value.nbytes:
                    self.overwritten.add(other)
                    del self.places[other]
            self.places[value] = place
        self.overwritten.discard(value)
        self.current[value] = tensor

    def like(self, value: TensorValue) -> Tensor:
        return self.out.tensor(Tensor("", value.shape, value.dtype))

    def in_scratch(self, tensor: Tensor, offset: int) -> Tensor:
        self.offsets[tensor] = offset
        return tensor

    def delegate(self, call: DelegateCall) -> None:
        delegate, out = call.delegate, self.out
        regions = [out.constant(np.frombuffer(data, _BYTES), _BYTES) for data in (delegate.payload, delegate.weights)]
        regions.append(self.in_scratch(Tensor("scratch", (delegate.scratch_bytes,), _BYTES), 0))
        regions.append(self.cache)
        if delegate.state:
            first = np.frombuffer(delegate.state, _BYTES)
            state = self.states.setdefault(
                delegate, Tensor("state", first.shape, _BYTES, None, first, is_variable=True)
            )
            regions += [*(out.constant([], _BYTES) for _ in range(CACHE_REGION + 1, STATE_REGION)), state]
        for value, edge in zip(call.inputs, delegate.inputs, strict=True):
            if value.dtype.name not in INPUT_TYPES or (value.dtype.itemsize, value.nbytes) != (
                edge.element_bytes,
                edge.nbytes,
            ):
                raise _faulty(f"the back end would refuse a {value.dtype}{list(value.sizes)} input of {out.layer!r}")
            source = self.read(value)
            regions.append(self.in_scratch(self.copy(source, out.tensor(source)), edge.offset))
        stored = [self.stored_output(value, edge) for value, edge in zip(call.outputs, delegate.outputs, strict=True)]
        out.operators.append(Operator("CUSTOM", regions, stored, custom_code=NPU_OPERATOR))
        for value, tensor in zip(call.outputs, stored, strict=True):
            if tensor.nbytes != value.nbytes:
                tensor = out.slice(tensor, 1, 0, math.prod(value.sizes) // tensor.shape[0])
            self.write(value, self.copy(tensor, self.like(value)))

    def stored_output(self, value: TensorValue, edge: Edge) -> Tensor:
        """An output as the NPU leaves it, where each row may be longer than the tensor's."""
        tensor, rows = self.like(value), math.prod(edge.shape[:-1])
        if edge.nbytes != value.nbytes:
            if edge.nbytes < value.nbytes or edge.element_bytes != value.dtype.itemsize or tensor.size % rows:
                raise _faulty(
                    f"an output of {self.out.layer!r} does not match its {value.dtype}{list(value.sizes)} tensor"
                )
            tensor.shape = (rows, edge.shape[-1])
        return self.in_scratch(tensor, edge.offset)

    def kernel(self, call: KernelCall) -> None:
        operators, sources = self.out.operators, [self.read(value) for value in call.inputs]
        start = len(operators)
        try:
            results = [self.translated(call)]
        except (NoEquivalent, TypeError, ValueError, IndexError, KeyError, AttributeError, ZeroDivisionError):
            results = [self.like(value) for value in call.outputs]
            operators[start:] = [Operator("CUSTOM", sources, results, custom_code=call.name)]
        if call.name == VIEW and operators[-1].kind == "RESHAPE":  # it shares its source's memory, and costs nothing
            (source,), (alias,) = call.inputs, call.outputs
            self.current[alias] = results[0]
            self.places |= {alias: self.places[source]} if source in self.places else {}
            return
        main = [at for at in range(start, len(operators)) if operators[at].kind not in ("RESHAPE", "TRANSPOSE")]
        self.kernels.append((call, main[-1] if main else start))
        for value, tensor in zip(call.outputs, results, strict=True):
            self.write(value, tensor)

    def translated(self, call: KernelCall) -> Tensor:
        """Appends at least one operator. Arguments that do not suit the kernel raise whatever they first break."""
        (value,), start = call.outputs, len(self.out.operators)
        arguments = [self.argument(item) for item in call.arguments if item is not value]
        orders = {tensor.dim_order for tensor in (*call.inputs, value) if math.prod(tensor.sizes) > 1}
        if call.name in REORDERINGS:
            source = call.inputs[0]
            result = self.out.transpose(self.read(source), [source.dim_order.index(axis) for axis in value.dim_order])
        elif all(list(order) == sorted(order) for order in orders) or (call.name in ELEMENTWISE and len(orders) == 1):
            result = TRANSLATIONS[call.name](self.out, *arguments)
        else:
            raise NoEquivalent
        if (result.dtype, result.size) != (value.dtype, math.prod(value.sizes)):
            raise NoEquivalent
        if len(self.out.operators) == start or result.shape != value.shape:
            return self.copy(result, self.out.tensor(result, value.shape))
        return result

    def argument(self, value: Value) -> object:
        if isinstance(value, tuple):
            return [self.argument(item) for item in value]
        return self.read(value) if isinstance(value, TensorValue) else value
