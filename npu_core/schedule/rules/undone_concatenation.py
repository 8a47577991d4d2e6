"""A split that only takes apart what a concatenation joined earlier.

YOLO heads join each scale's boxes and scores, join the scales, and then split boxes from scores again. Each of those is
a copy of the whole head, which also has to be held twice.

    boxes, scores ─ CONCATENATION ─ RESHAPE ─ CONCATENATION (scales) ─ SPLIT ─ all boxes, all scores

    boxes ── RESHAPE ─ CONCATENATION (scales) ─ all boxes
    scores ─ RESHAPE ─ CONCATENATION (scales) ─ all scores
"""

import math
from itertools import accumulate

from npu_core.graph import Operator, Tensor
from npu_core.graph.operators import NPU_UNARY, RESHAPES, SLICES, is_feature_map
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Edit, LocalRule, Refusal, RewriteContext, is_ordinary, require
from npu_core.schedule.slices import boxes_of

_LONGEST_PATH = 8


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    boxes = boxes_of(operator)
    require(len(boxes) == len(operator.outputs), "it is not a plain slice")
    (whole,), out = operator.activations, Replacement(operator)
    passed: list[Operator] = []
    for part, corner in boxes:
        cut = [axis for axis, size in enumerate(whole.shape) if part.shape[axis] != size]
        require(len(cut) == 1, "it does not cut along one axis")
        start = corner[cut[0] - len(whole.shape)]
        result = _part(context, out, passed, whole, cut[0], range(start, start + part.shape[cut[0]]), _LONGEST_PATH)
        out.write_to(result, part)
    return Edit({operator: out.operators} | {op: [op] for op in passed}, f"{len(set(passed))} operators run in parts")


def _part(
    context: RewriteContext, out: Replacement, passed: list[Operator], whole: Tensor, axis: int, span: range, reach: int
) -> Tensor:
    """`span` of an axis of `whole`, made from the parts that `whole` was made from. Operators join `passed`."""
    source = context.source(whole, "CONCATENATION", "TRANSPOSE", *RESHAPES, *NPU_UNARY)
    if source is None or not reach or not is_ordinary(source) or whole in context.graph.outputs:
        raise Refusal("its input does not come from a concatenation along the same axis")
    require(all(map(is_feature_map, [whole, *source.activations])) and source.activations, "it is not quantised")
    readers = context.readers[whole]
    require(all(op.kind in SLICES for op in readers) or reach < _LONGEST_PATH, "the whole tensor is needed too")
    passed.append(source)
    x, shape = source.inputs[0], (*whole.shape[:axis], len(span), *whole.shape[axis + 1 :])

    def of(tensor: Tensor, along: int) -> Tensor:
        return _part(context, out, passed, tensor, along, span, reach - 1)

    if source.kind == "CONCATENATION":
        if source.options.axis % len(shape) != axis:
            return out.repeat(source, [of(tensor, axis) for tensor in source.inputs], shape)
        edges = list(accumulate((tensor.shape[axis] for tensor in source.inputs), initial=0))
        require(span.start in edges and span.stop in edges, "it cuts through a part")
        parts = source.inputs[edges.index(span.start) : edges.index(span.stop)]
        is_plain = len(parts) == 1 and parts[0].q == whole.q and not source.options.fusedActivationFunction
        require(not any(part.is_constant for part in parts), "a part is constant")
        return parts[0] if is_plain else out.repeat(source, parts, shape)
    require(source.activations == [x], "its parameters are computed at run time")
    if source.kind == "TRANSPOSE":
        return out.repeat(source, [of(x, int(source.inputs[1].values[axis]) % len(shape)), source.inputs[1]], shape)
    if source.kind in NPU_UNARY:
        return out.repeat(source, [of(x, axis)], shape)
    place = (math.prod(whole.shape[:axis]), whole.shape[axis])
    along = [index for index, size in enumerate(x.shape) if (math.prod(x.shape[:index]), size) == place]
    require(along, "a RESHAPE mixes the axis with another")
    inner = of(x, along[0])
    with out.working_for(source.layer):
        return out.reshape(inner, shape, whole.q)


RULE = LocalRule(
    "undone_concatenation", "Parts that are split again later are never joined", SLICES, _rewrite, separable=False
)
