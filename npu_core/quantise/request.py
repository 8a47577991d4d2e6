"""What passes to and from the process that runs TensorFlow."""

from dataclasses import dataclass
from pathlib import Path

from npu_core.data import Dataset
from npu_core.graph import Array
from npu_core.quantise.clusters import MAX_CLUSTERS
from npu_core.quantise.formats import SourceFormat
from npu_core.quantise.outcome import Precision
from npu_core.support.errors import InputError


def missing_calibration(name: object) -> InputError:
    return InputError(
        f"{name} is a float model, and an Ethos-U runs only quantised ones. Supply a few hundred real input samples "
        "with --calibration (.npz, .npy, TFRecord or a folder of images), or give a fully quantised .tflite model."
    )


@dataclass(frozen=True)
class Training:
    """Retraining through tensorflow-model-optimization. Each step that is asked for takes `epochs` passes."""

    sparsity: float = 0.0
    clusters: int | None = None
    epochs: int = 2
    learning_rate: float = 1e-4
    quantisation_aware: bool = True

    def __post_init__(self) -> None:
        for holds, rule in (
            (0 <= self.sparsity < 1, "a sparsity from 0 to below 1"),
            (self.clusters is None or 3 <= self.clusters <= MAX_CLUSTERS, f"from 3 to {MAX_CLUSTERS} clusters"),
            (self.epochs >= 1, "at least one epoch"),
            (0 < self.learning_rate < 1, "a learning rate between 0 and 1"),
            (self.sparsity or self.clusters or self.quantisation_aware, "a sparsity, clusters or quantisation_aware"),
        ):
            if not holds:
                raise InputError(f"Training needs {rule}, but got {self}.")


@dataclass(frozen=True)
class Request:
    """A model file, and how to read it."""

    path: Path
    source_format: SourceFormat
    calibration: Dataset | None
    precision: Precision
    custom_objects: str | None
    allow_code: bool
    training: Training | None
    signature: str | None = None


@dataclass(frozen=True)
class Conversion:
    """A framework's model as .tflite files."""

    #: The model as it was given, as a float .tflite.
    reference: bytes
    #: What goes on: a float model, or a quantised one if training chose the ranges.
    model: bytes
    is_quantised: bool
    #: The weights that take few distinct values, in the framework's layout.
    clustered_kernels: tuple[Array, ...]
    notes: tuple[str, ...]
