"""Accounts for a build whose outputs are not TFLM's, operator by operator.

The model is run again on the reference kernels, but with the NPU's own rounding wherever that differs. Each such place
is checked where it arises, on equal inputs, and may differ by one step. The build is explained only if this run ends
in its very outputs, so no fault can hide behind a difference that is allowed.

1. Operators with a known lowering are compiled alone, and run on the simulator in place of their kernels.
2. For what remains, bisection finds the shortest first part of the graph whose build departs from the run. If that is
   by rounding, the run takes over the part's values and the search goes on. Otherwise Vela has miscompiled it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from npu_core.graph import Array, Graph, Model, Operator, Tensor, read_model, write_model
from npu_core.graph.operators import MOVES, RESHAPES, STATEFUL, is_pure
from npu_core.graph.parts import live_after, part_of
from npu_core.simulate.cpu import CpuKernel, FunctionKernel
from npu_core.simulate.expected import Expectation
from npu_core.simulate.lowerings import FUSION, LOWERINGS, OTHER_ROUNDING, is_rounding
from npu_core.simulate.micro_kernels import LSTM, lstm_as_vela_lowers_it, micro_kernel
from npu_core.simulate.simulator import Simulator
from npu_core.simulate.verify import Difference, same_values
from npu_core.support.errors import NpuGateError

Compile = Callable[[bytes], bytes]
_MOST_DEPARTURES = 64
_MOST_FAILED_CUTS = 8


@dataclass(frozen=True)
class Cause:
    """An operator whose result on the NPU differs from its kernel's on the same inputs."""

    index: int
    kind: str
    layer: str
    difference: Difference
    reason: str | None
    """None if the difference is more than rounding makes, which is a fault of the compiler."""
    merged_with: tuple[str, ...] = ()
    """The kinds of the operators that feed it, which Vela may have merged with it."""

    def __str__(self) -> str:
        size = f"by up to {self.difference.largest:g} in {100 * self.difference.share:.3g}% of its values"
        after = f", after {' and '.join(self.merged_with)}," if self.merged_with and not self.reason else ""
        why = f"because {self.reason}" if self.reason else "which is more than rounding makes"
        return f"{self.kind} {self.layer!r} (operator {self.index}){after} differs {size}, {why}"


@dataclass(frozen=True)
class Trace:
    """What was found of a build's difference."""

    causes: tuple[Cause, ...] = ()
    """In the order of the graph."""
    explained: bool = False
    """Whether rounding at these operators gives exactly the build's outputs."""
    failure: str | None = None
    """Why the trace could not be finished. That says nothing of the build."""

    @property
    def miscompiled(self) -> Cause | None:
        return next((cause for cause in self.causes if not cause.reason), None)

    def __str__(self) -> str:
        if self.failure:
            return f"The difference could not be traced to an operator. {self.failure}"
        if self.miscompiled:
            return f"{self.miscompiled}."
        if not self.explained:
            return "Compiling the model again does not give these outputs, so no operator accounts for them."
        if not self.causes:
            return "It rounds as TensorFlow Lite Micro does."
        others = [cause.kind for cause in self.causes[1:]]
        counts = ", ".join(f"{others.count(kind)} {kind}" for kind in dict.fromkeys(others))
        return f"{self.causes[0]}." + (f" Other operators that round differently: {counts}." if others else "")


class Tracer:
    """Explains the outputs that builds of one model give for `inputs`. `compile_model` is Vela for their target."""

    def __init__(self, model: bytes, inputs: Sequence[Array], compile_model: Compile) -> None:
        self._model, self._inputs, self._compile = read_model(model), inputs, compile_model
        self._graph = self._model.graph
        self._indices = {operator: index for index, operator in enumerate(self._graph.operators)}
        self._has_resources = any(operator.kind in STATEFUL for operator in self._graph.operators)
        self._on_npu = set(LOWERINGS)
        self._alone: dict[bytes, Simulator | None] = {}
        self._parts: dict[int, dict[Tensor, Array] | str] = {}
        self._pinned: dict[Tensor, Array] = {}
        self._adopted: list[Cause] = []
        self._causes: dict[Operator, Cause] = {}
        self._values: dict[Tensor, Array] = {}

    def by_known_lowerings(self, outputs: Sequence[Array]) -> Trace:
        """The first step alone, which takes a small compilation for each operator with a known lowering."""
        if not self._values:
            self._run()
        causes = tuple(sorted((*self._causes.values(), *self._adopted), key=lambda cause: cause.index))
        return Trace(causes, same_values(outputs, [self._values[tensor] for tensor in self._graph.outputs]))

    def trace(self, outputs: Sequence[Array]) -> Trace:
        """Both steps."""
        found, count, agreed = self.by_known_lowerings(outputs), len(self._graph.operators), 0
        if found.explained:
            return found
        whole = self._part(count)
        if isinstance(whole, str):
            return replace(found, failure=whole)
        if not same_values(outputs, [(self._values | whole)[tensor] for tensor in self._graph.outputs]):
            return found
        for _ in range(_MOST_DEPARTURES):
            agreed, departs = self._first_departure(agreed, count)
            cause, is_certain = self._judge(agreed, departs)
            if not cause.reason:
                doubt = None if is_certain else f"Parts of the model could not be run near {cause.layer!r}."
                return Trace((*found.causes, cause), failure=doubt)
            self._adopt(cause, departs)
            found, agreed = self.by_known_lowerings(outputs), departs
            if found.explained:
                return found
        return replace(found, failure=f"More than {_MOST_DEPARTURES} operators round in ways that are not known.")

    def _run(self) -> None:
        self._causes = {}
        self._values = Expectation(self._model, adapt=self._adapt, pinned=self._pinned).all_values(self._inputs)

    def _adapt(self, operator: Operator, kernel: CpuKernel) -> CpuKernel:
        if operator.kind == LSTM and micro_kernel(operator):
            # Its state makes small differences large, so it is held to an exact model of Vela's lowering instead.
            return _NpuKernel(operator, kernel, FunctionKernel(operator, lstm_as_vela_lowers_it), self._note)
        alone = self._compiled_alone(operator) if operator.kind in self._on_npu else None
        return kernel if alone is None else _NpuKernel(operator, kernel, alone, self._note)

    def _note(self, operator: Operator, difference: Difference) -> None:
        reason = LOWERINGS.get(operator.kind, OTHER_ROUNDING)
        cause = Cause(self._indices.get(operator, 0), operator.label, operator.layer, difference, reason)
        self._causes.setdefault(operator, cause)

    def _compiled_alone(self, operator: Operator) -> Simulator | None:
        if not is_pure(operator) or len(operator.outputs) != 1 or not operator.activations:
            return None
        graph = Graph(list(dict.fromkeys(operator.activations)), operator.outputs, [operator]).copy()
        for index, tensor in enumerate(graph.tensors()):
            tensor.name = str(index)  # so that the tiles of one layer share a build
        model = write_model(Model([graph]))
        if model not in self._alone:
            try:
                self._alone[model] = Simulator(self._compile(model))
            except NpuGateError:
                self._alone[model] = None
        return self._alone[model]

    def _part(self, count: int) -> dict[Tensor, Array] | str:
        """What a build of the first `count` operators hands on to the others, or why there is no such build."""
        if count not in self._parts:
            graph, live = self._graph, live_after(self._graph, count)
            if self._has_resources:  # state is written at the end of the graph, so the model is kept whole
                part = part_of(self._model, graph.operators, list(dict.fromkeys((*live, *graph.outputs))))
            else:
                part = part_of(self._model, graph.operators[:count], live)
            given = [self._inputs[graph.inputs.index(tensor)] for tensor in part.graph.inputs]
            try:
                simulator = Simulator(self._compile(write_model(part)), stand_ins=True) if live else None
                results = simulator.run(given) if simulator else []
                self._parts[count] = dict(zip(live, results, strict=False))
            except NpuGateError as error:
                self._parts[count] = str(error)
        return self._parts[count]

    def _departed(self, count: int) -> dict[Tensor, Array] | None:
        """The tensors of that part which are not the run's. None if it has no build."""
        part = self._part(count)
        if isinstance(part, str):
            return None
        return {tensor: values for tensor, values in part.items() if not same_values([values], [self._values[tensor]])}

    def _first_departure(self, agrees: int, departs: int) -> tuple[int, int]:
        """Narrows a range of operators, before which the build agrees with the run and after which it does not."""
        while True:
            middle = (agrees + departs) / 2
            cuts = sorted(range(agrees + 1, departs), key=lambda cut: abs(cut - middle))[:_MOST_FAILED_CUTS]
            cut = next((cut for cut in cuts if self._departed(cut) is not None), None)
            if cut is None:
                return agrees, departs
            agrees, departs = (agrees, cut) if self._departed(cut) else (cut, departs)

    def _judge(self, agrees: int, departs: int) -> tuple[Cause, bool]:
        """The cause of a departure, and whether it is certain that no rounding earlier in the range grew into it."""
        operators, producers = self._graph.operators[agrees:departs], self._graph.producers()
        operator, departed = operators[-1], self._departed(departs) or {}
        if not departed:  # the run's state has changed under a part that was taken over
            return Cause(departs - 1, operator.label, operator.layer, Difference("", 0, 0, 0), None), False
        differences = [Difference.between(t.name, values, self._values[t]) for t, values in departed.items()]
        rounds = all(is_rounding(producers[t], t, got, self._values[t], self._values) for t, got in departed.items())
        before = tuple(dict.fromkeys(producers[tensor].label for tensor in operator.inputs if tensor in producers))
        worst = max(differences, key=lambda difference: difference.largest)
        cause = Cause(departs - 1, operator.label, operator.layer, worst, FUSION if rounds else None, before)
        at_once = any(not same_values([got[:1]], [self._values[t][:1]]) for t, got in departed.items())
        computing = sum(each.kind not in MOVES | RESHAPES for each in operators)
        return cause, computing <= 1 and (at_once or not self._has_resources)

    def _adopt(self, cause: Cause, count: int) -> None:
        """Let the run take over what the first `count` operators give on the NPU."""
        if cause.kind not in self._on_npu:  # one operator of a kind that rounds its own way is seldom the only one
            self._on_npu.add(cause.kind)
            self._run()
        if departed := self._departed(count):
            self._pinned |= departed
            self._adopted.append(cause)
            self._run()


class _NpuKernel:
    """An operator as the NPU computes it by itself, as long as that is within rounding of its reference kernel."""

    def __init__(
        self,
        operator: Operator,
        kernel: CpuKernel,
        alone: Simulator | CpuKernel,
        note: Callable[[Operator, Difference], None],
    ) -> None:
        self.reads, self.writes = kernel.reads, kernel.writes
        self._operator, self._kernel, self._alone, self._note = operator, kernel, alone, note

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        operands: Mapping[Tensor, Array] = dict(zip(self.reads, inputs, strict=True))
        theirs, output = self._kernel.run(inputs), self._operator.output
        try:
            ours = self._alone.run(list(operands.values()))
        except NpuGateError:
            return theirs
        is_model = not isinstance(self._alone, Simulator)
        if not (is_model or is_rounding(self._operator, output, ours[0], theirs[0], operands)):
            return theirs
        if not same_values(ours, theirs):
            self._note(self._operator, Difference.between(output.name, ours[0], theirs[0]))
        return ours
