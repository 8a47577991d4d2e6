"""The shape arithmetic that a dynamic batch axis leaves behind, worked out in advance.

It runs on the CPU, and so does every operator whose shape it computes. A board runs one sample of one size.

    x ─ SHAPE ─ STRIDED_SLICE ─ PACK ─┐
    x ─────────────────────────────── RESHAPE ─ y          x ─ RESHAPE (constant) ─ y
"""

from dataclasses import replace

import numpy as np

from npu_core.graph import ABSENT, Graph, Model, Tensor, write_model
from npu_core.graph.operators import NPU_BINARY, RESHAPES, RESIZES, SLICES
from npu_core.graph.reference import ReferenceRunner
from npu_core.schedule.rewriter.rule import Edit, GraphRule, Refusal, RewriteContext, require
from npu_core.support.errors import InputError

_PURE = (
    (NPU_BINARY | RESHAPES | SLICES)
    | {"DIV", "FLOOR_DIV", "FLOOR_MOD", "REDUCE_PROD", "CAST"}
    | {"RANGE", "FILL", "PACK", "CONCATENATION", "GATHER"}
)
_DYNAMIC = {"WHERE", "UNIQUE", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "CUSTOM", "IF", "WHILE"}
"""The size of their result depends on the data."""
_SIZED_BY_INPUT = (
    dict.fromkeys(RESHAPES | RESIZES | {"SLICE", "STRIDED_SLICE", "TILE", "PAD", "BROADCAST_TO"}, slice(1, None))
    | dict.fromkeys(["PADV2", "MIRROR_PAD", "SPLIT_V", "TRANSPOSE", "TOPK_V2", "ONE_HOT"], slice(1, 2))
    | dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "ARG_MAX"], slice(1, 2))
    | {"TRANSPOSE_CONV": slice(1), "FILL": slice(1), "SPLIT": slice(1), "RANGE": slice(None)}
)
"""The inputs that say how large an operator's result is."""


def _plan(context: RewriteContext) -> list[Edit]:
    graph = context.graph
    known: set[Tensor] = set()
    for step in graph.operators:
        unknown = [tensor for tensor in step.activations if tensor not in known]
        sizes = step.inputs[_SIZED_BY_INPUT.get(step.kind, slice(0))]
        require(step.kind not in _DYNAMIC and not set(sizes) & set(unknown), "some shapes depend on the data")
        if step.kind == "SHAPE" or (step.kind in _PURE and step.activations and not unknown):
            known.update(step.outputs)
    require(known.isdisjoint(graph.outputs), "a shape is an output")
    # Converters declare 1 for every size that they could not infer, so one run has to tell the real ones.
    computed = [tensor for tensor in context.producers if tensor.dtype.kind in "iufb"]
    try:
        runner = ReferenceRunner(write_model(Model([Graph(graph.inputs, computed, graph.operators)])))
        results = runner.run([np.zeros((1, *tensor.shape), tensor.dtype) for tensor in graph.inputs])
    except InputError as error:
        raise Refusal("the reference kernels cannot run the model") from error
    fixed = {ABSENT: ABSENT}
    for tensor, (value,) in zip(computed, results, strict=True):
        if tensor in graph.outputs:
            require(value.shape == tensor.shape, "an output's declared shape is not its real one")
        else:
            data = np.array(value) if tensor in known else None
            fixed[tensor] = replace(tensor, shape=value.shape, shape_signature=None, data=data)
    replacements = {
        step: [step.like([fixed.get(t, t) for t in step.inputs], [fixed.get(t, t) for t in step.outputs])]
        if known.isdisjoint(step.outputs)
        else []
        for step in graph.operators
    }
    return [Edit(replacements, f"{sum(not kept for kept in replacements.values())} operators worked out in advance")]


RULE = GraphRule(
    "static_shapes", "Shapes are constants, so their users run on the NPU", {"SHAPE"}, _plan, separable=False
)
