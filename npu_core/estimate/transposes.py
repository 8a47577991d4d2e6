"""Corrects Vela's estimate of transposes on Ethos-U55 and U65.

Vela costs a transpose from its shape, and only then cuts it into operations. Those may be one channel deep, and take
many times as long. Each is therefore compiled alone, and charged what its command stream counts beyond Vela's figure.
"""

from dataclasses import replace

from npu_core.graph import Graph, Model, Operator, write_model
from npu_core.target.npu import Family
from npu_core.vela import Build, Compiler, VelaError, VelaOptions
from npu_core.vela.compiled import read_compiled

_AGREEMENT = 1.25
"""Up to this ratio, the two estimates of one operator differ no more than they do elsewhere."""


class TransposeCorrection:
    """Remembers the correction of each transpose, since a search meets the same ones in every build."""

    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._known: dict[object, int] = {}

    def is_needed(self, build: Build) -> bool:
        is_u85 = self._compiler.target.npu.family is Family.U85
        return not is_u85 and any(step.kind == "Transpose" for step in build.steps)

    def apply(self, build: Build, graph: Graph) -> Build:
        """`build`, whose steps are those of `graph`, with the missing cycles added to them and to its totals."""
        steps, seen = list(build.steps), set[int]()
        for position, step in enumerate(steps):
            if step.kind == "Transpose" and step.operator_index is not None and step.operator_index not in seen:
                seen.add(step.operator_index)
                more = self._missing_cycles(graph.operators[step.operator_index])
                steps[position] = replace(
                    step,
                    cycles=step.cycles + more,
                    compute_cycles=step.compute_cycles + more,
                    unstalled_cycles=step.unstalled_cycles + more,
                )
        more = sum(step.cycles for step in steps) - sum(step.cycles for step in build.steps)
        return replace(
            build, steps=tuple(steps), cycles=build.cycles + more, compute_cycles=build.compute_cycles + more
        )

    def _missing_cycles(self, operator: Operator) -> int:
        operands = ((t.shape, t.dtype, t.values.tobytes() if t.is_constant else None) for t in operator.inputs)
        key = (operator.kind, operator.output.shape, *operands)
        if key not in self._known:
            self._known[key] = self._measure(operator)
        return self._known[key]

    def _measure(self, operator: Operator) -> int:
        from npu_core.estimate.stream import count_cycles

        alone = Graph(list(dict.fromkeys(operator.activations)), operator.outputs, [operator])
        try:
            build = self._compiler.compile(write_model(Model([alone])), VelaOptions())
        except VelaError:
            return 0
        counted = count_cycles(read_compiled(build.compiled), self._compiler.target)
        return counted - build.cycles if counted > _AGREEMENT * build.cycles else 0
