"""What a rule is, and how one is run over a graph."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from npu_core.graph import Graph, Model, Operator, Tensor
from npu_core.graph.operators import NPU_POOLS, REDUCTIONS, RESIZES, WEIGHTED
from npu_core.schedule.rewriter.shared_weights import separate_shared_weights
from npu_core.target import Target

_WITH_OPTIONS = (
    WEIGHTED | NPU_POOLS | RESIZES | REDUCTIONS | {"CONCATENATION", "SOFTMAX", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"}
)


class Refusal(Exception):
    """Why a rule leaves an operator as it is."""


def require(holds: object, reason: str) -> None:
    if not holds:
        raise Refusal(reason)


class RewriteContext:
    """A graph as a rule sees it. Rules only read it; what they want changed they return as an `Edit`."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target = graph, target
        self.producers, self.readers = graph.producers(), graph.consumers()

    def apply(self, edit: Edit) -> None:
        graph = self.graph
        graph.operators = [new for old in graph.operators for new in edit.replacements.get(old, [old])]
        graph.remove_dead_operators()
        _write_results_directly(graph, {new for operators in edit.replacements.values() for new in operators})
        self.producers, self.readers = graph.producers(), graph.consumers()

    def source(self, tensor: Tensor, *kinds: str) -> Operator | None:
        """The producer of `tensor`, if it is of one of these kinds."""
        producer = self.producers.get(tensor)
        return producer if producer is not None and producer.kind in kinds else None

    def sole_reader(self, tensor: Tensor) -> Operator | None:
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 and tensor not in self.graph.outputs else None


@dataclass(frozen=True)
class Edit:
    """A change to a graph: each operator gives way to its replacements, and dead operators are dropped."""

    replacements: Mapping[Operator, Sequence[Operator]]
    detail: str


@dataclass(frozen=True)
class Change:
    layers: tuple[str, ...]
    """The layers that were rewritten. The first identifies the site."""
    detail: str


@dataclass(frozen=True)
class Rewritten:
    model: Model
    changes: tuple[Change, ...]


@dataclass(frozen=True)
class Rule(ABC):
    name: str
    summary: str
    """The physical cause of the gain, in a line for reports."""
    kinds: Collection[str]
    """It applies only to graphs with one of these operators."""
    _: KW_ONLY
    separable: bool = True
    """Whether each site gains or loses on its own, so that the losers can be skipped."""
    reshapes: bool = False
    """Whether it moves large tensors out of bricks, which ends Vela's cascades there."""

    def apply(self, model: Model, target: Target, skip: Collection[str] = frozenset()) -> Rewritten | None:
        """A rewritten copy of `model`, or None if nothing matches. Sites at the layers in `skip` are left."""
        return self._run(model, target, skip, {})

    def refusals(self, model: Model, target: Target) -> dict[str, str]:
        """The reason why the rule leaves each layer that it considers and does not change."""
        reasons: dict[str, str] = {}
        self._run(model, target, (), reasons)
        return reasons

    @abstractmethod
    def _edits(self, context: RewriteContext, skip: Collection[str], reasons: dict[str, str]) -> Iterator[Edit]:
        """The rule's edits. Each is applied before the next is asked for."""

    def _run(self, model: Model, target: Target, skip: Collection[str], reasons: dict[str, str]) -> Rewritten | None:
        if not any(operator.kind in self.kinds for operator in model.graph.operators):
            return None
        model = model.copy()
        context, changes, untouched = RewriteContext(model.graph, target), [], set(model.graph.operators)
        for edit in self._edits(context, skip, reasons):
            changes.append(Change(tuple(dict.fromkeys(op.layer for op in edit.replacements)), edit.detail))
            context.apply(edit)
        if not changes:
            return None
        if not separate_shared_weights(model.graph, untouched):
            reasons[changes[0].layers[0]] = "Vela would mix up the biases of two layers with equal weights"
            return None
        _join_reshapes(model.graph)
        return Rewritten(model, tuple(changes))


@dataclass(frozen=True)
class LocalRule(Rule):
    rewrite: Callable[[RewriteContext, Operator], Edit]
    """Tried at each operator of the rule's kinds, in order. Raises `Refusal` where it does not apply."""

    def _edits(self, context: RewriteContext, skip: Collection[str], reasons: dict[str, str]) -> Iterator[Edit]:
        for operator in [op for op in context.graph.operators if op.kind in self.kinds and op.layer not in skip]:
            if operator.outputs and context.producers.get(operator.output) is operator:  # or an earlier edit took it
                try:
                    require(is_ordinary(operator), "it uses a variable or lacks its options")
                    edit = self.rewrite(context, operator)
                    yield Edit({operator: [operator], **edit.replacements}, edit.detail)  # the site comes first
                except Refusal as refusal:
                    reasons[operator.layer] = str(refusal)


@dataclass(frozen=True)
class GraphRule(Rule):
    plan: Callable[[RewriteContext], Sequence[Edit]]
    """Looks at the whole graph once. Its edits replace different operators."""

    def _edits(self, context: RewriteContext, skip: Collection[str], reasons: dict[str, str]) -> Iterator[Edit]:
        try:
            yield from (edit for edit in self.plan(context) if next(iter(edit.replacements)).layer not in skip)
        except Refusal as refusal:
            reasons[next(op.layer for op in context.graph.operators if op.kind in self.kinds)] = str(refusal)


def is_ordinary(operator: Operator) -> bool:
    stateless = not any(tensor.is_variable for tensor in operator.inputs + operator.outputs)
    return stateless and (operator.options is not None or operator.kind not in _WITH_OPTIONS)


def _write_results_directly(graph: Graph, made: Collection[Operator]) -> None:
    """Drop each new RESHAPE that only renames a new result. The tensor that remains is named for its writer's layer."""
    for reshape in [op for op in graph.operators if op in made and op.kind == "RESHAPE"]:
        result, final = reshape.inputs[0], reshape.output
        if (result.shape, result.quantisation) != (final.shape, final.quantisation):
            continue
        writer = next((op for op in made if result in op.outputs), None)
        if writer and graph.consumers()[result] == [reshape] and {result, final}.isdisjoint(graph.outputs):
            writer.outputs = [final if tensor is result else tensor for tensor in writer.outputs]
            final.name = result.name
            graph.operators.remove(reshape)


def _join_reshapes(graph: Graph) -> None:
    """Leave one RESHAPE where edits have left several, side by side or in a row, and none where it changes nothing.

    Vela copies a tensor that is reshaped for only one of its readers, so a stray one is not free.
    """
    reshapes = [op for op in graph.operators if op.kind == "RESHAPE" and len(op.activations) == 1 and is_ordinary(op)]
    first: dict[tuple[object, ...], Tensor] = {}
    for operator in reshapes:
        result = operator.output
        twin = first.setdefault((operator.inputs[0], result.shape, result.quantisation), result)
        if twin is not result:
            graph.redirect(result, twin)
    graph.remove_dead_operators()
    producers, readers = graph.producers(), graph.consumers()
    for operator in reshapes:
        source, result = operator.inputs[0], operator.output
        if producers.get(source) in reshapes and len(readers[source]) == 1 and source not in graph.outputs:
            source = producers[source].inputs[0]
            operator.inputs = [source, *operator.inputs[1:]]
        if (source.shape, source.quantisation) == (result.shape, result.quantisation):
            graph.redirect(result, source)
    graph.remove_dead_operators()
