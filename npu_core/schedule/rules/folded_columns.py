"""Neighbouring columns of narrow tensors, folded into the channels.

A brick holds 16 channels, so a tensor of 8 is half padding, in memory and in every transfer; an image of 3 is read in
bursts of a few bytes. Seen as [H, W/2, 16] the same bytes fill their bricks, and the layers around them get kernels
that produce two pixels at once. A tensor whose writer and readers see different shapes is stored without padding.

    x [H, W, 3] ─ CONV_2D (→ 8) ─ DEPTHWISE ─ CONV_2D (1×1, → 16)
    x ─ RESHAPE [H, W/2, 6] ─ CONV_2D (→ 16) ─ RESHAPE [H, W, 8] ─ DEPTHWISE ─ RESHAPE [H, W/2, 16] ─ CONV_2D (→ 32) ─ …

All readers of a tensor must share one view, or Vela copies it. The views are therefore chosen together, for the least
estimated cycles.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from npu_core.graph import Array, Operator, Tensor
from npu_core.graph.operators import CONVOLUTIONS, NPU_BINARY, RESHAPES
from npu_core.hardware.rates import LANES
from npu_core.schedule.layout import BRICK_DEPTH, SHALLOW, Layout, plan_layouts
from npu_core.schedule.layout_cost import FeatureMap
from npu_core.schedule.rewriter.emit import Replacement, divisors
from npu_core.schedule.rewriter.rule import Edit, GraphRule, RewriteContext, require
from npu_core.schedule.rewriter.variable_elimination import minimise_sum
from npu_core.schedule.rewriter.views import TABLES, Viewable, view_shape, viewable

_DEEPEST_VIEW = 96
_FOLDS = (2, 3, 4, 5, 8, 16)
_CYCLES_FOR_A_BYTE_HELD = 0.02
"""Breaks ties in favour of memory."""
_DOUBT = 0.02
_DOUBT_CYCLES = 150
"""The estimates are rough, so a change has to promise this share and this many cycles."""


class _Form(NamedTuple):
    """How a tensor is stored, and the view that its readers have."""

    depth: int
    layout: Layout
    halved: bool = False
    """Taken out of bricks by a reader that works on the left and right halves apart, and not by a change of view."""


class _Problem:
    def __init__(self, context: RewriteContext) -> None:
        self.context, graph = context, context.graph
        self.nodes = {op: node for op in graph.operators if (node := viewable(context, op))}
        self.readers: defaultdict[Tensor, list[Operator]] = defaultdict(list)
        for operator in graph.operators:
            if not self._is_absorbed(operator):
                for tensor in self.nodes[operator].sources if operator in self.nodes else operator.activations:
                    self.readers[tensor].append(operator)
        placements = plan_layouts(graph, context.target.npu.family)
        tensors = dict.fromkeys(t for op, node in self.nodes.items() for t in (*node.sources, op.output))
        self.in_rows = {tensor for tensor in tensors if placements[tensor].layout is Layout.NHWC}
        self.shallow = {tensor for tensor in self.in_rows if placements[tensor].reason == SHALLOW}
        self.in_rows -= self.shallow
        self.halvers = {tensor: self._halver(tensor) for tensor in tensors}
        self.forms = {tensor: self._forms(tensor) for tensor in tensors}
        self.written: dict[Operator, Array] = {}
        """For each choice of forms around an operator, the best depth for it to write."""

    def _is_absorbed(self, pad: Operator) -> bool:
        if pad.kind != "PAD" or pad.output in self.context.graph.outputs:
            return False
        return all(
            op in self.nodes and pad.output not in self.nodes[op].sources for op in self.context.readers[pad.output]
        )

    def _halver(self, tensor: Tensor) -> Operator | None:
        able = (op for op in self.readers[tensor] if op in self.nodes and self.nodes[op].can_split_columns)
        return next((op for op in able if not self._is_fused(op.output)), None)

    def _is_fused(self, tensor: Tensor) -> bool:
        """Whether Vela never stores it, because its reader is an activation that the writer applies."""
        writer, reader = self.context.producers.get(tensor), self.context.sole_reader(tensor)
        plain = writer in self.nodes and writer and not getattr(writer.options, "fusedActivationFunction", 0)
        return bool(plain and reader and reader.kind in TABLES and tensor not in self.in_rows | self.shallow)

    def _forms(self, tensor: Tensor) -> list[_Form]:
        """The present form comes first."""
        channels, readers = tensor.shape[3], self.readers[tensor]
        free = tensor not in self.context.graph.outputs and all(op in self.nodes for op in readers)
        depths = _depths(tensor) if free else [channels]
        if self._is_fused(tensor):
            return [_Form(depth, Layout.NHCWB16) for depth in depths]
        if tensor in self.in_rows:
            return [_Form(depth, Layout.NHWC) for depth in depths]
        forms = [_Form(depth, layout) for depth in depths for layout in (Layout.NHCWB16, Layout.NHWC)]
        if tensor in self.shallow:
            return [form for form in forms if form.layout is Layout.NHWC or form.depth >= LANES]
        if self.halvers[tensor] and channels % BRICK_DEPTH and tensor.shape[2] > 1:
            forms.append(_Form(channels, Layout.NHWC, halved=True))
        return forms

    def _writable(self, tensor: Tensor, form: _Form) -> list[int]:
        reader = self.context.sole_reader(tensor)
        if reader and reader.kind == "CONCATENATION" and reader not in self.nodes:
            # It is written straight into its place, which a RESHAPE would turn into a copy.
            return [form.depth] if form == self.forms[tensor][0] else []
        if tensor in self.in_rows:
            return _depths(tensor)
        if form.layout is Layout.NHCWB16 or form.halved:
            return [form.depth]
        return [depth for depth in _depths(tensor) if depth != form.depth or (tensor in self.shallow and depth < LANES)]

    def _halves(self, operator: Operator, forms: Sequence[_Form]) -> bool:
        sources = self.nodes[operator].sources
        return any(form.halved and self.halvers[t] is operator for t, form in zip(sources, forms, strict=True))

    def _node_table(self, operator: Operator, node: Viewable) -> tuple[list[Tensor], Array]:
        tensors, y = [*node.sources, operator.output], operator.output
        costs = np.full([len(self.forms[tensor]) for tensor in tensors], np.inf)
        self.written[operator] = np.zeros(costs.shape, int)
        writable = [self._writable(y, form) for form in self.forms[y]]
        for position in np.ndindex(costs.shape[:-1]):
            forms = [self.forms[tensor][index] for tensor, index in zip(node.sources, position, strict=True)]
            halves = self._halves(operator, forms)
            if halves and any(form.layout is Layout.NHCWB16 for form in forms):
                continue
            inputs = [_feature_map(t, form.depth, form.layout) for t, form in zip(node.sources, forms, strict=True)]
            as_it_is = all(form.depth == tensor.shape[3] for tensor, form in zip(node.sources, forms, strict=True))
            known = {}
            for depth, layout in product(_depths(y), Layout):
                cycles = node.cycles(self.context.target, inputs, _feature_map(y, depth, layout))
                changed = halves or not as_it_is or depth != y.shape[3]
                cycles = np.inf if halves and depth != y.shape[3] else cycles + halves * _DOUBT_CYCLES
                known[depth, layout] = cycles * (1 + _DOUBT) + _DOUBT_CYCLES if changed else cycles
            for index, form in enumerate(self.forms[y]):
                options = [(known[depth, form.layout], depth) for depth in writable[index]]
                costs[*position, index], self.written[operator][*position, index] = min(options, default=(np.inf, 0))
        as_it_was = (0,) * costs.ndim
        if np.isinf(costs[as_it_was]):  # the estimates know no way to run it, but Vela may
            costs[as_it_was], self.written[operator][as_it_was] = 0, y.shape[3]
        return tensors, costs

    def _tensor_table(self, tensor: Tensor) -> tuple[list[Tensor], Array]:
        producer = self.context.producers.get(tensor)
        flexible = producer is None or producer in self.nodes or producer.kind in RESHAPES
        costs = [
            _feature_map(tensor, form.depth, form.layout).stored_bytes * _CYCLES_FOR_A_BYTE_HELD
            if flexible or tensor.shape[3] in self._writable(tensor, form)
            else np.inf
            for form in self.forms[tensor]
        ]
        return [tensor], np.array(costs)

    def solve(self) -> list[Edit]:
        tables = [self._node_table(*item) for item in self.nodes.items()]
        choices = minimise_sum(tables + [self._tensor_table(tensor) for tensor in self.forms])
        feasible = all(np.isfinite(costs[tuple(choices[t] for t in tensors)]) for tensors, costs in tables)
        require(feasible, "the graph is too tangled to choose views for")
        changed = {}
        for operator, node in self.nodes.items():
            forms = [self.forms[tensor][choices[tensor]] for tensor in node.sources]
            depth = int(self.written[operator][tuple(choices[t] for t in (*node.sources, operator.output))])
            depths, halves = [form.depth for form in forms], self._halves(operator, forms)
            if halves or [*depths, depth] != [tensor.shape[3] for tensor in (*node.sources, operator.output)]:
                changed[operator] = _emit(node, depths, depth, halves)
        require(changed, "every tensor is best as it is")
        return self._regions(changed, [tensor for tensor, choice in choices.items() if choice])

    def _regions(self, changed: Mapping[Operator, list[Operator]], reformed: Sequence[Tensor]) -> list[Edit]:
        """One edit for each set of operators that a tensor in a new form ties together."""
        regions = {operator: [operator] for operator in self.context.graph.operators}
        for tensor in reformed:
            users = [op for op in (self.context.producers.get(tensor), *self.readers[tensor]) if op is not None]
            joined = list(dict.fromkeys(member for user in users for member in regions[user]))
            regions.update(dict.fromkeys(joined, joined))
        edits = {}
        for operator in changed:
            members = regions[operator]
            if members[0] not in edits:
                replacements = {op: changed.get(op, [op]) for op in (operator, *members)}
                edits[members[0]] = Edit(replacements, f"{sum(op in changed for op in members)} layers in wider views")
        return list(edits.values())


def _depths(tensor: Tensor) -> list[int]:
    _, _, width, channels = tensor.shape
    deepest = _DEEPEST_VIEW if channels % BRICK_DEPTH else 4 * BRICK_DEPTH
    folds = [channels * fold for fold in _FOLDS if width % fold == 0 and channels * fold <= deepest]
    # A convolution may also read cells that cut pixels apart, which lets an RGB image or a 3×3 kernel fill its steps.
    cuts = [depth for depth in divisors(width * channels, 32) if depth % LANES == 0 and channels < LANES]
    cuts += [LANES] if channels in (2 * LANES, 3 * LANES) else []
    return list(dict.fromkeys([channels, *folds, *cuts]))


def _feature_map(tensor: Tensor, depth: int, layout: Layout) -> FeatureMap:
    return FeatureMap(view_shape(tensor, depth), layout, tensor.dtype.itemsize)


def _emit(node: Viewable, depths: Sequence[int], depth: int, halves: bool) -> list[Operator]:
    out = Replacement(node.operator)
    views = [out.reshape(x, (1, *view_shape(x, size))) for x, size in zip(node.sources, depths, strict=True)]
    if not halves:
        return out.finish(node.emit(out, views, depth))
    width = views[0].shape[2]
    spans = ((0, width // 2), (width // 2, width))
    return out.finish(out.concatenate([node.emit(out, [out.slice(x, 2, *s) for x in views], depth) for s in spans], 2))


RULE = GraphRule(
    "folded_columns",
    "Narrow tensors are stored and moved without padding, in full bursts",
    {*CONVOLUTIONS, *NPU_BINARY},
    lambda context: _Problem(context).solve(),
    reshapes=True,
)
