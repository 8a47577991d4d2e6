"""Gathers what the planner chooses from: the model's costs now, and each change of shape with its loss and gain."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from npu_core.compress.float_model.layer import FloatLayer
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.methods.channel_pruning import (
    CoupledChannels,
    PruneChannels,
    find_coupled_channels,
    narrow,
    place_of,
    rank_channels,
)
from npu_core.compress.methods.low_rank import LowRank, LowRankFactors, possible_splits, split_operator, weights_share
from npu_core.compress.methods.rounding import forecast, regridding_loss, stream_bytes
from npu_core.compress.methods.sparsity import Sparsify24, sparsify_2_4, suits_2_4
from npu_core.compress.parameters import CompressionParameters, Method
from npu_core.compress.plan.allocate import PRICES, CostTable, Option, Shares
from npu_core.compress.plan.probe import Reshaping, operator_cycles, probe_cycles
from npu_core.compress.train.kfac import Fishers
from npu_core.estimate import Judge
from npu_core.graph import Array, Graph, Operator, Tensor
from npu_core.hardware.rates import LANES, SCALE_BYTES, bytes_per_cycle
from npu_core.schedule.layout import Layout, stored_bytes
from npu_core.support.threads import parallel_map
from npu_core.vela import VelaOptions

Item = TypeVar("Item")

_COMMAND_BYTES = 160  # of the command stream, for one more operator
_NOTICEABLE_WAIT = 0.02
_GROWTH_SLACK = 1.05


class CandidateGenerator:
    """The cost table of a float model, and the changes of shape that it allows.

    Cycles are known only if `timed`. The Fisher matrices come from this many `samples`.
    """

    def __init__(
        self,
        network: FloatModel,
        fishers: Fishers,
        judge: Judge,
        options: VelaOptions,
        parameters: CompressionParameters,
        *,
        timed: bool,
        samples: int,
    ) -> None:
        self._distinct_samples = parameters.views_of_a_sample * samples
        self.network, self.fishers, self.judge, self.options, self.timed = network, fishers, judge, options, timed
        self.parameters, self.operators = parameters, network.graph.operators
        self.slot = {layer: self.operators.index(layer.operators[0]) for layer in network.layers}
        """The position of each layer's first operator, to which its weights are charged."""
        self._sparse = _sparse_positions(network)
        self._saliency: dict[FloatLayer, Array] = {}
        self.table = self._table()

    def compute_cycles_of(self, network: FloatModel) -> Array | None:
        """What each operator of an edited copy takes with blank weights, or None if more of them run on the CPU."""
        reshapings: list[tuple[Reshaping, set[int]]] = [(lambda _: None, _sparse_positions(network))]
        return probe_cycles(network.model, self.judge, self.options, reshapings, self._cpu_operators)[0]

    def _probe(self, reshapings: Sequence[tuple[Reshaping, set[int]]]) -> list[Array | None]:
        return probe_cycles(self.network.model, self.judge, self.options, reshapings, self._cpu_operators)

    def _table(self) -> CostTable:
        count, target = len(self.operators), self.judge.target
        streams, distortions, growth = np.zeros((3, count, len(PRICES)))
        scales = np.zeros(count)
        forecasts = parallel_map(lambda layer: forecast(layer, self.fishers[layer], PRICES[1:]), self.network.layers)
        for (layer, slot), (sizes, losses, saliency) in zip(self.slot.items(), forecasts, strict=True):
            self._saliency[layer] = saliency
            now = stream_bytes(layer, layer.finest().integers, target.npu)
            streams[slot], distortions[slot, 1:] = np.append(now, np.minimum(sizes, now)), losses
            most = _GROWTH_SLACK * layer.given_bytes
            if not self.parameters.allows(Method.ROUNDING):
                growth[slot, 1:] = np.inf
            elif now > most >= streams[slot, -1]:
                growth[slot, streams[slot] > most] = np.inf
            scales[slot] = SCALE_BYTES * len(layer.matrix) * len(layer.operators)
        built = self.judge.judge(self.network.export(), self.options)
        self._cpu_operators = built.figures.cpu_operators
        actual = operator_cycles(built.build, count)
        blank = self._probe([(lambda _: None, self._sparse)])[0] if self.timed else None
        compute = actual if blank is None else blank
        waiting = np.maximum(actual - compute, 0)
        for layer, slot in self.slot.items():
            waiting[slot] = sum(waiting[self.operators.index(operator)] for operator in layer.operators)
        waiting *= waiting > _NOTICEABLE_WAIT * actual
        speed = bytes_per_cycle(target, target.system.constants)
        reading = np.maximum(streams[:, 0] / speed, waiting) + 1e-9
        exposed = np.minimum(waiting / reading, np.where(reading > compute, self.parameters.first_slice, 1))
        return CostTable(
            streams,
            distortions,
            scales,
            max(built.figures.flash_bytes - streams[:, 0].sum() - scales.sum(), 0),
            compute,
            reading / np.maximum(streams[:, 0], 1) * (waiting > 0),
            exposed,
            (reading - waiting) / np.maximum(compute, 1),
            self._live_bytes({}),
            growth,
        )

    def _live_bytes(self, depths: Mapping[Tensor, int]) -> Array:
        def size(tensor: Tensor) -> int:
            shape = (*tensor.shape[:-1], depths[tensor]) if tensor in depths else tensor.shape
            layout = Layout.NHCWB16 if len(shape) == 4 and tensor not in self.network.graph.inputs else Layout.NHWC
            return stored_bytes(shape, tensor.dtype.itemsize, layout)

        return np.array([sum(map(size, (*op.activations, *op.outputs))) for op in self.operators], float)

    def choices(self, budget: float) -> list[list[Option]]:
        """The changes of shape that lose no more than `budget` each. Those of one list exclude each other."""
        prunes = self.parameters.allows(Method.CHANNEL_PRUNING)
        groups = find_coupled_channels(self.network, self.judge.target) if prunes else []
        cuts = parallel_map(lambda coupled: self._cuts(coupled, budget), groups)
        others = parallel_map(lambda layer: self._splits(layer, budget) + self._patterns(layer), self.network.layers)
        choices = [options for options in (*cuts, *others) if options]
        return self._timed(choices) if self.timed else choices

    def _cuts(self, coupled: CoupledChannels, budget: float) -> list[Option]:
        order, losses = rank_channels(coupled, self.fishers, budget)
        # A reader with about as many inputs as it has seen vectors is repaired better on those than on new ones.
        crowding = max(layer.weights.shape[1] / layer.positions for layer in coupled.readers) / self._distinct_samples
        losses *= max(1, 2 * crowding)
        losses += sum(regridding_loss(layer, self.fishers[layer]) for layer in coupled.readers if layer.rounded)
        count = coupled.group.channels
        step = LANES if self.timed else 1
        widths = [
            w for w in range(count - 1, count - len(order) - 1, -1) if w % step == 0 and losses[count - w] <= budget
        ]
        free = sum(losses[count - width] - losses[0] < budget / 1000 for width in widths)
        options, most = [], self.parameters.most_widths
        for width in _spread(widths[max(free - 1, 0) :], most if self.timed else 4 * most):
            channels = np.sort(np.setdiff1d(np.arange(count), order[: count - width]))
            shares = Shares.whole(len(self.operators))
            for layer in coupled.writers:
                shares.weights[self.slot[layer]] *= _share(self._saliency[layer], budget, count, 0, channels)
                shares.scales[self.slot[layer]] = width / count
            for layer in coupled.readers:
                shares.weights[self.slot[layer]] *= _share(self._saliency[layer], budget, count, 1, channels)
            live = self._live_bytes(dict.fromkeys(coupled.group.tensors, width)) / np.maximum(self.table.live_bytes, 1)
            options.append(Option(PruneChannels(coupled, channels), losses[count - width], replace(shares, live=live)))
        return options

    def _splits(self, layer: FloatLayer, budget: float) -> list[Option]:
        slot, fisher, options = self.slot[layer], self.fishers[layer], []
        possible = possible_splits(layer) if self.parameters.allows(Method.LOW_RANK) else []
        for by_axes in (False, True):
            splits = [split for split in possible if split.by_axes == by_axes]
            losses = LowRankFactors(layer, fisher, by_axes, splits[-1].rank).distortions if splits else np.zeros(0)
            splits = [
                split for split in reversed(splits) if split.rank <= len(losses) and losses[split.rank - 1] <= budget
            ]
            for split in _spread(splits, self.parameters.most_ranks):
                shares = Shares.whole(len(self.operators))
                shares.weights[slot] = weights_share(layer, split) * self.parameters.factor_bits
                shares.scales[slot] += (SCALE_BYTES * split.rank + _COMMAND_BYTES) / self.table.scale_bytes[slot]
                options.append(Option(LowRank(layer, split), losses[split.rank - 1], shares))
        return options

    def _patterns(self, layer: FloatLayer) -> list[Option]:
        is_useful = self.timed and self.judge.target.npu.family == "u85" and self.parameters.allows(Method.SPARSITY_2_4)
        if not (is_useful and layer.kept is None and suits_2_4(layer)):
            return []
        shares, fisher = Shares.whole(len(self.operators)), self.fishers[layer]
        shares.weights[self.slot[layer]] = self.parameters.sparse_bits
        loss = fisher.distortion(layer.weight_blocks(sparsify_2_4(layer, fisher)[0] - layer.weights))
        return [Option(Sparsify24(layer), loss, shares)]

    def _touched(self, change: object) -> set[int]:
        if isinstance(change, PruneChannels):
            tensors = set(change.coupled.group.tensors)
            return {i for i, op in enumerate(self.operators) if not tensors.isdisjoint(op.inputs + op.outputs)}
        assert isinstance(change, LowRank | Sparsify24)
        return {self.slot[change.layer]}

    def _timed(self, choices: Sequence[Sequence[Option]]) -> list[list[Option]]:
        """The options that compile, with their cycles. Changes that share no operator are compiled together."""
        probes: list[tuple[set[int], list[Option]]] = []
        for option in (option for options in choices for option in options):
            touched = self._touched(option.change)
            probe = next((probe for probe in probes if touched.isdisjoint(probe[0])), None)
            if probe is None:
                probes.append(probe := (set(), []))
            probe[0].update(touched)
            probe[1].append(option)
        requests: list[tuple[Reshaping, set[int]]] = []
        for _, options in probes:
            changes = [option.change for option in options]
            sparse = {self.slot[c.layer] for c in changes if isinstance(c, Sparsify24)}
            requests.append((partial(self._reshape, changes), self._sparse | sparse))
        compiled = set()
        for (_, options), cycles in zip(probes, self._probe(requests), strict=True):
            if cycles is None:
                continue
            for option in options:
                places = sorted(self._touched(option.change))
                option.shares.compute[places] = (cycles[places] + 1) / (self.table.compute_cycles[places] + 1)
                compiled.add(id(option))
        return [[option for option in options if id(option) in compiled] for options in choices]

    def _reshape(self, changes: Sequence[object], graph: Graph) -> dict[Operator, Operator]:
        cuts = {place_of(c.coupled, self.network.graph): c.channels for c in changes if isinstance(c, PruneChannels)}
        if cuts:
            narrow(graph, self.judge.target, cuts)
        splits = [(graph.operators[self.slot[c.layer]], c.split) for c in changes if isinstance(c, LowRank)]
        return {piece: whole for whole, split in splits for piece in split_operator(graph, whole, split)}


def _sparse_positions(network: FloatModel) -> set[int]:
    return {network.graph.operators.index(layer.operators[0]) for layer in network.layers if layer.kept is not None}


def _spread(items: list[Item], most: int) -> list[Item]:
    """At most `most` of the items, with the first and the last."""
    return [items[i] for i in np.unique(np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int))]


def _share(saliency: Array, budget: float, count: int, axis: int, channels: Array) -> float:
    """The share of a layer's bits that belongs to these channels."""
    bits = np.log1p(saliency * (saliency.size * 10 / budget)).sum(axis=1 - axis).reshape(-1, count).sum(axis=0) + 1e-9
    return float(bits[channels].sum() / bits.sum())
