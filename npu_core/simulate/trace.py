"""Finds the operators that make a build differ from the reference kernels.

The model is compiled again with every tensor as an output. Each operator's result on the NPU is then compared with its
reference kernel's on the NPU's own inputs, so a difference is charged where it arises and not where it has spread to.
If that build's outputs equal those of the build in question, these operators account for the whole difference.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from npu_core.evaluate import Evaluator
from npu_core.graph import Array, Graph, Model, Operator, Tensor, read_model, write_model
from npu_core.simulate.lowerings import LOWERINGS, Lowering
from npu_core.simulate.simulator import Simulator
from npu_core.simulate.verify import Difference

Compile = Callable[[bytes], bytes]
_HAVE_NO_KERNEL_ALONE = frozenset({"VAR_HANDLE", "READ_VARIABLE", "IF", "WHILE"})
# Vela merges these away, and may then never write one that is an output. Their values come from the reference.
_ONLY_MOVE_DATA = frozenset({"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "PAD", "SLICE", "STRIDED_SLICE"})
_ROUNDING_STEPS = 1
_FUSED = Lowering("fusion with a neighbouring operator", "the value between them is not rounded", _ROUNDING_STEPS)
_UNLISTED = Lowering("rescale in fixed point", "the difference is no more than rounding makes", _ROUNDING_STEPS)


@dataclass(frozen=True)
class Cause:
    index: int
    kind: str
    layer: str
    difference: Difference
    lowering: Lowering | None
    """None if the difference is more than any known lowering makes, which points to a fault in the compiler."""

    merged_with: tuple[str, ...] = ()
    """Operators just before it that Vela may have merged with it, so that they cannot be told apart."""

    def __str__(self) -> str:
        size = f"by up to {self.difference.largest:g} in {_percent(self.difference.share)} of its values"
        why = f"Vela's lowering, {self.lowering.name}: {self.lowering.reason}" if self.lowering else "no known lowering"
        if self.merged_with and not self.lowering:
            why += f" of it or of the {' or '.join(self.merged_with)} before it"
        return f"{self.kind} {self.layer!r} (operator {self.index}) differs {size}, from {why}"


@dataclass(frozen=True)
class Trace:
    causes: tuple[Cause, ...]
    """In the order of the graph."""
    reproduced: bool
    """Whether compiling the model again gave the outputs that were to be explained."""

    @property
    def explained(self) -> bool:
        return self.reproduced and bool(self.causes) and all(cause.lowering for cause in self.causes)

    def __str__(self) -> str:
        if all(cause.lowering for cause in self.causes) and not self.explained:
            return "Compiling the model again does not give these outputs, so no operator accounts for them."
        first = next((cause for cause in self.causes if not cause.lowering), self.causes[0])
        others = [cause.kind for cause in self.causes if cause is not first]
        counts = ", ".join(f"{others.count(kind)} {kind}" for kind in dict.fromkeys(others))
        return f"{first}." + (f" Other operators that differ: {counts}." if others else "")


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def trace(model: bytes, outputs: Sequence[Array], inputs: Sequence[Array], compile_model: Compile) -> Trace:
    """Explain `outputs`, which a build of `model` gave for `inputs`. `compile_model` has that build's options."""
    parsed = read_model(model)
    graph = parsed.graph

    def simulate(operators: Sequence[Operator], wanted: Sequence[Tensor]) -> dict[Tensor, Array]:
        part = Model([replace(graph, outputs=list(wanted), operators=list(operators)), *parsed.subgraphs[1:]])
        return dict(zip(wanted, Simulator(compile_model(write_model(part))).run(inputs), strict=True))

    def gives_outputs(values: dict[Tensor, Array]) -> bool:
        return not any(
            _difference(t, values[t], theirs).share for t, theirs in zip(graph.outputs, outputs, strict=True)
        )

    exposed = [t for op in graph.operators if op.kind not in {"VAR_HANDLE", *_ONLY_MOVE_DATA} for t in op.outputs]
    computed = list(dict.fromkeys([*exposed, *_live_after(graph, len(graph.operators))]))
    values = {tensor: tensor.values[None].repeat(len(inputs[0]), 0) for tensor in graph.outputs if tensor.is_constant}
    values |= dict(zip(graph.inputs, inputs, strict=True)) | simulate(graph.operators, computed)
    causes = list(_local_causes(graph, values))
    if gives_outputs(values):
        return Trace(tuple(causes), reproduced=True)
    reproduced = gives_outputs(values | simulate(graph.operators, _live_after(graph, len(graph.operators))))

    # Making a tensor an output stops Vela from fusing the operators on either side of it. Find where that matters.
    def departure(count: int) -> Difference | None:
        live = _live_after(graph, count)
        found = simulate(graph.operators[:count], live) if live else {}
        differences = [_difference(tensor, array, values[tensor]) for tensor, array in found.items()]
        return max((each for each in differences if each.share), key=lambda each: each.largest, default=None)

    if departure(len(graph.operators)) is None:
        return Trace(tuple(causes), reproduced=False)
    index = bisect_left(range(1, len(graph.operators)), True, key=lambda count: departure(count) is not None)
    if difference := departure(index + 1):
        operator, producers = graph.operators[index], graph.producers()
        before = tuple(dict.fromkeys(producers[tensor].label for tensor in operator.inputs if tensor in producers))
        causes.append(replace(_cause(index, operator, difference, _FUSED), merged_with=before))
    return Trace(tuple(sorted(causes, key=lambda cause: cause.index)), reproduced and difference is not None)


def _difference(tensor: Tensor, ours: Array, theirs: Array) -> Difference:
    return Difference.between(tensor.name, ours, theirs)


def _live_after(graph: Graph, count: int) -> list[Tensor]:
    needed = {*graph.outputs, *(tensor for operator in graph.operators[count:] for tensor in operator.inputs)}
    return [t for op in graph.operators[:count] if op.kind != "VAR_HANDLE" for t in op.outputs if t in needed]


def _local_causes(graph: Graph, values: dict[Tensor, Array]) -> Iterator[Cause]:
    """Also fills in the `values` that were not made outputs."""
    moves: dict[Tensor, tuple[str, ...]] = {}
    for index, operator in enumerate(graph.operators):
        moved_by = tuple(dict.fromkeys(kind for tensor in operator.inputs for kind in moves.get(tensor, ())))
        moves |= {tensor: (*moved_by, operator.kind) for tensor in operator.outputs if tensor not in values}
        reads = [tensor for tensor in dict.fromkeys(operator.activations) if not tensor.is_variable]
        if not operator.outputs or operator.kind in _HAVE_NO_KERNEL_ALONE:
            continue
        reads = reads or graph.inputs[:1]  # An operator on constants still has to run once for each sample.
        expected = Evaluator(Model([Graph(reads, operator.outputs, [operator])])).run([values[t] for t in reads])
        pairs = zip(operator.outputs, expected, strict=True)
        differences = [_difference(tensor, values.setdefault(tensor, theirs), theirs) for tensor, theirs in pairs]
        worst = max(differences, key=lambda difference: difference.largest)
        if worst.share:
            yield replace(_cause(index, operator, worst, LOWERINGS.get(operator.kind, _UNLISTED)), merged_with=moved_by)


def _cause(index: int, operator: Operator, difference: Difference, lowering: Lowering) -> Cause:
    # A step of 8 bits is as coarse as 256 steps of 16.
    step = 256 if operator.output.dtype.kind == "i" and operator.output.dtype.itemsize == 2 else 1
    fits = difference.largest <= lowering.most_steps * step
    return Cause(index, operator.label, operator.layer, difference, lowering if fits else None)
