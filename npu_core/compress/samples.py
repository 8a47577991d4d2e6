"""How many samples each phase of the search takes. The counts follow from the model's size, never from the clock."""

from __future__ import annotations

from dataclasses import dataclass

from npu_core.compress.parameters import CompressionParameters, Method, Quota


@dataclass(frozen=True)
class SampleCounts:
    fisher: int
    held_out: int
    shape_tuning: int
    """After each change of shape. Zero without fine-tuning."""
    rounding_tuning: int
    labelled: int

    @classmethod
    def of(cls, work_per_sample: int, available: int, parameters: CompressionParameters) -> SampleCounts:
        """The counts for a model with this much work in a forward pass, and `available` calibration samples."""

        def count(quota: Quota, effort: float = 1.0) -> int:
            most = min(quota.work / work_per_sample, quota.most, quota.most * available / parameters.ample_samples)
            return int(effort * max(quota.least, most))

        effort = parameters.training_effort
        if not effort:
            fisher, held_out = count(parameters.quick_fisher_samples), count(parameters.quick_held_out_samples)
            return cls(fisher, held_out, 0, count(parameters.quick_refit_samples), 0)
        return cls(
            fisher=max(count(parameters.fisher_samples, effort**0.5), parameters.fisher_samples.least),
            held_out=count(parameters.held_out_samples),
            shape_tuning=max(count(parameters.shape_tuning_samples, effort), parameters.batch_size),
            rounding_tuning=count(parameters.rounding_tuning_samples, effort),
            labelled=count(parameters.label_samples, effort) * parameters.allows(Method.LABEL_TRAINING),
        )

    @property
    def pool(self) -> int:
        """The most distinct samples that a search can use."""
        return 4 * (self.fisher + self.shape_tuning + self.rounding_tuning) + self.held_out + self.labelled
