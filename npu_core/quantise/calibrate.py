"""Post-training quantisation of a float model: calibrate it, measure the damage, and repair it if it needs that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from npu_core.data import Dataset
from npu_core.graph import Array, Graph, read_model, write_model
from npu_core.quantise.candidates import FEW_SAMPLES, CandidateMaker
from npu_core.quantise.observe import calibration_subset, observe
from npu_core.quantise.outcome import Outcome, QuantiserOptions
from npu_core.quantise.prepare import prepare_float_model
from npu_core.quantise.ranges import choose_ranges
from npu_core.quantise.split_outputs import split_outputs
from npu_core.quantise.validation import Validator
from npu_core.support.errors import InputError
from npu_core.tasks import TaskOptions, choose_task

#: Equalising and fine-tuning learn more than a range from each sample.
_REPAIR_SAMPLES = 384


@dataclass(frozen=True)
class Calibration:
    model: bytes
    outcome: Outcome
    notes: tuple[str, ...]


def calibrate_and_quantise(
    float_model: bytes, calibration: Dataset, options: QuantiserOptions, clustered_kernels: Sequence[Array] = ()
) -> Calibration:
    """Operators that have no integer kernel stay in float, for the gate to count."""
    given = model = read_model(float_model)
    task = choose_task(given.graph, calibration, TaskOptions(options.task, options.head), strict=False)
    prepare_float_model(model)
    fitting, held_back = calibration.hold_back()
    samples, changes = calibration_subset(fitting, model.graph.inputs), list[str]()
    if options.split_outputs:
        model, changes = split_outputs(given, choose_ranges(given.graph, observe(given, samples)))
        if not changes:
            raise InputError(
                "--split-outputs has no effect: no output of this model is a concatenation of parts of unlike sizes."
            )
    validator = Validator(model, given, held_back if len(held_back) else fitting, task, options.allowed_drop)
    maker = CandidateMaker(samples, validator, options, clustered_kernels)
    best = maker.calibrate(model)
    outcome = Outcome(options.precision, len(samples), len(validator.samples), best.damage.noise_ratio)
    if not best.damage.is_slight:
        from npu_core.quantise.repair import repair

        more = replace(maker, samples=fitting.subset(max(len(samples), _REPAIR_SAMPLES)))
        best, outcome = repair(more, best, outcome)
    if options.precision == "int8":
        changes += _wide_edges(best.lowered.model.graph, model.graph)
    notes = [f"Quantised to {options.precision}, with ranges from {len(samples)} calibration samples.", *changes]
    if len(calibration) < FEW_SAMPLES:
        notes.append(f"Fewer than {FEW_SAMPLES} calibration samples may miss part of each range. Supply more.")
    outcome = replace(outcome, interface_changes=tuple(changes))
    return Calibration(write_model(best.lowered.model), outcome, (*notes, *best.notes))


def _wide_edges(graph: Graph, original: Graph) -> list[str]:
    sides = ("input", graph.inputs, original.inputs), ("output", graph.outputs, original.outputs)
    return [
        f"The {side} {tensor.name} is int16, because 8 bits lose too much of it. Firmware must treat it as int16."
        for side, ours, theirs in sides
        for tensor, source in zip(ours, theirs, strict=True)
        if tensor.dtype == np.int16 and source.dtype != np.int16
    ]
