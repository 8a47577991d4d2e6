"""Copies into a concatenation by an elementwise operator, which is twice as quick as the pooling that Vela uses.

    x ─┬─ CONCATENATION ─ y          x ─┬─ MAXIMUM (with the least value) ─ CONCATENATION ─ y
       └─ …                             └─ …

A part is copied when it cannot be written in its place: it has other readers, or it is only a view of another tensor.
"""

from npu_core.graph import Operator, Tensor
from npu_core.graph.operators import RESHAPES, SLICES, is_feature_map
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require

_LEAST_VALUES = 1024  # a smaller copy is mostly waiting, whichever unit makes it


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    y = operator.output
    require(context.target.npu.family != "u85", "the NPU's own copies are as quick")
    require(is_feature_map(y) and len(y.shape) <= 4, "it does not join feature maps")

    def is_copied(x: Tensor) -> bool:
        is_view = x not in context.producers or context.source(x, "CONCATENATION", *RESHAPES, *SLICES)
        is_plain = x.quantisation == y.quantisation and x.size >= _LEAST_VALUES and not x.is_constant
        return is_plain and bool(is_view or not context.sole_reader(x))

    copied = list(filter(is_copied, operator.inputs))
    require(copied, "its parts are written in place")
    out = Replacement(operator)
    parts = [out.copy(x) if x in copied else x for x in operator.inputs]
    return out.edit(out.repeat(operator, parts, y.shape), f"{len(copied)} of {len(parts)} parts")


RULE = LocalRule(
    "quick_copies", "The parts of a concatenation are copied twice as quickly", {"CONCATENATION"}, _rewrite
)
