"""Walks a source graph, calling each node's operator, and gathers everything that cannot be imported."""

import inspect
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from npu_core.importers.lowering.selection import CANNOT_COMPARE, Threshold
from npu_core.importers.lowering.view import Lowering, Unsupported, View
from npu_core.importers.source import Block, Dialect, Node, live_nodes, substituted
from npu_core.support.errors import InputError

_NAMED_LAYERS = 50


@dataclass(frozen=True)
class _Unknown:
    """The result of a node that could not be imported, or that follows one."""

    is_computed: bool
    unsupported: tuple[Node, str] | None = None
    """Set for a result that cannot be computed, which matters only if it is used."""
    threshold: Threshold | None = None
    """Set if a choice between two values may use it all the same."""


class Interpreter:
    def __init__(self, out: Lowering, dialect: Dialect) -> None:
        self.out, self.dialect = out, dialect
        self._faults: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)

    def results(self, block: Block, inputs: Mapping[str, Any]) -> list[Any]:
        """The values of the block's results, or an error that lists every layer that cannot be imported."""
        with np.errstate(all="ignore"):
            results = self._run(block, ChainMap(dict(inputs)))
        if self._faults:
            raise InputError("\n".join(self._complaint()))
        return results

    def _run(self, block: Block, outer: ChainMap[str, Any]) -> list[Any]:
        scope = outer.new_child(dict(block.values))

        def value_of(name: str, chooses: bool = False) -> Any:
            if name not in scope:
                raise InputError(f"The model is damaged: {name!r} is read before anything has written it.")
            if isinstance(value := scope[name], _Unknown) and value.unsupported:
                if chooses and value.threshold:
                    return value.threshold
                self._note(*value.unsupported)
            return value

        for node in live_nodes(block):
            arguments = substituted(node.arguments, partial(value_of, chooses=node.kind.lower() == "where"))
            keywords = {name: substituted(value, value_of) for name, value in node.keywords.items()}
            results = self._node(node, arguments, keywords, scope, block.shapes)
            missing = _Unknown(True, (node, "one of its further results is used"))
            scope.update(
                {name: results[place] if place < len(results) else missing for place, name in enumerate(node.outputs)}
            )
        return list(substituted(block.results, value_of))

    def _node(
        self,
        node: Node,
        arguments: list[Any],
        keywords: dict[str, Any],
        scope: ChainMap[str, Any],
        shapes: Mapping[str, tuple[int, ...]],
    ) -> Sequence[Any]:
        operands = list(_flattened([*arguments, *keywords.values()]))
        is_computed = any(isinstance(each, View) or getattr(each, "is_computed", False) for each in operands)
        is_computed &= node.kind not in self.dialect.shape_only
        try:
            if node.kind not in self.dialect.operators or (is_computed and node.kind in self.dialect.constant_only):
                only_constants = "it is supported only on constants" if node.kind in self.dialect.operators else ""
                raise Unsupported(self.dialect.advice.get(node.kind, only_constants))
            if not any(isinstance(each, _Unknown) for each in operands):
                self.out.layer = node.layer
                results = self._call(node, arguments, keywords, operands)
                results = self._run(results[0], scope) if isinstance(results[0], Block) else results
                _check_shapes(node, results, shapes)
                if isinstance(results[0], Threshold):
                    return [_Unknown(True, (node, CANNOT_COMPARE), results[0])]
                return results
        except Unsupported as error:
            self._note(node, str(error))
        except (ValueError, IndexError, KeyError, TypeError, AttributeError, ArithmeticError, MemoryError) as error:
            self._note(node, f"its inputs or attributes are not valid: {error}")
        return [_Unknown(is_computed)] * len(node.outputs)

    def _call(self, node: Node, arguments: list[Any], keywords: dict[str, Any], operands: list[Any]) -> Sequence[Any]:
        operator, dialect = self.dialect.operators[node.kind], self.dialect
        try:
            inspect.signature(operator).bind(*arguments, **keywords)
        except TypeError as error:
            raise Unsupported(f"this form of it is unknown: {error}") from error
        grids = {each.stored_as for each in operands if isinstance(each, View)}
        grid = next(filter(None, grids), None)
        if grid is None or node.kind in dialect.takes_integers | dialect.shape_only:
            return _listed(operator(*arguments, **keywords))
        joins_constant = any(isinstance(each, np.ndarray) and each.dtype == grid.dtype for each in operands)
        if node.kind not in dialect.moves or len(grids) > 1 or joins_constant:
            raise Unsupported(f"it computes with {grid.dtype} values; convert or dequantise them first")
        results = _listed(operator(*_with_grid(arguments, None), **keywords))
        return list(_with_grid(results, grid))

    def _note(self, node: Node, reason: str) -> None:
        self._faults[node.kind, reason][node.layer] = None

    def _complaint(self) -> Iterator[str]:
        yield "These layers of the model cannot be imported:"
        for (kind, reason), layers in self._faults.items():
            more = f" and {len(layers) - _NAMED_LAYERS} more" if len(layers) > _NAMED_LAYERS else ""
            yield f"  {kind} at {', '.join(list(layers)[:_NAMED_LAYERS])}{more}: {reason or 'it is not supported'}."
        yield "Replace them, or export the model without them and do their work in your application."


def _flattened(argument: Any) -> Iterator[Any]:
    for part in argument:
        yield from _flattened(part) if isinstance(part, list) else [part]


def _listed(result: Any) -> list[Any]:
    results = result if isinstance(result, list | tuple) else [result]
    return [np.asarray(each) if isinstance(each, np.generic) else each for each in results]


def _with_grid(argument: Any, grid: Any) -> Any:
    if isinstance(argument, View):
        return replace(argument, stored_as=grid)
    return [_with_grid(part, grid) for part in argument] if isinstance(argument, list) else argument


def _check_shapes(node: Node, results: Sequence[Any], shapes: Mapping[str, tuple[int, ...]]) -> None:
    for name, result in zip(node.outputs, results, strict=False):
        if name in shapes and isinstance(result, View | np.ndarray) and result.shape != shapes[name]:
            raise Unsupported(f"it gives the shape {list(result.shape)}, and the file says {list(shapes[name])}")
