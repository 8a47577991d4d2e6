"""Prices the changes whose distortion no Fisher matrix foretells, by making each on a copy and measuring it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.methods.cheaper_operators import possible_leaky_relus, possible_nearest_resizes
from npu_core.compress.methods.early_stride import possible_early_strides
from npu_core.compress.methods.gelu import possible_gelus
from npu_core.compress.methods.softmax import shorten_expectations, shorten_softmax
from npu_core.compress.parameters import CompressionParameters, Method
from npu_core.compress.plan.allocate import ModelCosts, Option, Shares
from npu_core.compress.plan.candidates import CandidateGenerator
from npu_core.compress.train.distil import Teacher
from npu_core.compress.train.kfac import Fishers
from npu_core.compress.train.renormalise import keeping_statistics
from npu_core.estimate import Candidate, Judge
from npu_core.graph import Graph, read_model, write_model
from npu_core.vela import VelaOptions

_GLANCE_SAMPLES, _GLANCE_WORK, _GLANCE_SLACK = 32, 50_000_000, 3
_LOWERINGS: dict[Method, Callable[[Graph], bool]] = {
    Method.SOFTMAX_EXPECTATION: shorten_expectations,
    Method.SHORT_SOFTMAX: shorten_softmax,
}


class GraphEdit(Protocol):
    """A change to a float model's operators that saves cycles. It adds no operator."""

    @property
    def method(self) -> Method: ...

    def apply(self, network: FloatModel, fishers: Fishers) -> Fishers | None:
        """Make the change in place. Returns the Fisher matrices afterwards, or None if they must be estimated again."""


@dataclass(frozen=True)
class Lowering:
    """A cheaper integer form of some operators. It is made in the finished file, so no training sees it."""

    method: Method

    def applied_to(self, model: bytes) -> bytes | None:
        changed = read_model(model)
        return write_model(changed) if _LOWERINGS[self.method](changed.graph) else None


def edit_choices(
    generator: CandidateGenerator, teacher: Teacher, budget: float, parameters: CompressionParameters
) -> list[list[Option]]:
    """The edits that lose no more than `budget` each. Those of one list exclude each other.

    They must be made in this order, since positions hold only until an operator is removed.
    """
    network = generator.network
    groups: list[Sequence[GraphEdit]] = [
        possible_early_strides(network),
        *([resize] for resize in possible_nearest_resizes(network)),
        possible_leaky_relus(network),
        possible_gelus(network),
    ]
    groups = [group for group in groups if group and parameters.allows(group[0].method)]
    glance = max(1, _GLANCE_SAMPLES // teacher.micro_batch_size // (1 + network.work_per_sample // _GLANCE_WORK))
    now = {count: teacher.distortion(network, count) for count in (glance, None) if groups}

    sources = teacher.few_sources() if groups else []

    def priced(edit: GraphEdit) -> Option | None:
        copy = network.copy()
        places = {operator: place for place, operator in enumerate(copy.graph.operators)}
        with keeping_statistics(copy, sources):
            edit.apply(copy, {})
        if teacher.distortion(copy, glance) - now[glance] > _GLANCE_SLACK * budget:
            return None
        loss = max(teacher.distortion(copy) - now[None], now[None] / 10)
        cycles = generator.compute_cycles_of(copy) if loss <= budget else None
        if cycles is None:
            return None
        by_place = np.bincount([places[operator] for operator in copy.graph.operators], cycles, len(places))
        shares = replace(Shares.whole(len(places)), compute=(by_place + 1) / (generator.table.compute_cycles + 1))
        return Option(edit, loss, shares)

    return [options for group in groups if (options := [option for option in map(priced, group) if option])]


@dataclass(frozen=True)
class LoweringPrice:
    method: Method
    distortion: float
    saved: ModelCosts

    def as_option(self, operators: int) -> Option:
        return Option(Lowering(self.method), self.distortion, Shares.whole(operators), self.saved)


def lowering_prices(
    model: bytes, teacher: Teacher, judge: Judge, options: VelaOptions, parameters: CompressionParameters
) -> list[LoweringPrice]:
    """What each lowering saves, and what it adds to the distortion of the integer outputs."""
    prices = []
    for method in filter(parameters.allows, _LOWERINGS):
        lowered = Lowering(method).applied_to(model)
        if lowered is None:
            continue
        old, new = judge.judge_many([(model, options), (lowered, options)])
        if isinstance(old, Candidate) and isinstance(new, Candidate):
            before, after = old.figures, new.figures
            if after.cpu_operators <= before.cpu_operators:
                loss = max(teacher.integer_distortion(lowered) - teacher.integer_distortion(model), 0)
                saved = ModelCosts(before.flash_bytes - after.flash_bytes, before.cycles - after.cycles)
                prices.append(LoweringPrice(method, loss, saved))
    return prices
