"""Rewrites a program's in-place operations, such as `y[..., :2] += grid`, as ones that give new values.

A write to a view changes the tensor that it is a view of, and so every other view of that tensor. Those are taken
again, from the changed tensor, when they are next read.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from npu_core.importers.source import Node, Ref, substituted

_VIEWS = """
_unsafe_view alias alpha_dropout broadcast_to chunk detach dropout expand expand_as feature_alpha_dropout
feature_dropout flatten moveaxis movedim mT narrow numpy_T permute reshape reshape_as select slice split
split_with_sizes squeeze swapaxes t tensor_split transpose unbind unflatten unfold unsafe_chunk unsafe_split unsqueeze
view view_as
"""
VIEWS = frozenset(_VIEWS.split())
"""The operators whose results share their first argument's memory."""


def without_mutation(nodes: Sequence[Node], results: Sequence[Any]) -> tuple[list[Node], list[Any], set[str]]:
    """The new nodes and results, and the names of the tensors that were written."""
    rewriter = _Rewriter()
    for node in nodes:
        rewriter.visit(node)
    current = substituted(results, rewriter.read)
    return rewriter.nodes, current, rewriter.written


class _Rewriter:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.written: set[str] = set()
        self._views: dict[str, Node] = {}
        self._family: dict[str, list[str]] = {}
        self._target_of: dict[str, str] = {}
        self._latest: dict[str, str] = {}
        self._stale: set[str] = set()

    def visit(self, node: Node) -> None:
        writes = node.kind.endswith("_") and not node.kind.endswith("__") and "." not in node.kind
        first = node.arguments[0] if node.arguments else None
        kind = node.kind.removesuffix("_") if writes else node.kind
        self._append(replace(node, kind=kind))
        if not isinstance(first, Ref) or not node.outputs:
            return
        source = self._target_of.get(first.name, first.name)
        if kind in VIEWS:
            view = replace(node, kind=kind, arguments=[Ref(source), *node.arguments[1:]])
            self._views |= dict.fromkeys(node.outputs, view)
            self._family.setdefault(self._lineage(source)[-1], []).extend(node.outputs)
        elif writes:
            self._write(source, node)

    def read(self, name: str) -> Ref:
        name = self._target_of.get(name, name)
        if name in self._stale:
            view = self._views[name]
            self._stale -= set(view.outputs)
            self._latest |= dict(zip(view.outputs, self._repeat(view), strict=True))
        return Ref(self._latest.get(name, name))

    def _append(self, node: Node) -> None:
        arguments = substituted(node.arguments, self.read)
        keywords = {name: substituted(value, self.read) for name, value in node.keywords.items()}
        self.nodes.append(replace(node, arguments=arguments, keywords=keywords))

    def _repeat(self, node: Node) -> list[str]:
        """Append the node with new names for its results."""
        self._append(node)
        names = [f"{name}#{len(self.nodes)}" for name in node.outputs]
        self.nodes[-1] = replace(self.nodes[-1], outputs=names)
        return names

    def _lineage(self, name: str) -> list[str]:
        """The view, the one that it is a view of, and so on to the tensor that owns the memory."""
        names = [name]
        while names[-1] in self._views:
            names.append(self._views[names[-1]].arguments[0].name)
            if len(names) > len(self._views) + 1:
                raise ValueError(f"{name} is a view of itself")
        return names

    def _write(self, target: str, node: Node) -> None:
        *views, owner = self._lineage(target)
        whole = result = node.outputs[0]
        if views:
            [positions] = self._repeat(Node("npu_gate.positions", node.layer, [Ref(owner)], {}, ["positions"]))
            for name in reversed(views):
                view = self._views[name]
                names = self._repeat(replace(view, arguments=[Ref(positions), *view.arguments[1:]]))
                positions = names[view.outputs.index(name)]
            arguments = [Ref(owner), Ref(positions), Ref(result)]
            [whole] = self._repeat(Node("npu_gate.overwrite", node.layer, arguments, {}, [owner]))
        self._stale = (self._stale | set(self._family.get(owner, ()))) - {target}
        self._latest |= {owner: whole, target: result}
        self._target_of[result] = target
        self.written.add(owner)
