"""Structured pruning: drops whole channels, and refits the layers that read them by least squares.

A channel goes from every tensor of its group at once, so residual sums and depthwise layers stay whole.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from npu_core.compress.float_model.layer import MAX_BLOCK_COLUMNS, FloatLayer, Rounded
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.train.kfac import Fishers, KroneckerFisher, inverse
from npu_core.graph import Array, Graph
from npu_core.schedule.rewriter.channel_groups import Channels, Group
from npu_core.schedule.rewriter.rule import RewriteContext
from npu_core.target import Target

LEAST_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class CoupledChannels:
    """Channels that several tensors share, and so can only lose together, with the layers on both sides."""

    group: Group
    writers: list[FloatLayer]
    readers: list[FloatLayer]


@dataclass(frozen=True, eq=False)
class PruneChannels:
    """The change that leaves a group only these channels."""

    coupled: CoupledChannels
    channels: Array


def find_coupled_channels(network: FloatModel, target: Target) -> list[CoupledChannels]:
    channels = Channels(RewriteContext(network.graph, target))
    alone = {layer.operators[0]: layer for layer in network.layers if len(layer.operators) == 1}
    groups = {group: CoupledChannels(group, [], []) for group in channels.groups.values()}
    barred = {channels.groups[tensor] for tensor in (*network.sources, *network.outputs) if tensor in channels.groups}
    for operator, found in channels.layers.items():
        read, written, layer = channels.groups[found.x], channels.groups[operator.output], alone.get(operator)
        if layer is None:
            barred |= {read, written}
            continue
        groups[written].writers.append(layer)
        if found.mixes:
            groups[read].readers.append(layer)
            if layer.weights.shape[1] > MAX_BLOCK_COLUMNS:
                barred.add(read)
    return [
        coupled
        for group, coupled in groups.items()
        if coupled.readers and not group.is_fixed and group not in barred and group.channels > LEAST_CHANNELS
    ]


def rank_channels(coupled: CoupledChannels, fishers: Fishers, most: float) -> tuple[Array, Array]:
    """Channels in the order in which to drop them, and the distortion after each, until it passes `most`.

    This is the optimal brain surgeon: each choice allows for the repair of all those before it.
    """
    count = coupled.group.channels
    inverses = [inverse(fishers[layer].input_factor)[0].astype(np.float64) for layer in coupled.readers]
    weights = [np.linalg.cholesky(fishers[layer].output_factor[0]).T @ layer.weights for layer in coupled.readers]
    order: list[int] = []
    totals = [0.0]
    while len(order) < count - LEAST_CHANNELS and totals[-1] <= most:
        left = np.setdiff1d(np.arange(count), order)
        costs = np.sum([_costs(*pair, left, count) for pair in zip(weights, inverses, strict=True)], axis=0)
        picked = np.argsort(costs, kind="stable")[: max(1, len(left) // 32)]
        cost = 0.0
        for matrix, spread in zip(weights, inverses, strict=True):
            columns = _columns(left[picked], count, len(spread))
            root = np.linalg.inv(np.linalg.cholesky(spread[np.ix_(columns, columns)]))
            lost, along = matrix[:, columns] @ root.T, root @ spread[columns]
            cost += float(np.square(lost).sum()) / 2
            matrix -= lost @ along
            spread -= along.T @ along
        order += left[picked].tolist()
        totals += np.linspace(totals[-1], totals[-1] + cost, len(picked) + 1)[1:].tolist()
    return np.array(order, np.int64), np.array(totals)


def _columns(channels: Array, count: int, width: int) -> Array:
    return np.asarray((np.arange(0, width, count)[:, None] + channels).reshape(-1))


def _costs(weights: Array, spread: Array, channels: Array, count: int) -> Array:
    taps = len(spread) // count
    blocks = spread.reshape(taps, count, taps, count)[:, channels, :, channels]
    lines = weights.reshape(len(weights), taps, count)[:, :, channels].transpose(2, 1, 0)
    return np.asarray(np.einsum("cab,cab->c", np.linalg.inv(blocks), lines @ lines.mT))


def narrow(graph: Graph, target: Target, kept: Mapping[int, Array]) -> None:
    """Keep only these channels in the groups of the tensors at these places of `graph.tensors()`."""
    channels, tensors = Channels(RewriteContext(graph, target)), graph.tensors()
    replacements, _ = channels.select({channels.groups[tensors[place]]: left for place, left in kept.items()}, {})
    for operator, (new,) in replacements.items():
        vars(operator).update(vars(new))  # layers know their operators by identity


def place_of(coupled: CoupledChannels, graph: Graph) -> int:
    """A number that names the group in copies of the graph too."""
    return graph.tensors().index(coupled.group.tensors[0])


def prune(network: FloatModel, target: Target, fishers: Fishers, cuts: Sequence[PruneChannels]) -> Fishers:
    """Make the changes in place. Returns the Fisher matrices of what is left."""
    left = dict(fishers)
    for coupled, channels in ((cut.coupled, cut.channels) for cut in cuts):
        for layer in coupled.readers:
            old = left[layer]
            columns = _columns(channels, coupled.group.channels, layer.weights.shape[1])
            covariance, means = old.input_factor[0], old.means[0]
            inner = covariance[np.ix_(columns, columns)]
            weights = linalg.cho_solve(linalg.cho_factor(inner), covariance[columns] @ layer.weights.T).T
            layer.update(
                np.column_stack([weights, layer.matrix[:, -1] + layer.weights @ means - weights @ means[columns]])
            )
            layer.kept = None
            left[layer] = KroneckerFisher(old.output_factor, inner[None], means[None, columns])
        for layer in coupled.writers:
            old = left[layer]
            rounded = layer.rounded and Rounded(layer.rounded.integers[channels], layer.rounded.steps[channels])
            layer.update(layer.matrix[channels], rounded)
            layer.kept, layer.bias_offsets = None, [layer.bias_offsets[0][channels]]
            if layer.depthwise:
                left[layer] = KroneckerFisher(*(array[channels] for array in vars(old).values()))
            else:
                left[layer] = replace(old, output_factor=old.output_factor[:, channels[:, None], channels])
    if cuts:
        narrow(network.graph, target, {place_of(cut.coupled, network.graph): cut.channels for cut in cuts})
        network.rebuild()
    return left
