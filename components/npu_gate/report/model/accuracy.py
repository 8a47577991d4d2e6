"""The records of measured accuracy, and of how samples were prepared for it."""

from typing import Any, Literal

from pydantic import Field, model_validator

from npu_core.support.metrics import LABELLED, PERCENT, UNLABELLED, Metric
from npu_gate.report.model.record import Record


class Preprocessing(Record):
    """An image is resized, and each value becomes (value × scale − mean) ÷ std. The input's own scale then applies."""

    resize: Literal["stretch", "crop", "letterbox"] | None = Field(
        default=None, description="Crops and letterboxes are centred, on grey 114. Null if no images were resized."
    )
    scale: float = 1.0
    mean: tuple[float, ...] = Field(default=(0.0,), description="One value, or one for each channel.")
    std: tuple[float, ...] = (1.0,)


class Fidelity(Record):
    """How much of the original's behaviour our quantising and compression kept. It is not accuracy."""

    value: float = Field(description="Per cent.")
    floor: float = Field(description="Below this the model counts as ruined, unless labels or a budget say otherwise.")
    part: str = Field(description="What the value is a share of.")
    samples: int
    measured_on: Literal["evaluation data", "held-back calibration samples"]

    def sentence(self) -> str:
        kept = f"{self.value:.1f}%" if self.value > 0 else "none"
        where = "evaluation samples" if self.measured_on == "evaluation data" else self.measured_on
        return f"On {self.samples:,} {where}, the model keeps {kept} of {self.part}."


class Figure(Record):
    """A metric's value for the shipped model, and for the model as it was given."""

    metric: str
    title: str
    unit: str = Field(default=PERCENT, description="Empty where it is the unit of the targets.")
    higher_is_better: bool = True
    against_labels: bool = Field(default=True, description="False for closeness to the original, which is no accuracy.")
    value: float
    original: float | None = Field(description="Null, like all that compares with it, for a file that came compiled.")

    @model_validator(mode="before")
    @classmethod
    def _described(cls, fields: Any) -> Any:
        """Reports of npu-gate 0.1 give only the metric's name."""
        if not isinstance(fields, dict) or "title" in fields:
            return fields
        known = (LABELLED | UNLABELLED).get(fields.get("metric", "")) or Metric("custom", "by your metric")
        return {name: getattr(known, name) for name in ("title", "unit", "higher_is_better", "against_labels")} | fields

    @property
    def measure(self) -> Metric:
        return Metric(self.metric, self.title, self.unit, self.higher_is_better, self.against_labels)

    @property
    def percent(self) -> float | None:
        """`value`, if it is an accuracy in the usual sense, and not an error or mere closeness."""
        return self.value if self.measure.is_percentage else None

    def format(self, value: float) -> str:
        return self.measure.format(value)

    def format_drop(self, drop: float) -> str:
        return self.measure.format_drop(drop)


class Part(Record):
    """One class, or one of a regressor's outputs."""

    name: str
    cases: int = Field(description="Its samples, its objects, or the images that show it.")
    figures: tuple[Figure, ...]


class Detection(Record):
    name: str
    score: float
    corners: tuple[float, float, float, float] = Field(description="Left, top, right and bottom, as shares.")


class Example(Record):
    """One of the user's images, which a report holds only after `--show-images`."""

    jpeg_base64: str
    width: int
    height: int
    before: tuple[Detection, ...]
    after: tuple[Detection, ...]


class Accuracy(Figure):
    """The figure that accuracy budgets apply to, and the others of its task."""

    drop: float | None = Field(description="How much worse than the original, in the metric's unit.")
    interval: tuple[float, float] | None = Field(description="95% confidence, for `value`.")
    drop_error: float | None
    samples: int
    agreement: float | None
    snr_db: float | None
    measured_on: Literal["reference kernels", "simulator"]
    data_sha256: str
    task: str | None = None
    others: tuple[Figure, ...] = ()
    part_noun: str = Field(default="class", description="What `parts` are: each a class, or an output.")
    parts: tuple[Part, ...] = Field(default=(), description="Those that lost most, worst first.")
    examples: tuple[Example, ...] = ()

    def sentence(self) -> str:
        digits = ".1f" if self.unit == PERCENT else ".3g"
        interval = f" (95%: {self.interval[0]:{digits}} to {self.interval[1]:{digits}})" if self.interval else ""
        original = ""
        if self.original is not None and self.against_labels:
            original = f"; the model as given has {self.format(self.original)}"
        samples = f"{self.samples:,} sample{'s' * (self.samples != 1)}"
        return f"{self.format(self.value)} {self.title}{interval} on {samples}{original}."
