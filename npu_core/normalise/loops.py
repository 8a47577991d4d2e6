"""Unrolls loops of a fixed length, and inlines branches that are decided in advance and composite operators.

Keras exports a recurrent layer as a WHILE loop over time steps, which neither the quantiser nor an Ethos-U55 can enter.
"""

from collections.abc import Sequence
from dataclasses import replace

from npu_core.graph import Graph, Model, Operator, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import is_pure
from npu_core.normalise.folding import Folder

MAX_UNROLLED_OPERATORS = 10_000
_MAX_NESTING = 16


class _NotStaticError(Exception):
    """The subgraph cannot be inlined, so its caller stays as it is."""


class Inliner:
    """Passes a model's first graph through a `Folder`, with copies of subgraphs in place of their callers."""

    def __init__(self, model: Model) -> None:
        self.folder = Folder()
        self.loop_lengths: list[int] = []
        self.inlined = 0
        self._model = model
        self._copies = 0
        self._made: dict[tuple[object, ...], list[Tensor]] = {}

    def run(self) -> None:
        graph, values = self._model.graph, dict[Tensor, Tensor]()
        for operator in graph.operators:
            operator.inputs = [values.get(tensor, tensor) for tensor in operator.inputs]
            results = self._expand(operator, nesting=0)
            if results is None:
                self.folder.add(operator)
                continue
            for tensor, result in zip(operator.outputs, results, strict=True):
                values[tensor] = result
                self.folder.note_change(result)
                if tensor in graph.outputs:
                    tensor.shape = result.shape
                    self.folder.add(Emitter(tensor).write_to(result, tensor)[0])
        graph.operators = self.folder.operators

    def _expand(self, operator: Operator, nesting: int) -> list[Tensor] | None:
        """The tensors that hold a caller's results once it is inlined, or None if it is not."""
        before = len(self.folder.operators), len(self.loop_lengths), self.inlined
        try:
            results = self._results(operator, nesting + 1)
            if results is not None:
                _require_alike(operator.outputs, results)
                self.inlined += 1
        except _NotStaticError:
            del self.folder.operators[before[0] :], self.loop_lengths[before[1] :]
            self.inlined, self._made = before[2], {}
            return None
        return results

    def _results(self, operator: Operator, nesting: int) -> list[Tensor] | None:
        options, values = operator.options, operator.inputs
        if operator.kind == "STABLEHLO_COMPOSITE":
            return self._inline(options.decompositionSubgraphIndex, values, nesting)
        if operator.kind == "IF":
            branch = options.thenSubgraphIndex if _decided(values[0]) else options.elseSubgraphIndex
            return self._inline(branch, values[1:], nesting)
        if operator.kind != "WHILE":
            return None
        for turns in range(MAX_UNROLLED_OPERATORS):
            if not _decided(self._inline(options.condSubgraphIndex, values, nesting)[0]):
                self.loop_lengths.append(turns)
                return values
            values = self._inline(options.bodySubgraphIndex, values, nesting)
        raise _NotStaticError

    def _inline(self, index: int, arguments: Sequence[Tensor], nesting: int) -> list[Tensor]:
        if nesting > _MAX_NESTING or len(self.folder.operators) > MAX_UNROLLED_OPERATORS:
            raise _NotStaticError
        graph: Graph = self._model.subgraphs[index]
        _require_alike(graph.inputs, arguments)
        values = dict(zip(graph.inputs, arguments, strict=True))
        for template in graph.operators:
            results = self._copy(template, [values.get(tensor, tensor) for tensor in template.inputs], nesting)
            values.update(zip(template.outputs, results, strict=True))
        return [values.get(tensor, tensor) for tensor in graph.outputs]

    def _copy(self, template: Operator, inputs: list[Tensor], nesting: int) -> list[Tensor]:
        """What does not change from one turn to the next is computed once."""
        key = (template, *inputs)
        if key not in self._made or not is_pure(template):
            self._copies += 1
            outputs = [replace(t, name=t.derive(f"turn{self._copies}").name) for t in template.outputs]
            operator = template.like(inputs, outputs)
            results = self._expand(operator, nesting)
            if results is None:
                self.folder.add(operator, template)
            self._made[key] = outputs if results is None else results
        return self._made[key]


def _decided(condition: Tensor) -> bool:
    if not condition.is_constant or condition.size != 1:
        raise _NotStaticError
    return bool(condition.values.item())


def _require_alike(declared: Sequence[Tensor], given: Sequence[Tensor]) -> None:
    """A call copies bytes, so inlining it is exact only where both sides read them alike."""
    if [(t.dtype, t.quantisation) for t in declared] != [(t.dtype, t.quantisation) for t in given]:
        raise _NotStaticError
