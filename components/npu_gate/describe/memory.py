"""The report's record of memory: the totals, SRAM over time, and what is alive at the peak."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from npu_core.estimate import Figures
from npu_core.estimate.subgraphs import SubgraphProfile
from npu_core.graph import layer_name
from npu_core.schedule.origins import layer_names, step_operators
from npu_core.vela.build import Allocation
from npu_core.vela.compiled import CompiledModel
from npu_gate.report import model as report


def describe_memory(compiled: CompiledModel, figures: Figures, profiles: Sequence[SubgraphProfile]) -> report.MemoryUse:
    """Without profiles, as for a file that comes compiled, only the totals are known."""
    totals = report.MemoryUse(
        arena_bytes=figures.arena_bytes,
        tensor_bytes=figures.tensor_bytes,
        reserve_bytes=figures.reserve_bytes,
        cache_bytes=figures.cache_bytes,
        constant_bytes=sum(tensor.nbytes for tensor in {call.constants for call in compiled.calls}),
        command_stream_bytes=sum(len(call.payload) for call in compiled.calls),
    )
    if not profiles or not profiles[0].build.steps:
        return totals
    moments = _moments(_layers_by_time(profiles[0]), [a for a in profiles[0].build.allocations if a.memory == "Sram"])
    peak, alive = max(moments, key=lambda entry: entry[0].sram_bytes)
    timeline = tuple(moment for moment, _ in moments)
    return totals.model_copy(update={"timeline": timeline, "peak_layer": peak.layer, "peak_tensors": _grouped(alive)})


def _layers_by_time(profile: SubgraphProfile) -> dict[int, str]:
    names, steps = layer_names(profile.graph), profile.build.steps
    owned = list(zip(steps, step_operators(profile.graph, steps), strict=True))
    return {step.time: layer_name(step.output) if at is None else names[at] for step, at in reversed(owned)}


def _moments(
    layers: Mapping[int, str], allocations: Sequence[Allocation]
) -> list[tuple[report.Moment, list[Allocation]]]:
    """The SRAM in use while each step runs, and what is in it."""
    waiting = sorted(allocations, key=lambda allocation: -allocation.first_time)
    alive: list[Allocation] = []
    moments = []
    for time in sorted(layers):
        while waiting and waiting[-1].first_time <= time:
            alive = [*alive, waiting.pop()]
        alive = [allocation for allocation in alive if allocation.last_time >= time]
        moments.append((report.Moment(layer=layers[time], sram_bytes=_covered_bytes(alive)), alive))
    return moments


def _covered_bytes(allocations: Iterable[Allocation]) -> int:
    total = reached = 0
    for address, size in sorted((allocation.address, allocation.size_bytes) for allocation in allocations):
        total += max(address + size - max(address, reached), 0)
        reached = max(reached, address + size)
    return total


def _grouped(alive: Sequence[Allocation]) -> tuple[report.LiveTensor, ...]:
    """One entry for all of a tensor's tiles, and one for the weight buffers, largest first."""
    # Views and results computed in place share an address; each place counts once.
    places = {a.address: a for a in sorted(alive, key=lambda a: a.size_bytes)}
    groups: defaultdict[str, list[Allocation]] = defaultdict(list)
    for place in sorted(places.values(), key=lambda a: -a.size_bytes):
        groups["weight buffer" if place.is_weight_buffer else layer_name(place.name)].append(place)
    tensors = (
        report.LiveTensor(
            name=name, size_bytes=_covered_bytes(parts), layout="" if parts[0].layout == "Unknown" else parts[0].layout
        )
        for name, parts in groups.items()
    )
    return tuple(sorted(tensors, key=lambda tensor: -tensor.size_bytes))
