"""Gathers what the planner chooses from: the model's costs now, and each change of shape with its loss and gain."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from npu_core.compress.float_model.layer import Layer
from npu_core.compress.float_model.network import Twin
from npu_core.compress.methods.channel_pruning import Bundle, find_bundles, narrow, place_of, rank_channels
from npu_core.compress.methods.early_stride import halve, possible_halvings
from npu_core.compress.methods.low_rank import Factors, Split, possible_splits, split_operator, weights_share
from npu_core.compress.methods.rounding import forecast, stream_bytes
from npu_core.compress.methods.sparsity import can_halve, halved
from npu_core.compress.plan.allocate import PRICES, Ledger, Option, Shares
from npu_core.compress.plan.probe import Reshaping, operator_cycles, probe_cycles
from npu_core.compress.train.distil import Teacher
from npu_core.compress.train.kfac import Curvature
from npu_core.estimate import Judge
from npu_core.graph import Array, Graph, Operator, Tensor
from npu_core.schedule.layout import Layout, stored_bytes
from npu_core.support.threads import in_parallel
from npu_core.vela import VelaOptions

Item = TypeVar("Item")

_SCALE_BYTES = 10  # a bias and a scale for each output channel
_COMMAND_BYTES = 160  # of the command stream, for one more operator
_NPU_DEPTH = 8  # the NPU takes channels eight at a time
_MOST_WIDTHS, _MOST_RANKS = 5, 3
_FACTOR_BITS = 1.2  # a factor's weight takes more bits than one of the layer that it came from
_HALVED_BITS = 0.8
_FIRST_SLICE = 0.15  # of a layer's weights, which must arrive before it can start
_NOTICEABLE_WAIT = 0.02
_GLANCE_SAMPLES, _GLANCE_WORK, _GLANCE_SLACK = 32, 50_000_000, 3


@dataclass(frozen=True, eq=False)
class Cut:
    bundle: Bundle
    channels: Array


@dataclass(frozen=True)
class Recast:
    """A layer split in two or, without a split, given the 2:4 pattern."""

    layer: Layer
    split: Split | None


class Survey:
    """Cycles are compiled for, and so known, only if `timed`."""

    def __init__(
        self, twin: Twin, curvatures: Mapping[Layer, Curvature], judge: Judge, options: VelaOptions, *, timed: bool
    ) -> None:
        self.twin, self.curvatures, self.judge, self.options, self.timed = twin, curvatures, judge, options, timed
        self.operators = twin.graph.operators
        self.slot = {layer: self.operators.index(layer.operators[0]) for layer in twin.layers}
        self._halved = {self.slot[layer] for layer in twin.layers if layer.kept is not None}
        self._stakes: dict[Layer, Array] = {}
        self.ledger = self._ledger()

    def _probe(self, reshapings: Sequence[tuple[Reshaping, set[int]]]) -> list[Array | None]:
        return probe_cycles(self.twin.model, self.judge, self.options, reshapings)

    def _ledger(self) -> Ledger:
        count, target = len(self.operators), self.judge.target
        streams, distortions = np.zeros((2, count, len(PRICES)))
        scales = np.zeros(count)
        forecasts = in_parallel(lambda layer: forecast(layer, self.curvatures[layer], PRICES[1:]), self.twin.layers)
        for (layer, slot), (sizes, losses, stakes) in zip(self.slot.items(), forecasts, strict=True):
            self._stakes[layer] = stakes
            now = stream_bytes(layer, layer.finest().integers, target.npu)
            streams[slot], distortions[slot, 1:] = np.append(now, np.minimum(sizes, now)), losses
            scales[slot] = _SCALE_BYTES * len(layer.matrix) * len(layer.operators)
        built = self.judge.judge(self.twin.export(), self.options)
        actual = operator_cycles(built.build, count)
        blank = self._probe([(lambda _: None, self._halved)])[0] if self.timed else None
        compute = actual if blank is None else blank
        waiting = np.maximum(actual - compute, 0)
        for layer, slot in self.slot.items():
            waiting[slot] = sum(waiting[self.operators.index(operator)] for operator in layer.operators)
        waiting *= waiting > _NOTICEABLE_WAIT * actual
        timing = target.system.timing(target.system.constants)
        speed = target.npu.axi_bytes * timing.clock_scale * timing.ports_used
        reading = np.maximum(streams[:, 0] / speed, waiting) + 1e-9
        exposed = np.minimum(waiting / reading, np.where(reading > compute, _FIRST_SLICE, 1))
        return Ledger(
            streams,
            distortions,
            scales,
            max(built.figures.flash_bytes - streams[:, 0].sum() - scales.sum(), 0),
            compute,
            reading / np.maximum(streams[:, 0], 1) * (waiting > 0),
            exposed,
            (reading - waiting) / np.maximum(compute, 1),
            self._live_bytes({}),
        )

    def _live_bytes(self, depths: Mapping[Tensor, int]) -> Array:
        def size(tensor: Tensor) -> int:
            shape = (*tensor.shape[:-1], depths[tensor]) if tensor in depths else tensor.shape
            layout = Layout.NHCWB16 if len(shape) == 4 and tensor not in self.twin.graph.inputs else Layout.NHWC
            return stored_bytes(shape, tensor.dtype.itemsize, layout)

        return np.array([sum(map(size, (*op.activations, *op.outputs))) for op in self.operators], float)

    def choices(self, room: float) -> list[list[Option]]:
        """The changes of shape that lose no more than `room` each."""
        bundles = find_bundles(self.twin, self.judge.target)
        cuts = list(in_parallel(lambda bundle: self._cuts(bundle, room), bundles))
        recasts = list(in_parallel(lambda layer: self._recasts(layer, room), self.twin.layers))
        choices = [options for options in (*cuts, *recasts) if options]
        return self._timed(choices) if self.timed else choices

    def _cuts(self, bundle: Bundle, room: float) -> list[Option]:
        order, losses = rank_channels(bundle, self.curvatures, room)
        count = bundle.group.channels
        step = _NPU_DEPTH if self.timed else 1
        widths = [
            w for w in range(count - 1, count - len(order) - 1, -1) if w % step == 0 and losses[count - w] <= room
        ]
        free = sum(losses[count - width] < room / 1000 for width in widths)
        options = []
        for width in _spread(widths[max(free - 1, 0) :], _MOST_WIDTHS if self.timed else 4 * _MOST_WIDTHS):
            channels = np.sort(np.setdiff1d(np.arange(count), order[: count - width]))
            shares = Shares.whole(len(self.operators))
            for layer in bundle.writers:
                shares.weights[self.slot[layer]] *= _share(self._stakes[layer], room, len(layer.matrix), 0, channels)
                shares.scales[self.slot[layer]] = width / count
            for layer in bundle.readers:
                shares.weights[self.slot[layer]] *= _share(self._stakes[layer], room, count, 1, channels)
            live = self._live_bytes(dict.fromkeys(bundle.group.tensors, width)) / np.maximum(self.ledger.live_bytes, 1)
            options.append(Option(Cut(bundle, channels), losses[count - width], replace(shares, live=live)))
        return options

    def _recasts(self, layer: Layer, room: float) -> list[Option]:
        slot, curvature, options = self.slot[layer], self.curvatures[layer], []
        for by_axes in (False, True):
            splits = [split for split in possible_splits(layer) if split.by_axes == by_axes]
            losses = Factors(layer, curvature, by_axes, splits[-1].rank).distortions if splits else np.zeros(0)
            splits = [
                split for split in reversed(splits) if split.rank <= len(losses) and losses[split.rank - 1] <= room
            ]
            for split in _spread(splits, _MOST_RANKS):
                shares = Shares.whole(len(self.operators))
                shares.weights[slot] = weights_share(layer, split) * _FACTOR_BITS
                shares.scales[slot] += (_SCALE_BYTES * split.rank + _COMMAND_BYTES) / self.ledger.scale_bytes[slot]
                options.append(Option(Recast(layer, split), losses[split.rank - 1], shares))
        if self.timed and self.judge.target.npu.family == "u85" and layer.kept is None and can_halve(layer):
            shares = Shares.whole(len(self.operators))
            shares.weights[slot] = _HALVED_BITS
            loss = curvature.distortion(layer.weight_blocks(halved(layer, curvature)[0] - layer.weights))
            options.append(Option(Recast(layer, None), loss, shares))
        return options

    def halvings(self, teacher: Teacher, room: float) -> list[Option]:
        """No curvature foretells what these lose, so each is tried: on a few samples, and then on all."""
        glance = max(1, _GLANCE_SAMPLES // teacher.shard // (1 + self.twin.work_per_sample // _GLANCE_WORK))
        possible, options = possible_halvings(self.twin) if self.timed else [], []
        now = {shards: teacher.distortion(self.twin, shards) for shards in (glance, None) if possible}
        for halving in possible:
            twin = self.twin.copy()
            halve(twin, halving)
            if teacher.distortion(twin, glance) - now[glance] > _GLANCE_SLACK * room:
                continue
            loss = max(teacher.distortion(twin) - now[None], now[None] / 10)
            (cycles,) = probe_cycles(twin.model, self.judge, self.options, [(lambda _: None, self._halved)])
            if loss <= room and cycles is not None:
                compute = (cycles + 1) / (self.ledger.compute_cycles + 1)
                options.append(Option(halving, loss, replace(Shares.whole(len(compute)), compute=compute)))
        return options

    def _touched(self, change: object) -> set[int]:
        if isinstance(change, Cut):
            tensors = set(change.bundle.group.tensors)
            return {i for i, op in enumerate(self.operators) if not tensors.isdisjoint(op.inputs + op.outputs)}
        assert isinstance(change, Recast)
        return {self.slot[change.layer]}

    def _timed(self, choices: Sequence[Sequence[Option]]) -> list[list[Option]]:
        """Changes that share no operator are compiled together, so the probes do not multiply with the layers."""
        probes: list[tuple[set[int], list[Option]]] = []
        for option in (option for options in choices for option in options):
            touched = self._touched(option.change)
            probe = next((probe for probe in probes if touched.isdisjoint(probe[0])), None)
            if probe is None:
                probes.append(probe := (set(), []))
            probe[0].update(touched)
            probe[1].append(option)
        requests: list[tuple[Reshaping, set[int]]] = [(lambda _: None, self._halved)]
        for _, options in probes:
            changes = [option.change for option in options]
            halving = {self.slot[c.layer] for c in changes if isinstance(c, Recast) and c.split is None}
            requests.append((partial(self._reshape, changes), self._halved | halving))
        compiled = set()
        for (_, options), cycles in zip(probes, self._probe(requests)[1:], strict=True):
            if cycles is None:
                continue
            for option in options:
                places = sorted(self._touched(option.change))
                option.shares.compute[places] = (cycles[places] + 1) / (self.ledger.compute_cycles[places] + 1)
                compiled.add(id(option))
        return [[option for option in options if id(option) in compiled] for options in choices]

    def _reshape(self, changes: Sequence[object], graph: Graph) -> dict[Operator, Operator]:
        cuts = {place_of(c.bundle, self.twin.graph): c.channels for c in changes if isinstance(c, Cut)}
        if cuts:
            narrow(graph, self.judge.target, cuts)
        splits = [(graph.operators[self.slot[c.layer]], c.split) for c in changes if isinstance(c, Recast) and c.split]
        return {piece: whole for whole, split in splits for piece in split_operator(graph, whole, split)}


def _spread(items: list[Item], most: int) -> list[Item]:
    """At most `most` of the items, with the first and the last."""
    return [items[i] for i in np.unique(np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int))]


def _share(stakes: Array, room: float, count: int, axis: int, channels: Array) -> float:
    """The share of a layer's bits that belongs to these channels."""
    bits = np.log1p(stakes * (stakes.size * 10 / room)).sum(axis=1 - axis).reshape(-1, count).sum(axis=0) + 1e-9
    return float(bits[channels].sum() / bits.sum())
