"""What the quantiser may do to a float model, and the record of what it did."""

from dataclasses import dataclass
from typing import Literal

Precision = Literal["int8", "int16x8"]
RepairName = Literal["equalise", "fine-tune", "gates", "16-bit", "16-bit-edges"]


@dataclass(frozen=True)
class QuantiserOptions:
    precision: Precision = "int8"
    skipped: frozenset[str] = frozenset()
    """The repairs that may not be used."""
    split_outputs: bool = False
    """Make an output that joins quantities of unlike sizes into one output for each."""
    float_inputs: bool = False
    """Keep the inputs, and the arithmetic that normalises them, in float on the CPU."""
    task: str | None = None
    head: str | None = None
    allowed_drop: float | None = None
    """The user's budget in points of accuracy. A small one makes the repairs go further."""


@dataclass(frozen=True)
class Repair:
    """A repair that was kept."""

    name: RepairName
    description: str
    noise_ratio: float
    """After it: the squared error of the outputs' worst part, as a share of that part's variance."""


@dataclass(frozen=True)
class SensitiveTensor:
    """A tensor that loses much in 8 bits."""

    layer: str
    noise_ratio: float
    """When it alone is rounded."""
    bits: int
    """What it has in the result."""


@dataclass(frozen=True)
class Outcome:
    precision: Precision
    calibration_samples: int
    validation_samples: int
    plain_noise_ratio: float
    """Before any repair."""
    repairs: tuple[Repair, ...] = ()
    sensitive_tensors: tuple[SensitiveTensor, ...] = ()
    wide_layers: tuple[str, ...] = ()
    extra_cycles: int = 0
    """What the repairs cost by Vela's estimate for the reference target."""
    interface_changes: tuple[str, ...] = ()
    remedy: str | None = None
    """If much is still lost: where, and what the user can do."""
