"""Shape inference and constant folding, which remove the arithmetic that a free batch axis leaves behind.

A board runs one sample of one size, so every shape is a constant there. Converters declare 1 for each size that they
could not infer, and compute the real one at run time, on the CPU.

    x ─ SHAPE ─ STRIDED_SLICE ─ PACK ─┐
    x ─────────────────────────────── RESHAPE ─ y          x ─ RESHAPE (constant) ─ y
"""

from dataclasses import replace

import numpy as np

from npu_core.graph import ABSENT, Array, Graph, Model, Operator, Tensor, write_model
from npu_core.graph.operators import CONTROL_FLOW, is_pure
from npu_core.graph.reference import ReferenceRunner
from npu_core.graph.schema import OPAQUE
from npu_core.normalise.constant_outputs import writes_a_constant
from npu_core.support import limits
from npu_core.support.errors import InputError

Shape = tuple[int, ...]

_UNRESOLVED = (0,) * limits.MAX_RANK
_SIZED_BY_DATA = frozenset({"WHERE", "UNIQUE", "RANGE", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "CUSTOM"})
_KEPT_AS_STORED = frozenset({"DEQUANTIZE", "DENSIFY"})
"""Their input is the compact form of some weights."""


def check_input_shapes(graph: Graph) -> None:
    """Refuse an input whose size is not known. A free batch axis is stored as 1, and that is taken."""
    for tensor in graph.inputs:
        sizes = list(zip(tensor.shape_signature or (), tensor.shape, strict=False))
        if (-1, 1) in (sizes[1:] or sizes):  # the only axis of a waveform is no batch
            shape = ", ".join("None" if free < 0 else str(size) for free, size in sizes)
            raise InputError(
                f"The model's input {tensor.name!r} has the shape [{shape}], but an Ethos-U needs every size but the "
                "batch to be fixed. Export the model again with a fixed input shape."
            )


class Folder:
    """Takes a graph's operators in order, and keeps in `operators` those that must run on the board.

    It changes their outputs in place: each gets its real shape, and its value if that is a constant.
    """

    def __init__(self) -> None:
        self.operators: list[Operator] = []
        self.folded = 0
        self.resized = 0
        self.dynamic: set[Tensor] = set()
        """The tensors whose size depends on the data."""
        self._changed: set[Tensor] = set()
        self._shapes: dict[object, list[Shape] | None] = {}

    def add(self, operator: Operator, template: Operator | None = None) -> None:
        """`template` is the operator of a subgraph that this one is a copy of."""
        self._infer(operator, template)
        values = self._constant_results(operator)
        if values is None:
            self.operators.append(operator)
            return
        self.folded += 1
        for tensor, value in zip(operator.outputs, values, strict=True):
            tensor.shape, tensor.shape_signature, tensor.data = value.shape, None, np.array(value, tensor.dtype)
        self._changed.update(operator.outputs)
        self.dynamic.difference_update(operator.outputs)

    def note_change(self, tensor: Tensor) -> None:
        """Have the shapes that follow from `tensor` worked out again."""
        self._changed.add(tensor)

    def _infer(self, operator: Operator, template: Operator | None) -> None:
        free = [tensor for tensor in operator.outputs if -1 in (tensor.shape_signature or ())]
        if not self.dynamic.isdisjoint(operator.inputs):
            self.dynamic.update(free)
            return
        has_no_rank = any(not tensor.shape for tensor in operator.outputs)
        if not (template or free or has_no_rank or not self._changed.isdisjoint(operator.inputs)):
            return
        key = (template or operator, *map(_shape_key, operator.inputs))
        if key not in self._shapes:
            self._shapes[key] = _output_shapes(operator)
        shapes = self._shapes[key]
        if shapes is None:
            self.dynamic.update(t for t in free if is_pure(operator) or -1 in (t.shape_signature or ())[1:])
            return
        for tensor, shape in zip(operator.outputs, shapes, strict=True):
            if shape != tensor.shape:
                self.resized += 1
                tensor.shape, tensor.shape_signature = shape, None
                self._changed.add(tensor)
            if tensor.nbytes > limits.MAX_TENSOR_BYTES:
                raise InputError(
                    f"Tensor {tensor.name!r} of shape {list(shape)} takes {tensor.nbytes:,} bytes; "
                    f"the limit is {limits.MAX_TENSOR_BYTES:,}."
                )

    def _constant_results(self, operator: Operator) -> list[Array] | None:
        if not is_pure(operator) or operator.kind in _KEPT_AS_STORED or not self.dynamic.isdisjoint(operator.inputs):
            return None
        if writes_a_constant(operator):
            return None
        if operator.kind in {"SHAPE", "RANK", "ZEROS_LIKE"}:
            shape = operator.inputs[0].shape
            known = {"SHAPE": shape, "RANK": len(shape)}
            return [np.array(known[operator.kind]) if operator.kind in known else np.zeros(shape)]
        if self.dynamic.isdisjoint(operator.outputs) and not any(tensor.size for tensor in operator.outputs):
            return [np.zeros(tensor.shape) for tensor in operator.outputs]
        if operator.activations or any(tensor.dtype == OPAQUE for tensor in (*operator.inputs, *operator.outputs)):
            return None
        unused = Tensor("unused", (1,), np.dtype(np.int8))  # the runner counts its samples by its inputs
        try:
            runner = ReferenceRunner(write_model(Model([Graph([unused], operator.outputs, [operator])])))
            return [values[0] for values in runner.run([np.zeros((1, 1), np.int8)])]
        except InputError:
            return None


def _shape_key(tensor: Tensor) -> object:
    """All that an output's shape can depend on."""
    is_size = tensor.is_constant and tensor.quantisation is None and tensor.size <= 2 * limits.MAX_RANK
    return tensor.shape, tensor.values.tobytes() if is_size else None


def _output_shapes(operator: Operator) -> list[Shape] | None:
    """As the operator's kernel works them out. None if they depend on the data, or there is no kernel."""
    if not operator.outputs or any(tensor.dtype == OPAQUE for tensor in (*operator.activations, *operator.outputs)):
        return None
    if operator.kind in CONTROL_FLOW:
        return None
    fixed = {t: replace(t, shape_signature=None) for t in operator.inputs} | {ABSENT: ABSENT}
    inputs = [t for t in fixed.values() if t is not ABSENT and t.data is None and not t.is_variable]
    outputs = [replace(t, shape=_UNRESOLVED, shape_signature=(-1,) * len(_UNRESOLVED)) for t in operator.outputs]
    alone = Model([Graph(inputs, outputs, [operator.like([fixed[t] for t in operator.inputs], outputs)])])
    try:
        runner = ReferenceRunner(write_model(alone), optimised=True)
        sized_by_data = operator.kind in _SIZED_BY_DATA or any(
            t.dtype.kind == "i" and not t.quantisation for t in inputs
        )
        if _UNRESOLVED in runner.output_shapes() and not sized_by_data:  # some kernels wait for their first run
            runner.run([np.zeros((1, *tensor.shape), tensor.dtype) for tensor in inputs])
    except InputError:
        return None
    return None if _UNRESOLVED in runner.output_shapes() else runner.output_shapes()
