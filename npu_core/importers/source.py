"""A model as its file states it: what both readers give the importer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npu_core.graph import Array


@dataclass(frozen=True)
class Ref:
    """The name of a value, among a node's arguments."""

    name: str


@dataclass(frozen=True)
class Node:
    """A call of `Dialect.operators[kind]`. Arguments may hold references, also inside lists."""

    kind: str
    layer: str
    """The user's name for the layer."""
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    outputs: Sequence[str]
    """An empty name stands for a result that is not wanted."""


@dataclass(frozen=True)
class Block:
    """Nodes in the order in which they run. An operator that returns a block has it run in its place."""

    nodes: Sequence[Node]
    results: Sequence[Any]
    values: Mapping[str, Any] = field(default_factory=dict)
    """What is known before it runs: constants, and the arguments of a call."""
    parameters: Sequence[str] = ()
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The shapes that the exporter saw, which the results must have."""


@dataclass(frozen=True)
class SourceInput:
    name: str
    shape: tuple[int | str, ...] | None
    """A free axis is its name, which may be empty. None if even the number of axes is unknown."""
    dtype: np.dtype[Any]
    allowed: Mapping[int, range] = field(default_factory=dict)
    """For some free axes, the sizes that the model was exported for."""


@dataclass(frozen=True)
class Dialect:
    """The operators of a file format."""

    operators: Mapping[str, Callable[..., Any]]
    constant_only: frozenset[str]
    """Those that are computed at import, and so cannot take a value that depends on the model's input."""
    shape_only: frozenset[str]
    """Those that read only their input's shape."""
    moves: frozenset[str]
    """Those that treat a quantised value's integers as they treat its real values."""
    takes_integers: frozenset[str]
    """The others that accept a quantised value's integers."""
    advice: Mapping[str, str]
    """What to do about some operators that are missing."""


Runner = Callable[[Sequence[Array]], list[Array]]


@dataclass(frozen=True)
class Oracle:
    """An independent implementation of the file's format, to check the import against."""

    name: str
    run: Runner
    is_half_precision: bool


@dataclass(frozen=True)
class SourceModel:
    inputs: Sequence[SourceInput]
    body: Block
    output_names: Sequence[str | None]
    """None where the user gave no name."""
    dialect: Dialect
    open_oracle: Callable[[], Oracle] | None = None


def references(argument: Any) -> Iterator[str]:
    """The names that an argument refers to."""
    if isinstance(argument, Ref):
        yield argument.name
    elif isinstance(argument, Node):
        yield from references([*argument.arguments, *argument.keywords.values()])
    elif isinstance(argument, Block):
        yield from references([*argument.nodes, *argument.results])
    elif isinstance(argument, list | tuple):
        for part in argument:
            yield from references(part)


def substituted(argument: Any, replacement: Callable[[str], Any]) -> Any:
    """The argument with each reference replaced."""
    if isinstance(argument, Ref):
        return replacement(argument.name)
    return [substituted(part, replacement) for part in argument] if isinstance(argument, list | tuple) else argument


def live_nodes(block: Block) -> list[Node]:
    """The nodes that the block's results depend on."""
    needed, live = set(references(block.results)), []
    for node in reversed(block.nodes):
        if not needed.isdisjoint(node.outputs):
            live.append(node)
            needed.update(references(node))
    return live[::-1]
