"""Changes the order in which a model's outputs are computed, so that large ones do not wait through the peak.

Vela starts from the last output. A tensor on the way to that one is made to wait for one element of other outputs.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npu_core.graph import Model, Tensor
from npu_core.graph.builder import Emitter
from npu_core.schedule.slices import is_plain
from npu_core.schedule.tiling.execution_order import ExecutionOrder, execution_order_of
from npu_core.schedule.tiling.parameters import TilingParameters
from npu_core.schedule.tiling.pieces import Piece, TileEmitter

_WORTH_TRYING = 0.995


def order_outputs(model: Model, flow: ExecutionOrder, parameters: TilingParameters) -> tuple[Model, int]:
    """The model with its outputs computed in a better order, and the number of them that were placed."""
    outputs = list(dict.fromkeys(model.graph.outputs))
    gate = _gate(flow) if 1 < len(outputs) <= parameters.most_ordered_outputs else None
    movable = [y for y in outputs[:-1] if gate and is_plain(y) and y.dtype == gate.dtype and y in flow.writers]
    if gate is None or not movable:
        return model, 0

    def pressure(order: Sequence[Tensor]) -> float:
        return _pressure(execution_order_of(waiting_for(model, gate, order).graph))

    # One pass of insertions, from Vela's own order.
    order = movable[::-1]
    for output in movable:
        rest = [y for y in order if y is not output]
        order = min([order, *([*rest[:at], output, *rest[at:]] for at in range(len(order)))], key=pressure)
    gains = pressure(order) < _WORTH_TRYING * _pressure(flow)
    return (waiting_for(model, gate, order), len(order)) if gains else (model, 0)


def _gate(flow: ExecutionOrder) -> Tensor | None:
    """The smallest tensor of the chain that leads to the last output and to nothing else."""
    tensor, chain = flow.graph.outputs[-1], []
    while tensor in flow.writers and len(flow.readers[tensor]) == 1 and is_plain(tensor):
        node = flow.nodes[flow.writers[tensor]]
        if node.operator.outputs != [tensor]:
            break
        chain.append(tensor)
        if len(node.sources) != 1:
            break
        tensor = node.sources[0]
    return min(chain, key=lambda each: each.nbytes, default=None)


def waiting_for(model: Model, gate: Tensor, early: Sequence[Tensor]) -> Model:
    """The model in which `gate` is not ready until the `early` tensors are, none of which may depend on it."""
    writer, before = model.graph.producers()[gate], gate.derive("early")
    out, tiles = Emitter(gate), TileEmitter()
    corners = [out.window(y, [0] * len(y.shape), [1] * len(y.shape)) for y in early]
    corners = [out.reshape(corner, [1] * len(gate.shape)) for corner in corners]
    tiles.copy(Piece.whole(before), [Piece.whole(corner) for corner in corners])
    tiles.operators[-1].outputs = [gate]
    # The file's order must suit the reference kernels, so all that follows from the gate goes last.
    waiting, later = {gate}, []
    for operator in model.graph.operators:
        if not waiting.isdisjoint(operator.inputs):
            waiting.update(operator.outputs)
            later.append(operator)
    first = [op.like(op.inputs, [before]) if op is writer else op for op in model.graph.operators if op not in later]
    graph = replace(model.graph, operators=[*first, *out.operators, *tiles.operators, *later])
    return replace(model, subgraphs=[graph, *model.subgraphs[1:]])


def _pressure(flow: ExecutionOrder) -> float:
    """A smooth maximum of the bytes that are live while each node runs: tiles can lower the true one, at a price."""
    live = np.zeros(len(flow.nodes) + 1)
    for tensor, readers in flow.readers.items():
        live[flow.writers.get(tensor, 0) : readers[-1] + 1] += tensor.nbytes * (not tensor.is_constant)
    return float(np.linalg.norm(live, 4))
