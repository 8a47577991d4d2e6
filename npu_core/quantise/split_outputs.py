"""Gives quantities of unlike sizes, such as a detector's boxes and scores, an output each, and so a scale each."""

import math
from dataclasses import dataclass, replace

import numpy as np

from npu_core.graph import Graph, Model, Operator, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import RESHAPES
from npu_core.quantise.ranges import Ranges

#: Neighbouring parts whose ranges are within this factor stay together.
_UNLIKE = 4.0


@dataclass(frozen=True)
class _Joined:
    """An output that is a concatenation, perhaps reshaped or transposed afterwards."""

    concatenation: Operator
    moves: list[tuple[Operator, int]]
    """Each later operator, with the axis of its output that the parts lie along."""


def can_split(graph: Graph, output: Tensor) -> bool:
    return _trace(graph, output) is not None


def split_outputs(model: Model, ranges: Ranges) -> tuple[Model, list[str]]:
    """A copy of the float model with the pieces of each such output in its place, and a sentence for each output."""
    result, changes = model.copy(), []
    graph, positions = result.graph, []
    reaches = {
        new: max(map(abs, ranges.get(old, (0, 0))))
        for old, new in zip(model.graph.tensors(), graph.tensors(), strict=True)
    }
    outputs: list[Tensor] = []
    for output in graph.outputs:
        joined = _trace(graph, output)
        pieces = _pieces(graph, joined, output, reaches) if joined else [output]
        positions.append(range(len(outputs), len(outputs) + len(pieces)))
        outputs += pieces
        if len(pieces) > 1:
            described = " and ".join(f"{piece.name} {list(piece.shape)}" for piece in pieces)
            changes.append(f"The output {output.name} was split into {described}, each with its own scale.")
    graph.outputs = outputs
    graph.remove_dead_operators()
    for index, signature in enumerate(result.signatures):
        named = [
            (f"{name}_{number}" if len(positions[old]) > 1 else name, new)
            for name, old in signature.outputs
            for number, new in enumerate(positions[old])
        ]
        result.signatures[index] = replace(signature, outputs=tuple(named))
    return result, changes


def _trace(graph: Graph, output: Tensor) -> _Joined | None:
    producers, chain, tensor = graph.producers(), list[Operator](), output
    while tensor in producers and producers[tensor].kind in RESHAPES | {"TRANSPOSE"}:
        chain.insert(0, producers[tensor])
        tensor = chain[0].inputs[0]
    concatenation = producers.get(tensor)
    if concatenation is None or concatenation.kind != "CONCATENATION" or concatenation.options.fusedActivationFunction:
        return None
    axis, moves = concatenation.options.axis % len(tensor.shape), []
    for move in chain:
        before, after = move.inputs[0].shape, move.output.shape
        if move.kind == "TRANSPOSE":
            places = np.flatnonzero(move.inputs[1].values % len(before) == axis).tolist()
        else:
            leading = math.prod(before[:axis])
            places = [n for n, size in enumerate(after) if size == before[axis] and math.prod(after[:n]) == leading]
        if not places:
            return None
        moves.append((move, axis := places[0]))
    return _Joined(concatenation, moves)


def _pieces(graph: Graph, joined: _Joined, output: Tensor, reaches: dict[Tensor, float]) -> list[Tensor]:
    runs: list[list[Tensor]] = []
    for part in joined.concatenation.inputs:
        together = [reaches[tensor] for tensor in (*runs[-1], part)] if runs else []
        if together and max(together) <= _UNLIKE * min(together):
            runs[-1].append(part)
        else:
            runs.append([part])
    if len(runs) == 1 or any(all(part.is_constant for part in run) for run in runs):
        return [output]
    out, axis, pieces = Emitter(output), joined.concatenation.options.axis, []
    for number, run in enumerate(runs):
        piece = out.concatenate(run, axis % len(run[0].shape))
        size = piece.shape[axis]
        for move, place in joined.moves:
            shape = (*move.output.shape[:place], size, *move.output.shape[place + 1 :])
            is_transpose = move.kind == "TRANSPOSE"
            piece = out.repeat(move, [piece, move.inputs[1]], shape) if is_transpose else out.reshape(piece, shape)
        if piece in run:  # it keeps its own name for the report's layers
            piece = out.add("RESHAPE", [piece, out.constant(piece.shape)], out.tensor(piece))
        piece.name = f"{output.name}_{number}"
        pieces.append(piece)
    graph.operators += out.operators
    return pieces
