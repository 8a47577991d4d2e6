"""Prunes and clusters a quantised model to a stated sparsity and number of values."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npu_core.compress.float_model.layer import FloatLayer, Rounded, has_weights
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.methods.clustering import cluster_levels
from npu_core.compress.methods.gptq import Codebook, Gptq
from npu_core.compress.methods.sparsity import share_of_zeros, sparsify
from npu_core.compress.parameters import CompressionParameters
from npu_core.compress.train.distil import Teacher
from npu_core.compress.train.kfac import KroneckerFisher, estimate_fisher
from npu_core.compress.train.staged_rounding import round_in_stages
from npu_core.data import Dataset
from npu_core.graph import read_model
from npu_core.support.errors import InputError, ToolError
from npu_core.support.suggest import suggest
from npu_core.support.threads import serial_algebra
from npu_core.tasks import Task

logger = logging.getLogger(__name__)

_MOST_SAMPLES, _LEAST_SAMPLES, _WORK = 1024, 64, 25e9
_AT_ONCE = CompressionParameters(stage_shares=())
_CLUSTERED = 64  # a large layer with no more values than this was clustered on purpose


@dataclass(frozen=True)
class LayerWeights:
    """The sparsity and the clusters of one layer, as read from the finished file."""

    name: str
    weights: int
    sparsity: float
    distinct_values: int


@dataclass(frozen=True)
class Pruned:
    """A pruned and clustered model."""

    model: bytes
    layers: tuple[LayerWeights, ...]
    """The layers that were chosen."""
    calibration_samples: int
    """Zero if there was no data, and so no error compensation."""


def prune_and_cluster(
    model: bytes,
    calibration: Dataset | None,
    *,
    sparsity: float | None = None,
    clusters: int | None = None,
    layers: Sequence[str] | None = None,
    task: Task | None = None,
) -> Pruned:
    """Give each chosen layer at least `sparsity` zeros, short of all, and at most `clusters` values, zero included.

    `layers` are whole names, or parts of names between `/` and `;`; without them every layer is chosen.
    """
    if sparsity is not None and not 0 <= sparsity < 1:
        raise InputError(f"--sparsity is {sparsity}. Give the share of zeros, from 0 up to but not including 1.")
    if clusters is not None and not 2 <= clusters <= 256:
        raise InputError(f"--clusters is {clusters}. Give from 2 to 256, the values that an 8-bit weight can take.")
    network = FloatModel(read_model(model))
    chosen = _choose(network, layers)
    changing = [layer for layer in chosen if not _meets(_describe(layer), sparsity, clusters)]
    samples = 0

    def round_one(layer: FloatLayer, fisher: KroneckerFisher) -> None:
        _round_layer(layer, fisher, sparsity, clusters, originals[layer])

    originals = {layer: layer.finest() for layer in changing}
    with serial_algebra():
        if changing and calibration is not None:
            count = int(np.clip(_WORK // network.work_per_sample, _LEAST_SAMPLES, _MOST_SAMPLES))
            count = min(count, max(_LEAST_SAMPLES, 3 * len(calibration)))
            teacher = Teacher(network.copy(), calibration, task, most_samples=2 * count, most_held_out=8)
            logger.info("Measuring how each weight affects the output")
            numbers, samples = itertools.count(), min(2 * count, len(calibration))
            fishers = estimate_fisher(network, teacher, numbers, count)
            round_in_stages(network, fishers, teacher, numbers, round_one, changing, count // 2, _AT_ONCE)
        else:
            for layer in changing:
                round_one(layer, KroneckerFisher.flat(layer))
    result = network.export() if changing else model
    return Pruned(result, _checked(result, network, chosen, sparsity, clusters), samples)


def _choose(network: FloatModel, names: Sequence[str] | None) -> list[FloatLayer]:
    if not network.layers:
        raise InputError(
            "The model has no convolution or fully connected layer with 8-bit weights, so there is nothing to prune "
            "or cluster. Give a quantised model that Vela has not yet compiled."
        )
    if not names:
        return network.layers

    def is_called(layer: FloatLayer, name: str) -> bool:
        whole = (f"/{operator.layer.replace(';', '/')}/" for operator in layer.operators)
        return any(f"/{name.replace(';', '/')}/" in text for text in whole)

    for name in names:
        if not any(is_called(layer, name) for layer in network.layers):
            known = [layer.name for layer in network.layers]
            raise InputError(f"The model has no layer with weights called {name!r}. {suggest(name, known)}")
    return [layer for layer in network.layers if any(is_called(layer, name) for name in names)]


def _round_layer(
    layer: FloatLayer, fisher: KroneckerFisher, sparsity: float | None, clusters: int | None, given: Rounded
) -> None:
    old_levels = np.unique(given.integers)
    old_sparsity = float(np.mean(given.integers == 0))
    weights, kept = layer.weights, None
    if sparsity or old_sparsity > 0.1:  # zeros that training made are worth keeping
        weights, kept = sparsify(layer, fisher, share_of_zeros(max(sparsity or 0, old_sparsity)))
        layer.update(fisher.moved(layer, weights))
    gptq = Gptq(fisher)
    clustered = len(old_levels) <= min(_CLUSTERED, given.integers.size // 8)
    steps = given.steps if clustered else np.maximum(given.steps, layer.step_limits()[0])
    blocks, block_steps = layer.weight_blocks(weights), layer.row_blocks(steps)
    levels = np.union1d(old_levels, [0]) if clustered else np.arange(-127, 128)
    if clusters is not None and len(levels) > clusters:
        levels = cluster_levels(blocks, block_steps, gptq, clusters, with_zero=kept is not None)
    mask = None if kept is None else layer.weight_blocks(kept)
    integers = layer.joined(gptq.round(blocks, block_steps, Codebook.free(levels), mask))
    if not integers.any() and given.integers.any():
        largest = np.abs(given.real).argmax()
        integers.flat[largest] = np.clip(np.round(given.real / steps[:, None]).flat[largest], -127, 127) or 1
    rounded = Rounded(integers, steps)
    layer.update(fisher.moved(layer, rounded.real), rounded)


def _describe(layer: FloatLayer) -> LayerWeights:
    integers = layer.finest().integers
    return LayerWeights(layer.name, integers.size, float(np.mean(integers == 0)), len(np.unique(integers)))


def _meets(found: LayerWeights, sparsity: float | None, clusters: int | None) -> bool:
    zeros = round(found.sparsity * found.weights)
    wanted = min((sparsity or 0) * found.weights - 1e-9, found.weights - 1)
    return zeros >= wanted and found.distinct_values <= (clusters or found.distinct_values)


def _checked(
    result: bytes, network: FloatModel, chosen: Sequence[FloatLayer], sparsity: float | None, clusters: int | None
) -> tuple[LayerWeights, ...]:
    wanted = {operator for layer in chosen for operator in layer.operators}
    pairs = zip(network.graph.operators, read_model(result).graph.operators, strict=True)
    found = tuple(_describe(FloatLayer.of([new])) for old, new in pairs if old in wanted and has_weights(new))
    missed = [layer.name for layer in found if not _meets(layer, sparsity, clusters)]
    if missed or len(found) != len(wanted):
        raise ToolError(f"Pruning and clustering missed their targets in the finished file: {', '.join(missed)}.")
    return found
