"""The report's records of each layer's cost, and of SRAM over time."""

import re
from collections import defaultdict
from dataclasses import replace

from npu_core.estimate import Figures
from npu_core.estimate.cpu import cpu_cycles, operator_macs
from npu_core.graph import Graph, Operator, layer_name
from npu_core.target import Target
from npu_core.vela import Build, Step
from npu_core.vela.compiled import CompiledModel
from npu_gate.report import model as report

_WEIGHTED = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"}
_CPU_STEP = "Passthrough"


def describe_memory(
    compiled: CompiledModel, figures: Figures, build: Build | None, graph: Graph | None
) -> report.MemoryUse:
    totals = report.MemoryUse(
        arena_bytes=figures.arena_bytes,
        tensor_bytes=figures.tensor_bytes,
        reserve_bytes=figures.reserve_bytes,
        cache_bytes=figures.cache_bytes,
        constant_bytes=sum(tensor.nbytes for tensor in {call.constants for call in compiled.calls}),
        command_stream_bytes=sum(len(call.payload) for call in compiled.calls),
    )
    if build is None or graph is None or not build.steps:
        return totals
    layers = {step.time: _layer_of(step, graph) for step in reversed(build.steps)}
    in_sram = [a for a in build.allocations if a.memory == "Sram"]
    events: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for index, allocation in enumerate(in_sram):
        events[allocation.first_time].append((index, 1))
        events[allocation.last_time + 1].append((index, 0))
    alive: set[int] = set()
    timeline, peak, at_peak = [], report.Moment(layer="", sram_bytes=-1), set[int]()
    for time in sorted(events.keys() | layers.keys()):
        for index, born in events[time]:
            (alive.add if born else alive.discard)(index)
        if time in layers:
            spans = [(in_sram[index].address, in_sram[index].size_bytes) for index in alive]
            timeline.append(report.Moment(layer=layers[time], sram_bytes=_covered_bytes(spans)))
            if timeline[-1].sram_bytes > peak.sram_bytes:
                peak, at_peak = timeline[-1], set(alive)
    # Views and results computed in place share an address; each place is listed once.
    places = {a.address: a for a in sorted((in_sram[index] for index in sorted(at_peak)), key=lambda a: a.size_bytes)}
    tensors = [
        report.LiveTensor(
            name="weight buffer" if a.name.startswith("WB_") else layer_name(a.name),
            size_bytes=a.size_bytes,
            layout="" if a.layout == "Unknown" else a.layout,
        )
        for a in sorted(places.values(), key=lambda a: -a.size_bytes)
    ]
    return totals.model_copy(
        update={"timeline": tuple(timeline), "peak_layer": peak.layer, "peak_tensors": tuple(tensors)}
    )


def _covered_bytes(spans: list[tuple[int, int]]) -> int:
    total = reached = 0
    for address, size in sorted(spans):
        total += max(address + size - max(address, reached), 0)
        reached = max(reached, address + size)
    return total


def _layer_of(step: Step, graph: Graph) -> str:
    index = step.operator_index
    return (
        graph.operators[index].layer if index is not None and index < len(graph.operators) else layer_name(step.output)
    )


def describe_layers(
    compiled: CompiledModel, build: Build | None, graph: Graph | None, target: Target
) -> tuple[report.Layer, ...]:
    """Placement comes from the compiled file. Cycles are in the NPU's clock, and calibrated as the total is."""
    cpu_scale = target.system.clock_hz / (target.cpu_clock_hz or target.system.clock_hz)
    on_cpu: defaultdict[tuple[str, str], list[Operator]] = defaultdict(list)
    for operator in compiled.cpu_operators:
        on_cpu[operator.layer, operator.label].append(operator)
    steps: defaultdict[int | None, list[Step]] = defaultdict(list)
    for step in build.steps if build else ():
        if step.kind != _CPU_STEP:
            cycles, compute = (round(count * target.cycles_scale) for count in (step.cycles, step.compute_cycles))
            steps[step.operator_index].append(replace(step, cycles=cycles, compute_cycles=compute))
    rows: dict[tuple[str, str | None], list[tuple[Operator, list[Step]]]] = defaultdict(list)
    for index, operator in enumerate(graph.operators if graph else ()):
        key = (operator.layer, operator.label)
        rows[key if key in on_cpu else (operator.layer, None)].append((operator, steps.pop(index, [])))
    refusals = {layer_name(name): reason for name, reason in (build.refusals if build else {}).items()}
    layers = [
        _npu_layer(name, rows[name, label], bool(build and build.steps))
        if label is None
        else _cpu_layer(on_cpu[name, label], refusals, cpu_scale)
        for name, label in rows | dict.fromkeys(on_cpu)
    ]
    if unattributed := [step for group in steps.values() for step in group]:
        cycles, compute = sum(s.cycles for s in unattributed), sum(s.compute_cycles for s in unattributed)
        layers.append(
            report.Layer(name="(added by Vela)", kind="COPY", on_npu=True, cycles=cycles, compute_cycles=compute)
        )
    return tuple(layers)


def _npu_layer(name: str, pieces: list[tuple[Operator, list[Step]]], timed: bool) -> report.Layer:
    steps = [step for _, group in pieces for step in group]
    # Tiles share their weights, which count once.
    weighted = {
        operator.inputs[1].values.tobytes(): (operator.inputs[1].size, sum(step.weight_bytes for step in group))
        for operator, group in pieces
        if operator.kind in _WEIGHTED and operator.inputs[1].is_constant
    }
    main = max(pieces, key=lambda piece: (piece[0].kind in _WEIGHTED, sum(step.cycles for step in piece[1])))[0]
    return report.Layer(
        name=name,
        kind=main.label,
        on_npu=True,
        pieces=sum(operator.kind == main.kind for operator, _ in pieces),
        cycles=sum(step.cycles for step in steps) if timed else None,
        compute_cycles=sum(min(step.compute_cycles, step.cycles) for step in steps) if timed else None,
        macs=sum(step.macs for step in steps),
        sram_bytes=max((step.sram_bytes for step in steps), default=0),
        weights=sum(count for count, _ in weighted.values()),
        weight_bytes=sum(size for _, size in weighted.values()),
    )


def _cpu_layer(operators: list[Operator], refusals: dict[str, str], cpu_scale: float) -> report.Layer:
    first, costs = operators[0], [cpu_cycles(operator) for operator in operators]
    cycles = None if None in costs else round(cpu_scale * sum(cost or 0 for cost in costs))
    reason = refusals.get(first.layer, "Unsupported opType" if refusals else "The compiled file leaves it on the CPU")
    reason = re.sub(r"\.{2,}", ".", reason.partition(". IF ")[0])  # some go on to print the whole rule, as pseudocode
    if any(tensor.dtype.kind == "f" for tensor in first.inputs + first.outputs):
        reason = "It works on float values, and the NPU only on integers"
    elif reason.startswith("Unsupported opType"):
        reason = f"Vela has no {first.label} for this NPU"
    return report.Layer(
        name=first.layer,
        kind=first.label,
        on_npu=False,
        cpu_reason=reason,
        pieces=len(operators),
        cycles=cycles,
        compute_cycles=cycles,
        macs=sum(operator_macs(operator) or 0 for operator in operators),
    )
