"""The record of the quantise stage."""

from pydantic import Field

from npu_gate.report.model.record import Record

_NOISE = "The squared error of the outputs' worst part, as a share of that part's variance"


class QuantisationRepair(Record):
    """A repair that was kept."""

    name: str
    description: str
    noise_ratio: float = Field(description=f"{_NOISE}, after this repair.")


class SensitiveTensor(Record):
    """A tensor that loses much in 8 bits."""

    layer: str
    noise_ratio: float = Field(description=f"{_NOISE}, when this tensor alone is rounded to 8 bits.")
    bits: int = Field(description="What it has in the model that ships.")


class Quantisation(Record):
    """How a float model was made integer."""

    precision: str
    calibration_samples: int = 0
    validation_samples: int = Field(default=0, description="The held-back samples that the noise was measured on.")
    plain_noise_ratio: float | None = Field(default=None, description=f"{_NOISE}, before any repair.")
    repairs: tuple[QuantisationRepair, ...] = ()
    sensitive_tensors: tuple[SensitiveTensor, ...] = ()
    wide_layers: tuple[str, ...] = Field(default=(), description="The layers that a repair gave 16 bits.")
    extra_cycles: int = Field(default=0, description="Vela's estimate of the repairs' cost on Ethos-U55-128.")
    interface_changes: tuple[str, ...] = Field(default=(), description="Inputs and outputs that were widened or split.")
    remedy: str | None = Field(default=None, description="If much is still lost: the layer, and what to do.")
