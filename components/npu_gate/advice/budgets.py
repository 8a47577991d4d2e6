"""Advice that follows from the figures and their limits alone."""

from collections.abc import Iterator

from npu_core.graph import Tensor
from npu_gate.advice.context import BLOCKS, FITS, AdviceContext, Ranked, remark
from npu_gate.report.model import Advice, Figures
from npu_gate.report.wording import TITLES, listed, rounded_limit
from npu_gate.units import format_bytes

_NOTABLE, _SMALL_PRICE = 0.25, 0.1


def _arena_limit(case: AdviceContext) -> tuple[str, int] | None:
    """The memory that holds the arena and its limit, if that is passed."""
    figure = f"{case.report.target.arena.lower()}_bytes"
    return (TITLES[figure], int(case.goal.limits.given()[figure])) if figure in case.exceeded else None


def _described(tensors: list[Tensor]) -> str:
    return listed([f"{tensor.dtype}{list(tensor.shape)}" for tensor in tensors[:3]] + ["others"] * (len(tensors) > 3))


def memory_floor(case: AdviceContext) -> Iterator[Ranked]:
    arena = _arena_limit(case)
    if arena is None:
        return
    from npu_core.schedule.lower_bound import sram_floor

    (memory, limit), graph = arena, case.model.graph
    for side, tensors in (("input", graph.inputs), ("output", graph.outputs)):
        if (size := sum(tensor.nbytes for tensor in dict.fromkeys(tensors))) > limit:
            as_integers = sum(t.size if t.dtype.kind == "f" else t.nbytes for t in dict.fromkeys(tensors))
            remedy = "use `--io integer` or " * (as_integers <= limit)
            even = f" Even as int8 it would take {format_bytes(as_integers)}." * (limit < as_integers < size)
            yield remark(
                f"The {side} alone ({_described(tensors)}) takes {format_bytes(size)}, more than the {memory} limit of "
                f"{format_bytes(limit)}. No schedule can fit it: {remedy}make the {side} smaller.{even}",
                BLOCKS + 1,
            )
            return
    refused = {(layer.name, layer.kind) for layer in case.on_cpu}
    floor = sram_floor(graph, {op for op in graph.operators if (op.layer, op.label) in refused})
    reserve = case.report.memory.reserve_bytes
    if floor.bytes + reserve > limit:
        yield remark(
            f"No schedule of this graph fits {format_bytes(limit)} of {memory}. Its tensors need at least "
            f"{format_bytes(floor.bytes)}, because {floor.reason}, and the runtime needs {format_bytes(reserve)}.",
            BLOCKS,
        )


def runtime_share(case: AdviceContext) -> Iterator[Ranked]:
    arena, report = _arena_limit(case), case.report
    if arena is None:
        return
    (memory, limit), reserve = arena, report.memory.reserve_bytes
    need = report.figures.sram_bytes if memory == "SRAM" else report.figures.dram_bytes
    if need - reserve <= limit:
        yield remark(
            f"The tensors fit in {memory}, but the runtime's own {reserve:,} bytes in the arena do not. "
            f"Allow {need:,} bytes.",
            FITS,
        )


def frontier_trade(case: AdviceContext) -> Iterator[Ranked]:
    """Another build on the frontier, which the search has compiled already."""
    report = case.report
    points = report.schedule.frontier if report.schedule else ()
    if not any(point.chosen and _same(point.figures, report.figures) for point in points):
        return  # they were judged under other settings
    others = [point.figures for point in points if not point.chosen]
    if not case.exceeded:
        slowest = (report.figures.cycles or 0) * (1 + _SMALL_PRICE)
        fitting = [f for f in others if not case.limits_passed_by(f) and f.cycles and f.cycles <= slowest]
        smallest = min(fitting, key=lambda figures: figures.sram_bytes, default=None)
        has_budget = case.context.user_limits.sram_bytes is not None
        if smallest and not has_budget and smallest.sram_bytes < (1 - _NOTABLE) * report.figures.sram_bytes:
            change = f"`--max-sram {smallest.sram_bytes}`"
            if found := case.gain(change, smallest):
                yield Ranked(found.advice, found.weight / 4)  # a trade, where the rest are gains
        return
    # Some limits may be met only at the price of another: name the nearest build that passes that one alone.
    for name in ("sram_bytes", "latency_ms", "cycles"):
        near = [f for f in others if case.limits_passed_by(f) == {name} and getattr(f, name) is not None]
        if near and case.exceeded != {name}:
            need = min(getattr(figures, name) for figures in near)
            text = f"Another build meets every other limit, if {TITLES[name]} may be {rounded_limit(name, need)}."
            yield Ranked(Advice(text=text, measured=True), 1)


def _same(one: Figures, other: Figures) -> bool:
    return (one.sram_bytes, one.cycles) == (other.sram_bytes, other.cycles)


def uncertain_latency(case: AdviceContext) -> Iterator[Ranked]:
    estimate = case.report.estimate
    close = [b for b in case.report.budgets if b.within_error and b.budget in ("cycles", "latency_ms") and b.actual]
    if close and not estimate.calibration:
        budget = close[0]
        gap = abs(budget.headroom or 0) / (budget.actual or 1)
        yield remark(
            f"The estimate is {gap:.0%} from its limit of {rounded_limit(budget.budget, budget.limit)}, and may be "
            f"wrong by {estimate.known_error_percent:.0f}%. To be surer, time your board and use `--measurements`.",
            0.02,
        )
