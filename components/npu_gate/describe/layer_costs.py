"""The report's table of layers: one row for each of the user's, with the cost of all the operators that do its work."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from npu_core.estimate.cpu import cpu_cycles
from npu_core.estimate.cpu_work import operator_macs
from npu_core.estimate.subgraphs import SubgraphProfile
from npu_core.graph import Graph, Model, Operator, layer_name
from npu_core.graph.operators import MOVES, RESHAPES, WEIGHTED, operands_of
from npu_core.schedule.origins import layer_names, origins, step_operators
from npu_core.target import Target
from npu_core.vela import ScheduledOperation
from npu_core.vela.compiled import CompiledModel
from npu_gate.report import model as report

_OnCpu = dict[tuple[str, str], list[Operator]]


@dataclass
class _Work:
    """A layer's operators in the user's model, and those that Vela was given for it, each with its NPU steps."""

    given: list[Operator] = field(default_factory=list)
    pieces: list[tuple[Operator, list[ScheduledOperation]]] = field(default_factory=list)


def describe_layers(
    compiled: CompiledModel, profiles: Sequence[SubgraphProfile], target: Target, source: Model | None = None
) -> tuple[report.Layer, ...]:
    """The rows of `source`, the model before scheduling; without it, those that the scheduled model's names show.

    Placement comes from the compiled file. Cycles are in the NPU's clock, and corrected as the total is.
    """
    on_cpu: _OnCpu = {}
    for operator in compiled.cpu_operators:
        on_cpu.setdefault((operator.layer, operator.label), []).append(operator)
    refusals = {layer_name(name): why for profile in profiles for name, why in profile.build.refusals.items()}
    cpu_rows = {key: _cpu_layer(operators, refusals, target) for key, operators in on_cpu.items()}
    rows: list[report.Layer] = []
    for index, profile in enumerate(profiles):
        given = source.subgraphs[index] if source and len(source.subgraphs) == len(profiles) else profile.graph
        rows += _subgraph_rows(profile, given, on_cpu, cpu_rows, target)
    return (*rows, *cpu_rows.values())


def _subgraph_rows(
    profile: SubgraphProfile,
    given: Graph,
    on_cpu: _OnCpu,
    cpu_rows: dict[tuple[str, str], report.Layer],
    target: Target,
) -> Iterator[report.Layer]:
    """The rows in the user's order. Those of CPU operators are taken out of `cpu_rows` as their places come up."""
    layers: defaultdict[str, _Work] = defaultdict(_Work)
    for operator, name in zip(given.operators, layer_names(given), strict=True):
        layers[name].given.append(operator)
    steps: defaultdict[int | None, list[ScheduledOperation]] = defaultdict(list)
    for step, position in zip(profile.build.steps, step_operators(profile.graph, profile.build.steps), strict=True):
        if not step.on_cpu:
            steps[position].append(step)
    for index, (operator, origin) in enumerate(
        zip(profile.graph.operators, origins(profile.graph, layers), strict=True)
    ):
        if origin is not None:
            layers[origin].pieces.append((operator, steps.pop(index, [])))
    for name, work in layers.items():
        left = [(op.layer, op.label) for op, timed in work.pieces if not timed and (op.layer, op.label) in on_cpu]
        yield from (cpu_rows.pop(key) for key in left if key in cpu_rows)
        if not left or any(timed for _, timed in work.pieces):
            yield _npu_layer(name, work, target, is_timed=bool(profile.build.steps))
    if added := [step for group in steps.values() for step in group]:
        cycles, compute = _cycles(added, target)
        yield report.Layer(name="(added by Vela)", kind="COPY", on_npu=True, cycles=cycles, compute_cycles=compute)


def _cycles(steps: Sequence[ScheduledOperation], target: Target) -> tuple[int, int]:
    """All the cycles, and those that are not spent waiting for memory."""
    total, compute = sum(s.cycles for s in steps), sum(min(s.compute_cycles, s.cycles) for s in steps)
    return round(total * target.cycles_scale), round(compute * target.cycles_scale)


def _is_weighted(operator: Operator) -> bool:
    return operator.kind in WEIGHTED and operands_of(operator).weights.is_constant


def _npu_layer(name: str, work: _Work, target: Target, *, is_timed: bool) -> report.Layer:
    steps = [step for _, group in work.pieces for step in group]
    main = max(work.given, key=lambda op: (op.kind in WEIGHTED, op.kind not in MOVES | RESHAPES, op.layer == name))
    # Tiles share their weights, which count once.
    counts = {w.values.tobytes(): w.size for w in (operands_of(op).weights for op in work.given if _is_weighted(op))}
    stored_bytes = {
        operands_of(operator).weights.values.tobytes(): sum(step.weight_bytes for step in group)
        for operator, group in work.pieces
        if _is_weighted(operator)
    }
    alike = [op for op, _ in work.pieces if op.kind == main.kind or {op.kind, main.kind} <= WEIGHTED]
    cycles, compute = _cycles(steps, target)
    return report.Layer(
        name=name,
        kind=main.label,
        on_npu=True,
        pieces=max(len(alike), 1),
        cycles=cycles if is_timed else None,
        compute_cycles=compute if is_timed else None,
        macs=sum(step.macs for step in steps),
        sram_bytes=max((step.sram_bytes for step in steps), default=0),
        weights=sum(counts.values()),
        weight_bytes=sum(stored_bytes.values()),
    )


def _cpu_layer(operators: list[Operator], refusals: Mapping[str, str], target: Target) -> report.Layer:
    first, costs = operators[0], [cpu_cycles(operator, target.cpu) for operator in operators]
    scale = target.system.clock_hz / (target.cpu_clock_hz or target.system.clock_hz)
    cycles = None if None in costs else round(scale * sum(cost or 0 for cost in costs))
    reason = refusals.get(first.layer, "Unsupported opType" if refusals else "The compiled file leaves it on the CPU")
    reason = re.sub(r"\.{2,}", ".", reason.partition(". IF ")[0])  # some go on to print the whole rule, as pseudocode
    if any(tensor.dtype.kind == "f" for tensor in first.inputs + first.outputs):
        reason = "It works on float values, and the NPU only on integers"
    elif reason.startswith("Unsupported opType"):
        reason = f"Vela has no {first.label} for this NPU"
    return report.Layer(
        name=first.layer or first.label,
        kind=first.label,
        on_npu=False,
        cpu_reason=reason,
        pieces=len(operators),
        cycles=cycles,
        compute_cycles=cycles,
        macs=sum(operator_macs(operator) or 0 for operator in operators),
        weights=sum(operands_of(operator).weights.size for operator in operators if _is_weighted(operator)),
    )
