"""How much of a .tflite model is quantised."""

from collections import Counter
from typing import Literal

from npu_core.graph import Model, Operator
from npu_core.graph.detection import is_postprocess
from npu_core.graph.operators import CONVERSIONS

Arithmetic = Literal["float", "dynamic-range", "quantised"]


def _operators(model: Model) -> list[Operator]:
    return [op for graph in model.subgraphs for op in graph.operators if op.kind not in CONVERSIONS]


def _is_float(operator: Operator) -> bool:
    return any(tensor.dtype.kind == "f" for tensor in (*operator.activations, *operator.outputs))


def arithmetic(model: Model) -> Arithmetic:
    """What the model computes in. It is "quantised" once any of its work is on quantised values, or none in float."""
    operators = _operators(model)
    integer = [op for op in operators if not _is_float(op)]
    if len(integer) == len(operators) or any(
        op.kind == "CUSTOM" or any(tensor.quantisation for tensor in op.activations) for op in integer
    ):
        return "quantised"
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors()]
    return "dynamic-range" if any(t.quantisation and t.dtype.kind != "f" for t in tensors) else "float"


def float_notes(model: Model) -> list[str]:
    """A note that names the operators left in float, if there are any that could be replaced."""
    left = [op for op in _operators(model) if _is_float(op) and not is_postprocess(op)]
    if not left:
        return []
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(op.label for op in left).items())
    return [
        f"Part of the model is in float and cannot run on the NPU: {kinds}, starting at {left[0].layer}. "
        "Replace these with operators that have integer kernels, or move them out of the model."
    ]
