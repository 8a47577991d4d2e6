"""TRANSPOSEs moved down the graph until they cancel.

Exports from PyTorch switch to NCHW and back around each convolution. Every switch is a pass over the tensor, and the
reductions between them run on the CPU.

    x ─ TRANSPOSE ─ PAD ─ ADD ─ TRANSPOSE (back) ─ y          x ─ PAD ─ ADD ─ y
    x ─ TRANSPOSE ─ MEAN (axes 2, 3) ─ y                      x ─ MEAN (axes 1, 2) ─ y
    x ─ TRANSPOSE ─ RESHAPE ─ FULLY_CONNECTED ─ y             x ─ RESHAPE ─ FULLY_CONNECTED (columns reordered) ─ y
"""

from collections.abc import Sequence

import numpy as np

from npu_core.graph import Operator, Tensor
from npu_core.graph.operators import NPU_BINARY, NPU_UNARY, is_feature_map
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Edit, LocalRule, Refusal, RewriteContext, require

_REDUCTIONS = {"MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"}
_BY_AXIS = {"PAD": (1,), "PADV2": (1,), "MIRROR_PAD": (1,), "SLICE": (1, 2)}
"""The inputs that have an entry for each axis."""
_SPLIT_AXIS = {"SPLIT": 0, "SPLIT_V": 2}
_BROADCASTING = {*NPU_BINARY, "PRELU", "SQUARED_DIFFERENCE"}


def _transposed(context: RewriteContext, tensor: Tensor) -> tuple[Tensor, list[int]] | None:
    source = context.source(tensor, "TRANSPOSE")
    if source is None or not source.inputs[1].is_constant or not is_feature_map(tensor):
        return None
    order = (source.inputs[1].values % len(tensor.shape)).tolist()
    return (source.inputs[0], order) if source.inputs[0].quantisation == tensor.q else None


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    if operator.kind == "FULLY_CONNECTED":
        return _reorder_columns(context, operator)
    found = {tensor: pair for tensor in operator.activations if (pair := _transposed(context, tensor))}
    require(found and all(map(is_feature_map, operator.outputs)), "it does not follow a quantised transpose")
    moved, (x, order) = next(iter(found.items()))
    back, out = np.argsort(order).tolist(), Replacement(operator)
    if operator.kind not in {*_BROADCASTING, "CONCATENATION"}:
        require(operator.activations == [moved], "its parameters are computed at run time")
    if operator.kind == "TRANSPOSE":
        return out.edit(out.transpose(x, [order[axis] for axis in operator.inputs[1].values]), "two transposes joined")
    if operator.kind in _REDUCTIONS:
        return _reduce(out, x, order)
    require(len(operator.output.shape) == len(order), "it adds axes")
    inputs = [x if tensor is moved else tensor for tensor in operator.inputs]
    options = {"axis": order[operator.options.axis]} if operator.kind == "CONCATENATION" else {}
    if operator.kind in {*_BROADCASTING, "CONCATENATION"}:
        inputs = [_turn_back(out, tensor, found.get(tensor), order) for tensor in operator.inputs]
    for index in _BY_AXIS.get(operator.kind, ()):
        inputs[index] = out.constant(inputs[index].values[back], inputs[index].dtype)
    if (position := _SPLIT_AXIS.get(operator.kind)) is not None:
        inputs[position] = out.constant(order[int(inputs[position].values.item())])
    results = [out.tensor(y, [y.shape[axis] for axis in back]) for y in operator.outputs]
    out.operators.append(operator.like(inputs, results, **options))
    out.layer = moved
    for result, y in zip(results, operator.outputs, strict=True):
        out.write_to(out.add("TRANSPOSE", [result, out.constant(order)], out.tensor(y)), y)
    return Edit({operator: out.operators}, f"{operator.kind} before the transpose")


def _turn_back(
    out: Replacement, tensor: Tensor, source: tuple[Tensor, list[int]] | None, order: Sequence[int]
) -> Tensor:
    if source is not None and source[1] == order:
        return source[0]
    require(is_feature_map(tensor), "an operand is not quantised")
    back, shape = np.argsort(order).tolist(), (1,) * (len(order) - len(tensor.shape)) + tensor.shape
    if tensor.is_constant:
        return out.constant(tensor.values.reshape(shape).transpose(back), tensor.dtype, tensor.q)
    require(sum(size > 1 for size in shape) <= 1, "its other operand is not transposed alike")
    return out.reshape(tensor, [shape[axis] for axis in back])


def _reduce(out: Replacement, x: Tensor, order: Sequence[int]) -> Edit:
    operator = out.replaced
    axes = sorted({order[axis] for axis in operator.inputs[1].values.ravel()})
    left = [axis for axis in range(len(order)) if operator.options.keepDims or axis not in axes]
    result = out.repeat(operator, [x, out.constant(axes)], [1 if axis in axes else x.shape[axis] for axis in left])
    rest = [left.index(axis) for axis in order if axis in left]
    if operator.options.keepDims:  # stays a TRANSPOSE for now, so that what follows can pass it too
        result = out.add("TRANSPOSE", [result, out.constant(rest)], out.tensor(operator.output))
    else:
        result = out.transpose(result, rest)
    return out.edit(result, f"{operator.kind} before the transpose")


def _reorder_columns(context: RewriteContext, operator: Operator) -> Edit:
    flat, weights = operator.inputs[:2]
    flatten = context.source(flat, "RESHAPE")
    found = _transposed(context, flatten.inputs[0]) if flatten else None
    if found is None:
        raise Refusal("it does not follow a flattened transpose")
    x, order = found
    require(
        weights.is_constant and weights.dtype.itemsize == 1 and weights.dtype.kind in "iu", "its weights are not 8-bit"
    )
    require(
        weights.shape[1] == x.size and not operator.options.weightsFormat, "it does not read the whole tensor at once"
    )
    columns = np.argsort(np.arange(x.size).reshape(x.shape).transpose(order).ravel())
    out = Replacement(operator)
    inputs = [out.reshape(x, flat.shape, flat.quantisation), weights.derive("columns", data=weights.values[:, columns])]
    result = out.repeat(operator, inputs + operator.inputs[2:], operator.output.shape)
    return out.edit(result, "the transpose moved into the weights")


RULE = LocalRule(
    "transposes",
    "Transposes cancel, and what lay between them runs on the NPU",
    {
        *NPU_UNARY,
        *_BROADCASTING,
        *_REDUCTIONS,
        *_BY_AXIS,
        *_SPLIT_AXIS,
        "CONCATENATION",
        "TRANSPOSE",
        "FULLY_CONNECTED",
    },
    _rewrite,
    separable=False,
)
