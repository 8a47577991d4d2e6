"""The report's records of figures, targets and interfaces."""

from dataclasses import asdict

from npu_core.estimate import Candidate, Figures
from npu_core.graph import Tensor
from npu_core.target import Target
from npu_core.vela.compiled import CompiledModel
from npu_gate.budgets import RESOURCES
from npu_gate.report import model as report


def describe_figures(figures: Figures, accuracy: float | None = None, *, has_cycles: bool = True) -> report.Figures:
    known = has_cycles and not figures.uncosted
    values = {
        kind.figure: getattr(figures, kind.figure) for kind in RESOURCES.values() if known or not kind.is_estimate
    }
    return report.Figures.model_validate({"cycles": None, "latency_ms": None, "accuracy": accuracy} | values)


def describe_point(candidate: Candidate, chosen: Candidate) -> report.Point:
    names = ", ".join(dict.fromkeys(rewrite.name for rewrite in candidate.rewrites))
    return report.Point(
        label=names or f"Vela: {candidate.build.options}",
        figures=describe_figures(candidate.figures),
        stock=not candidate.rewrites,
        chosen=candidate.build.compiled == chosen.build.compiled,
    )


def describe_target(target: Target, named: Target | None = None) -> report.Target:
    """`named` is the target before the search chose where its weights lie."""
    system, named = target.system, named or target
    memories = tuple(
        report.Memory(
            name=name,
            port=f"AXI{port}",
            holds=tuple(
                area for area, at in zip(("constants", "arena", "cache"), system.areas, strict=True) if at == port
            ),
            timing=asdict(system.timings[port]),
        )
        for port, name in enumerate(system.ports)
    )
    return report.Target(
        name=target.name,
        npu=target.npu.name,
        system_config=system.system_config,
        memory_mode=system.memory_mode,
        clock_hz=system.clock_hz,
        constants=system.constants,
        arena=system.arena,
        cache=system.cache,
        memories=memories,
        capacities=asdict(target.capacities),
        source=target.source,
        profile=named.digest if named.named_by_file else None,
        copies_weights=system != named.system,
    )


def describe_edges(tensors: list[Tensor], compiled: CompiledModel) -> tuple[report.Edge, ...]:
    return tuple(
        report.Edge(
            name=tensor.name,
            shape=tensor.shape,
            dtype=tensor.dtype.name,
            scale=tensor.quantisation.scale if tensor.quantisation else None,
            zero_point=tensor.quantisation.zero_point if tensor.quantisation else None,
            arena_offset=compiled.arena_offsets.get(tensor),
        )
        for tensor in tensors
    )
