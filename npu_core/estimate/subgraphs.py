"""Vela's schedule for each subgraph of a model.

Vela reports the operations of only the last subgraph that it compiles. It schedules each one on its own, so the others'
are found by compiling them alone.
"""

from dataclasses import dataclass, replace

from npu_core.graph import Graph, Model, Operator, read_model, write_model
from npu_core.graph.operators import CONTROL_FLOW
from npu_core.vela import Build, Compiler, VelaError


@dataclass(frozen=True)
class SubgraphProfile:
    """A subgraph, and a build whose steps and allocations are that subgraph's."""

    graph: Graph
    build: Build


def profile_subgraphs(build: Build, compiler: Compiler) -> tuple[SubgraphProfile, ...]:
    """One profile for each subgraph, the main one first. `build` is a `Judge`'s, whose steps are the main graph's."""
    main, *others = read_model(build.model).subgraphs
    return SubgraphProfile(main, build), *(SubgraphProfile(g, with_schedule_of(g, build, compiler)) for g in others)


def with_schedule_of(graph: Graph, build: Build, compiler: Compiler) -> Build:
    """`build` with the steps and allocations of one of its subgraphs, or with none if Vela cannot compile it alone."""
    operators = [
        Operator("CUSTOM", op.inputs, op.outputs, custom_code=op.kind) if op.kind in CONTROL_FLOW else op
        for op in graph.operators
    ]
    try:
        alone = compiler.compile(write_model(Model([replace(graph, operators=operators)])), build.options)
    except VelaError:
        return replace(build, steps=(), allocations=())
    return replace(build, steps=alone.steps, allocations=alone.allocations)
