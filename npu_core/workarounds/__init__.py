"""Exact ways round the graphs that Vela compiles wrongly or not at all.

`avoid_known_faults` rewrites the patterns that always go wrong, each of which has a file here. `ways_round` gives the
general remedies for an operator that a simulation or a crash has pointed to.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from npu_core.graph import ABSENT, read_model, write_model
from npu_core.graph.operators import RESHAPES, WEIGHTED
from npu_core.target.npu import Npu
from npu_core.workarounds import bilinear_part, mirrored_channels, sum_axes, unsigned_transpose
from npu_core.workarounds.barrier import with_barrier_after, with_barriers_before

__all__ = ["Repaired", "avoid_known_faults", "ways_round"]

# A SUM may gain a TRANSPOSE, so it comes first.
WORKAROUNDS = tuple(each.WORKAROUND for each in (sum_axes, mirrored_channels, unsigned_transpose, bilinear_part))


@dataclass(frozen=True)
class Repaired:
    """A model that computes what it did before, and what was done to it."""

    model: bytes = field(repr=False)
    changes: tuple[tuple[str, str], ...] = ()
    """A name and a description for each."""
    on_cpu: tuple[str, ...] = ()
    """The kinds of operator that Vela must leave to the CPU."""


def avoid_known_faults(data: bytes, npu: Npu) -> Repaired:
    """The same bytes if the model has none of the patterns."""
    model, changes = read_model(data), dict[str, str]()
    for workaround in WORKAROUNDS:
        for graph in model.subgraphs if npu.family in workaround.families else ():
            for operator in [operator for operator in graph.operators if operator.kind == workaround.kind]:
                if replacement := workaround.rewrite(operator, graph.consumers()):
                    graph.replace([operator], replacement)
                    changes[workaround.name] = workaround.description
    return Repaired(write_model(model) if changes else data, tuple(changes.items()))


def ways_round(start: Repaired, index: int) -> Iterator[Repaired]:
    """Remedies for a fault at the operator at `index`, the cheapest first."""
    for isolate in (with_barriers_before, with_barrier_after):
        model = read_model(start.model)
        operator = model.graph.operators[index]
        if operator.outputs and (replacement := isolate(operator)):
            model.graph.replace([operator], replacement)
            change = ("barrier", f"Vela would miscompile {operator.label} {operator.layer!r} with its neighbour")
            yield replace(start, model=write_model(model), changes=(*start.changes, change))
    producers = model.graph.producers()
    for suspect in (operator, *(producers[tensor] for tensor in operator.inputs if tensor in producers)):
        # Vela's option takes whole kinds, and no model is worth shipping with all its convolutions on the CPU.
        # It also closes up the absent inputs of what it passes through, which breaks an LSTM.
        if suspect.kind not in (*WEIGHTED, *RESHAPES, "CUSTOM", *start.on_cpu) and ABSENT not in suspect.inputs:
            change = ("left_on_cpu", f"Vela cannot compile {suspect.kind} {suspect.layer!r} correctly for this NPU")
            yield replace(start, changes=(*start.changes, change), on_cpu=(*start.on_cpu, suspect.kind))
