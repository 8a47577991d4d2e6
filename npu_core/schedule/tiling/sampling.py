"""The few plans that are compiled where no budget calls for tiles."""

from collections.abc import Iterable

from npu_core.schedule.tiling.planner import Estimate
from npu_core.schedule.tiling.variant import GraphVariant


def sample_frontier(variant: GraphVariant) -> list[Estimate]:
    """The smallest modest plans within a few slowdowns, so that the frontier shows what a little time would buy."""
    modest, fastest = _modest(variant), variant.estimates[-1].cycles
    slowdowns = variant.planner.parameters.sampled_slowdowns
    return _distinct(next((e for e in modest if e.cycles <= fastest * slowdown), None) for slowdown in slowdowns)


def plans_for_cache(variant: GraphVariant, cache_bytes: int) -> list[Estimate]:
    """Plans whose tiles may fit the SRAM cache of an arena in DRAM, and so be faster than whole tensors.

    A plan's peak also counts the whole tensors between its segments, which can stay in DRAM at little cost.
    """
    modest, ratios = _modest(variant)[::-1], variant.planner.parameters.cache_ratios
    return _distinct(next((e for e in modest if e.peak_bytes <= cache_bytes * ratio), None) for ratio in ratios)


def _modest(variant: GraphVariant) -> list[Estimate]:
    most_steps = variant.untiled_steps + variant.planner.parameters.sampled_steps
    return [estimate for estimate in variant.estimates if estimate.steps <= most_steps]


def _distinct(picks: Iterable[Estimate | None]) -> list[Estimate]:
    return [estimate for estimate in dict.fromkeys(picks) if estimate and estimate.plan.segments]
