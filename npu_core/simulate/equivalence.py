"""Decides whether a compiled file computes what a model does, from the cheapest evidence that settles it."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from npu_core.graph import Array, Graph, read_model, write_model
from npu_core.graph.compare import interface_difference
from npu_core.graph.parts import part_of
from npu_core.graph.reference import ReferenceRunner
from npu_core.simulate.cpu import is_opaque
from npu_core.simulate.errors import Unsupported
from npu_core.simulate.expected import Expectation
from npu_core.simulate.micro_kernels import micro_kernel
from npu_core.simulate.probes import hidden_behind_outputs, is_telling
from npu_core.simulate.trace import Compile, Trace, Tracer
from npu_core.simulate.verify import Verification, same_values, verify
from npu_core.support.errors import InputError, NpuGateError


class Standing(enum.Enum):
    """What is known of a build."""

    IDENTICAL = "its outputs are those of LiteRT's reference kernels"
    AS_TFLM = "its outputs are those of TFLM's kernels, which round unlike LiteRT's"
    ROUNDED = "the NPU's rounding accounts for the whole difference"
    FAULTY = "it fails a check, or differs by more than rounding"
    UNEXPLAINED = "it differs, and the difference was not traced"
    NOT_SIMULATED = "it, or the model, could not be run"

    @property
    def is_proved(self) -> bool:
        return self in (Standing.IDENTICAL, Standing.AS_TFLM, Standing.ROUNDED)


@dataclass(frozen=True)
class Outcome:
    """A build's standing, with the run and the trace that it rests on."""

    standing: Standing
    run: Verification
    trace: Trace | None = None
    is_hidden: bool = False
    """Whether the fault shows only inside the model, and not in the outputs of this run."""


class Equivalence:
    """Holds builds against `source`, on `inputs`. Custom operators give way to stand-ins on both sides."""

    def __init__(self, source: bytes, inputs: Sequence[Array]) -> None:
        self._source, self._model, self._inputs = source, read_model(source), inputs
        operators = [operator for graph in self._model.subgraphs for operator in graph.operators]
        self.custom_operators = tuple(dict.fromkeys(op.label for op in operators if is_opaque(op)))
        self.micro_operators = tuple(dict.fromkeys(op.label for op in operators if micro_kernel(op)))
        """The kinds in the model that TFLM rounds unlike LiteRT."""
        self._runs: dict[tuple[bytes, str], Verification] = {}
        self._outcomes: dict[tuple[bytes, str, bool], Outcome] = {}
        self._tracers: dict[bytes, Tracer] = {}

    def check(
        self,
        compiled: bytes,
        compile_model: Compile,
        *,
        rewritten: bytes | None = None,
        limits: Mapping[str, int] | None = None,
        thorough: bool = True,
    ) -> Outcome:
        """`rewritten` is what Vela was given, if that was not the source. `limits` are as for `verify`.

        Unless it is `thorough`, a difference that known lowerings do not give is left unexplained, and
        outputs that hardly vary are taken at their word.
        """
        key = (compiled, repr(limits), thorough)
        if key not in self._outcomes:
            try:
                outcome = self._by_outputs(self._run(compiled, limits), compile_model, rewritten, thorough)
                may_hide = thorough and outcome.standing.is_proved and not all(map(is_telling, self._litert_outputs))
                if may_hide and (hidden := self._hidden_fault(rewritten or self._source, compile_model)):
                    outcome = Outcome(Standing.FAULTY, outcome.run, hidden, is_hidden=True)
            except Unsupported as error:
                outcome = Outcome(Standing.NOT_SIMULATED, Verification(0, not_simulated=str(error)))
            self._outcomes[key] = outcome
        return self._outcomes[key]

    def _by_outputs(
        self, run: Verification, compile_model: Compile, rewritten: bytes | None, thorough: bool
    ) -> Outcome:
        if not run.ran:
            return Outcome(Standing.FAULTY if run.fault else Standing.NOT_SIMULATED, run)
        if run.identical:
            return Outcome(Standing.IDENTICAL, run)
        if self.micro_operators and same_values(run.outputs, self._micro_outputs):
            return Outcome(Standing.AS_TFLM, run)
        return self._traced(run, compile_model, rewritten, thorough)

    def _hidden_fault(self, given: bytes, compile_model: Compile) -> Trace | None:
        """A miscompilation that the outputs hide, because they are saturated or are only class indices.

        The model that Vela was given is cut off where its values still vary, and compiled and checked again.
        """
        model = read_model(given)
        graph = model.graph
        try:
            values = Expectation(model, micro=False).all_values(self._inputs)
            head = Graph(graph.inputs, hidden_behind_outputs(graph, values), graph.operators)
            if not head.outputs:
                return None
            head.remove_dead_operators()
            part = part_of(model, head.operators, head.outputs)
            data = write_model(part)
            checker = Equivalence(data, [values[tensor] for tensor in part.graph.inputs])
            checker._litert_outputs = [values[tensor] for tensor in head.outputs]
            found = checker._by_outputs(checker._run(compile_model(data), None), compile_model, None, thorough=True)
        except NpuGateError:
            return None
        return found.trace if found.standing is Standing.FAULTY and found.trace and found.trace.miscompiled else None

    def _run(self, compiled: bytes, limits: Mapping[str, int] | None) -> Verification:
        key = (compiled, repr(limits))
        if key not in self._runs:
            run = verify(None, compiled, self._inputs, expected=self._litert_outputs, limits=limits, stand_ins=True)
            if run.ran and (difference := interface_difference(self._model.graph, read_model(compiled).graph)):
                run = replace(run, fault=f"Its interface is not the model's: {difference}.")
            self._runs[key] = run
        return self._runs[key]

    @cached_property
    def _litert_outputs(self) -> list[Array]:
        return self._on_litert(self._source)

    @cached_property
    def _micro_outputs(self) -> list[Array]:
        return Expectation(self._model).run(self._inputs)

    def _on_litert(self, model: bytes) -> list[Array]:
        if self.custom_operators:
            return Expectation(read_model(model), micro=False).run(self._inputs)
        try:
            return ReferenceRunner(model).run(self._inputs)
        except InputError as error:
            raise Unsupported(str(error)) from error

    def _traced(self, run: Verification, compile_model: Compile, rewritten: bytes | None, thorough: bool) -> Outcome:
        found = self._tracer(self._source, compile_model).by_known_lowerings(run.outputs)
        models = [self._source]
        if not found.explained and rewritten not in (None, self._source):
            assert rewritten is not None
            if not same_values(self._on_litert(rewritten), self._litert_outputs):
                fault = "The model that Vela was given does not compute what the model before the rewrites does."
                return Outcome(Standing.FAULTY, replace(run, fault=fault))
            models.insert(0, rewritten)
            found = self._tracer(rewritten, compile_model).by_known_lowerings(run.outputs)
        if found.explained:
            return Outcome(Standing.ROUNDED, run, found)
        if not thorough:
            return Outcome(Standing.UNEXPLAINED, run)
        traces = []
        for model in models:
            traces.append(self._tracer(model, compile_model).trace(run.outputs))
            if traces[-1].explained:
                return Outcome(Standing.ROUNDED, run, traces[-1])
            if traces[-1].miscompiled and not traces[-1].failure:
                return Outcome(Standing.FAULTY, run, traces[-1])
        unfinished = next((trace for trace in traces if trace.failure), None)
        return Outcome(Standing.UNEXPLAINED if unfinished else Standing.FAULTY, run, unfinished or traces[0])

    def _tracer(self, model: bytes, compile_model: Compile) -> Tracer:
        if model not in self._tracers:
            self._tracers = {kept: tracer for kept, tracer in self._tracers.items() if kept == self._source}
            self._tracers[model] = Tracer(model, self._inputs, compile_model)
        return self._tracers[model]
