"""Refuses a graph that no runtime could execute, before native code or a pass can trip over it."""

import numpy as np

from npu_core.graph.model import ABSENT, Graph, Model, Tensor
from npu_core.support.errors import InputError


def validate(model: Model) -> None:
    if not model.graph.inputs or not model.graph.outputs or not model.graph.operators:
        raise InputError("The model has no inputs, no outputs or no operators.")
    for graph in model.subgraphs:
        _check_order(graph)
        for tensor in graph.tensors():
            _check_quantisation(tensor)


def needs_mending(model: Model) -> bool:
    """Whether the file gives 1-D tensors an axis that they lack, which LiteRT refuses and reading corrects."""
    return any(
        tensor.quantisation and tensor.q.per_channel and tensor.stored.quantization.quantizedDimension != tensor.q.axis
        for graph in model.subgraphs
        for tensor in graph.declared
    )


def _damaged(fault: str) -> InputError:
    return InputError(f"The model is damaged: {fault}. Export it again.")


def _check_order(graph: Graph) -> None:
    ready = set(graph.inputs)
    for operator in graph.operators:
        # An Ethos-U operator's regions, and some custom operators' scratch tensors, are never written by the graph.
        for tensor in operator.inputs if operator.kind != "CUSTOM" else ():
            if not (
                tensor is ABSENT or tensor in ready or tensor.data is not None or tensor.is_variable or not tensor.size
            ):
                raise _damaged(f"{operator.label} reads {tensor.name!r} before anything has written it")
        for tensor in operator.outputs:
            if (tensor in ready or tensor.data is not None) and not tensor.is_variable:
                raise _damaged(f"{operator.label} writes {tensor.name!r}, which already has a value")
            ready.add(tensor)
    for tensor in graph.outputs:
        if tensor not in ready and tensor.data is None and not tensor.is_variable:
            raise _damaged(f"nothing writes the output {tensor.name!r}")


def _check_quantisation(tensor: Tensor) -> None:
    if tensor.quantisation is None or tensor.dtype.kind not in "iu":
        return
    scales, axis = tensor.q.scales, tensor.q.axis
    if not np.isfinite(scales).all() or (scales < 0).any() or (not tensor.is_constant and not scales.all()):
        raise _damaged(f"{tensor.name!r} has a scale that is not a positive number")
    if tensor.q.per_channel and not (0 <= axis < len(tensor.shape) and tensor.shape[axis] == scales.size):
        raise _damaged(f"{tensor.name!r} of shape {list(tensor.shape)} has {scales.size} scales along axis {axis}")
    limits = np.iinfo(tensor.dtype)
    if tensor.q.zero_points.min() < limits.min or tensor.q.zero_points.max() > limits.max:
        raise _damaged(f"{tensor.name!r} has a zero point outside {tensor.dtype}")
