"""Measures how far an integer model, or a float one with some rounding, is from the float model."""

import math
from dataclasses import dataclass

import numpy as np

from npu_core.data import Dataset
from npu_core.graph import Array, Graph, Model, Tensor, write_model
from npu_core.graph.operators import WEIGHTED, operands_of
from npu_core.graph.reference import ReferenceRunner
from npu_core.quantise.kernels import DECISIONS, is_real
from npu_core.quantise.lower import Lowered
from npu_core.quantise.observe import float_runner, with_outputs
from npu_core.tasks import Task, measure_fidelity, noise_ratios
from npu_core.tasks.decisions import Decoder
from npu_core.tasks.outputs import describe_outputs

#: The share of the gate's allowance for fidelity that a model may use and count as good.
_TOLERATED_LOSS = 0.3
#: For class probabilities, the squared error as a share of their variance. Such noise changes the answer in about
#: three eighths of that share of the samples, each weighed by how much likelier the float model's answer was.
_TOLERATED_PROBABILITY_NOISE = 0.012
#: The budgets, in points, that the tolerated noise leaves room in. A smaller budget lowers the tolerance in proportion.
_POINTS_FOR_DECISIONS, _POINTS_FOR_VALUES, _LEAST_TOLERANCE = 1.0, 4.0, 0.1
_SLIGHT = 0.6
_MOST_VALUES, _LEAST_SAMPLES = 2**24, 32
#: Below this many multiplications, the reference kernels finish before the quick evaluator has loaded.
_LITTLE_WORK = 2**27
_WORK_PER_VALUE = 32
_DISCONTINUOUS = DECISIONS | {"CUSTOM", "TOPK_V2", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"}


@dataclass(frozen=True)
class Damage:
    """What quantising has cost."""

    noise_ratio: float
    """The squared error of the worst part of the outputs, as a share of that part's variance."""
    smooth: float
    """The noise that bears on the task, where 1 is the most that is tolerated."""
    fidelity_loss: float
    """As the gate measures it: above 1, it stops the run."""

    @property
    def rank(self) -> float:
        """Orders candidates. The task's noise alone stops growing once the answers are random."""
        return math.sqrt(self.smooth * self.noise_ratio)

    @property
    def excess(self) -> float:
        """At most 1 in a model that needs no repair that costs cycles."""
        return max(self.smooth, self.fidelity_loss / _TOLERATED_LOSS)

    @property
    def is_slight(self) -> bool:
        """Whether not even the repairs that cost no cycles are worth their time."""
        return self.excess <= _SLIGHT


def work_per_sample(graph: Graph) -> int:
    """The time of one inference on the host, in multiplications."""
    values = sum(tensor.size for operator in graph.operators for tensor in operator.outputs)
    return _WORK_PER_VALUE * values + sum(operands_of(op).macs for op in graph.operators if op.kind in WEIGHTED)


def continuous_ends(graph: Graph) -> list[Tensor]:
    """The outputs, with the scores that an arg max or a box suppression reads in place of what it decides."""
    decided: dict[Tensor, list[Tensor]] = {}
    for operator in graph.operators:
        if operator.kind in _DISCONTINUOUS - {"SHAPE"} or any(tensor in decided for tensor in operator.inputs):
            sources = [end for t in operator.activations for end in decided.get(t, [t]) if is_real(end)]
            decided.update({output: list(dict.fromkeys(sources)) for output in operator.outputs})
    ends = [end for tensor in graph.outputs for end in decided.get(tensor, [tensor]) if end not in graph.inputs]
    return list(dict.fromkeys(ends)) or graph.outputs


class Validator:
    """Holds some samples and the float model's answers. `given` differs from `model` if outputs have been split."""

    def __init__(
        self, model: Model, given: Model, samples: Dataset, task: Task, allowed_drop: float | None = None
    ) -> None:
        graph, ends = model.graph, continuous_ends(model.graph)
        size = sum(tensor.size for tensor in {*graph.inputs, *graph.outputs, *ends})
        self.samples, self._task = samples.subset(max(_MOST_VALUES // size, _LEAST_SAMPLES)), task
        points = _POINTS_FOR_DECISIONS if task.comparer() else _POINTS_FOR_VALUES
        self._tolerance = 1.0 if allowed_drop is None else min(max(allowed_drop / points, _LEAST_TOLERANCE), 1.0)
        self._inputs = self.samples.arrays(graph.inputs)
        self._plain = Task(describe_outputs(with_outputs(model, ends).graph))
        self._ends = self._outputs = _run_float(with_outputs(model, ends), self._inputs)
        if ends != given.graph.outputs:
            self._outputs = _run_float(given, self._inputs)

    def damage(self, model: Model, lowered: Lowered) -> Damage:
        """Of an integer form of `model`, which computes what the model that this was made with does."""
        graph = lowered.model.graph
        stored = lowered.stored | dict(zip(model.graph.outputs, graph.outputs, strict=True))
        end_tensors = [stored[tensor] for tensor in continuous_ends(model.graph)]
        wanted = list(dict.fromkeys(graph.outputs + end_tensors))
        values = dict(zip(wanted, self._run_integer(with_outputs(lowered.model, wanted)), strict=True))
        outputs, ends = ([t.dequantise(values[t]) for t in tensors] for tensors in (graph.outputs, end_tensors))
        decoder: Decoder | None = getattr(self._task, "decoder", None)
        if decoder and not decoder.is_index and len(outputs) == 1:
            ours, theirs = (decoder.probabilities(each[0]) for each in (outputs, self._outputs))
            variance = max(float(theirs.var(axis=(0, 1)).mean()), 1e-12)
            smooth = float(np.square(ours - theirs).mean()) / variance / _TOLERATED_PROBABILITY_NOISE
        else:
            smooth = measure_fidelity(self._plain, ends, self._ends).loss / _TOLERATED_LOSS
        loss = measure_fidelity(self._task, outputs, self._outputs).loss
        return Damage(self._worst_ratio(ends), *np.nan_to_num([smooth / self._tolerance, loss], nan=1e9).tolist())

    def noise_ratio(self, variant: Model, count: int) -> float:
        """Of a float model whose outputs are the `continuous_ends`, on about `count` of the samples."""
        step = max(len(self.samples) // count, 1)
        return self._worst_ratio(_run_float(variant, [values[::step] for values in self._inputs]), step)

    def _worst_ratio(self, ends: list[Array], step: int = 1) -> float:
        ratios = noise_ratios(self._plain, ends, [values[::step] for values in self._ends])
        return float(np.nan_to_num(ratios.max(), nan=1e9, posinf=1e9))

    def _run_integer(self, model: Model) -> list[Array]:
        inputs = [
            t.quantise(x) if t.dtype != x.dtype else x for t, x in zip(model.graph.inputs, self._inputs, strict=True)
        ]
        if work_per_sample(model.graph) * len(self.samples) < _LITTLE_WORK:
            return ReferenceRunner(write_model(model)).run(inputs)
        from npu_core.evaluate import Evaluator

        return Evaluator(model).run(inputs)


def _run_float(model: Model, inputs: list[Array]) -> list[Array]:
    return [values.astype(np.float32) for values in float_runner(model).run(inputs)]
