"""Integer forms of a float model, each with the damage that it does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from npu_core.data import Dataset
from npu_core.graph import Array, Model, Operator, Tensor
from npu_core.graph.operators import operands_of
from npu_core.quantise import kernels
from npu_core.quantise.clusters import restore_clusters
from npu_core.quantise.lower import Lowered, Wide, lower
from npu_core.quantise.observe import Observations, observe
from npu_core.quantise.outcome import QuantiserOptions
from npu_core.quantise.ranges import Ranges, choose_ranges
from npu_core.quantise.validation import Damage, Validator

if TYPE_CHECKING:
    from npu_core.quantise.fine_tune import FineTuner

#: What `choose_ranges` is tried with: the extremes, a little beyond them, and without the furthest 2% of samples.
_COVERAGES: tuple[float, ...] = (1.0, 1.5, 0.98)
FEW_SAMPLES = 100


@dataclass(frozen=True, eq=False)
class Calibrated:
    """A float model with a range for each tensor."""

    model: Model
    seen: Observations
    ranges: Ranges


@dataclass(frozen=True, eq=False)
class Candidate:
    source: Calibrated
    wide: Wide
    lowered: Lowered
    damage: Damage
    notes: tuple[str, ...] = ()
    tuner: "FineTuner | None" = field(default=None, repr=False)
    """What it was fine-tuned with, if it was."""


@dataclass(frozen=True)
class CandidateMaker:
    """`samples` shape the candidates, and the validator's samples only choose among them."""

    samples: Dataset
    validator: Validator
    options: QuantiserOptions
    clustered_kernels: Sequence[Array]

    def calibrate(self, model: Model) -> Candidate:
        """The model in the precision that was asked for, with the ranges that do it the least damage."""
        seen, wide, coverages = observe(model, self.samples), set[Operator | Tensor](), _COVERAGES
        if self.options.precision == "int16x8":
            operators = [operator for graph in model.subgraphs for operator in graph.operators]
            wide = {*filter(kernels.can_be_wide, operators), *model.graph.inputs, *model.graph.outputs}
            coverages = _COVERAGES[1:2]
        elif len(self.samples) < FEW_SAMPLES // 2:
            coverages = _COVERAGES[:2]
        sources = (Calibrated(model, seen, choose_ranges(model.graph, seen, each)) for each in coverages)
        return min((self.make(source, wide) for source in sources), key=lambda candidate: candidate.damage.rank)

    def is_clustered(self, layer: Operator) -> bool:
        """Whether the layer's weights may be one of the clustered kernels, which only a gain for each row preserves."""
        return any(kernel.size == operands_of(layer).weights.size for kernel in self.clustered_kernels)

    def lower(self, source: Calibrated, wide: Wide) -> Lowered:
        return lower(source.model, source.ranges, wide, float_inputs=self.options.float_inputs)

    def make(self, source: Calibrated, wide: Wide, tuner: "FineTuner | None" = None) -> Candidate:
        lowered = self.lower(source, wide)
        notes = restore_clusters(lowered.model.graph, self.clustered_kernels)
        for layer in lowered.layers:
            if (means := source.seen.means.get(operands_of(layer.real).source)) is not None:
                layer.correct_bias(means)
        if tuner:
            tuner.tune(lowered)
        return Candidate(source, wide, lowered, self.validator.damage(source.model, lowered), tuple(notes), tuner)
