"""Structured pruning: drops whole channels, and refits the layers that read them by least squares.

A channel goes from every tensor of its group at once, so residual sums and depthwise layers stay whole.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from npu_core.compress.float_model.layer import MAX_BLOCK_COLUMNS, Layer
from npu_core.compress.float_model.network import Twin
from npu_core.compress.train.kfac import Curvature, inverse
from npu_core.graph import Array, Graph
from npu_core.schedule.rewriter.channel_groups import Channels, Group
from npu_core.schedule.rewriter.rule import Scene
from npu_core.target import Target

LEAST_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class Bundle:
    """A group of channels that can be pruned."""

    group: Group
    writers: list[Layer]
    readers: list[Layer]


def find_bundles(twin: Twin, target: Target) -> list[Bundle]:
    channels = Channels(Scene(twin.graph, target))
    alone = {layer.operators[0]: layer for layer in twin.layers if len(layer.operators) == 1}
    bundles = {group: Bundle(group, [], []) for group in channels.groups.values()}
    barred = {channels.groups[tensor] for tensor in (*twin.sources, *twin.ends) if tensor in channels.groups}
    for operator, found in channels.layers.items():
        read, written, layer = channels.groups[found.x], channels.groups[operator.output], alone.get(operator)
        if layer is None:
            barred |= {read, written}
            continue
        bundles[written].writers.append(layer)
        if found.mixes:
            bundles[read].readers.append(layer)
            if layer.weights.shape[1] > MAX_BLOCK_COLUMNS:
                barred.add(read)
    return [
        bundle
        for group, bundle in bundles.items()
        if bundle.readers and not group.is_fixed and group not in barred and group.channels > LEAST_CHANNELS
    ]


def rank_channels(bundle: Bundle, curvatures: Mapping[Layer, Curvature], most: float) -> tuple[Array, Array]:
    """Channels in the order in which to drop them, and the distortion after each, until it passes `most`.

    This is the optimal brain surgeon: each choice allows for the repair of all those before it.
    """
    count = bundle.group.channels
    inverses = [inverse(curvatures[layer].columns)[0].astype(np.float64) for layer in bundle.readers]
    weights = [np.linalg.cholesky(curvatures[layer].rows[0]).T @ layer.weights for layer in bundle.readers]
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
    """Leave these channels in the groups of the tensors at these places of `graph.tensors()`."""
    channels, tensors = Channels(Scene(graph, target)), graph.tensors()
    replacements, _ = channels.select({channels.groups[tensors[place]]: left for place, left in kept.items()}, {})
    for operator, (new,) in replacements.items():
        vars(operator).update(vars(new))  # layers know their operators by identity


def place_of(bundle: Bundle, graph: Graph) -> int:
    return graph.tensors().index(bundle.group.tensors[0])


def prune(
    twin: Twin, target: Target, curvatures: Mapping[Layer, Curvature], cuts: Sequence[tuple[Bundle, Array]]
) -> dict[Layer, Curvature]:
    """Leave each bundle the given channels. Returns the curvatures of what is left."""
    left = dict(curvatures)
    for bundle, channels in cuts:
        for layer in bundle.readers:
            old = left[layer]
            columns = _columns(channels, bundle.group.channels, layer.weights.shape[1])
            covariance, means = old.columns[0], old.means[0]
            inner = covariance[np.ix_(columns, columns)]
            weights = linalg.cho_solve(linalg.cho_factor(inner), covariance[columns] @ layer.weights.T).T
            layer.update(
                np.column_stack([weights, layer.matrix[:, -1] + layer.weights @ means - weights @ means[columns]])
            )
            layer.kept = None
            left[layer] = Curvature(old.rows, inner[None], means[None, columns])
        for layer in bundle.writers:
            old = left[layer]
            layer.update(layer.matrix[channels])
            layer.kept, layer.bias_offsets = None, [layer.bias_offsets[0][channels]]
            if layer.depthwise:
                left[layer] = Curvature(old.rows[channels], old.columns[channels], old.means[channels])
            else:
                left[layer] = Curvature(old.rows[:, channels[:, None], channels], old.columns, old.means)
    if cuts:
        narrow(twin.graph, target, {place_of(bundle, twin.graph): channels for bundle, channels in cuts})
        twin.rebuild()
    return left
