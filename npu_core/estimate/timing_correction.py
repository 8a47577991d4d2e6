"""How far estimated cycles are from real ones: in published timings, and on the user's own board."""

import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from npu_core.support import units
from npu_core.support.errors import InputError

KNOWN_ERROR_PERCENT = 44.0
"""The furthest that a published timing is from our estimate of the NPU's cycles: see benchmarks/latency.py."""
STREAM_ERROR_PERCENT = 47.0
"""No less than the same, for cycles that are counted from a command stream."""

LEAST_MODELS = 3
_PLAUSIBLE_RATIO = 10


@dataclass(frozen=True)
class Timing:
    """One inference on the user's board, beside its estimate."""

    model: str
    measured_cycles: float
    estimated_cycles: int

    @property
    def ratio(self) -> float:
        return self.measured_cycles / self.estimated_cycles


@dataclass(frozen=True)
class TimingCorrection:
    """How the user's board differs from the estimates, and how well that is known."""

    models: int
    ratio: float
    """Measured over estimated cycles, as a geometric mean."""
    error: float
    """The largest share by which a model's timing differs from what the other models predict for it."""
    margin: float
    """The same, of only the models that were slower than predicted."""

    @property
    def cycles_scale(self) -> float:
        """The factor on estimated cycles. With its margin, no measured model is slower than its estimate."""
        return self.ratio * (1 + self.margin)

    def __str__(self) -> str:
        return (
            f"Cycles are calibrated on {self.models} models, which took {self.ratio:.2f} times their estimates. "
            f"The leave-one-out error is {self.error:.1%}, and the figures include a margin of {self.margin:.1%}."
        )


def fit_correction(timings: Sequence[Timing]) -> TimingCorrection:
    """The correction that the timings call for. A model that was timed several times counts once, at its slowest."""
    slowest = {t.model: t for t in sorted(timings, key=lambda timing: timing.ratio)}
    for timing in timings:
        if not 1 / _PLAUSIBLE_RATIO < timing.ratio < _PLAUSIBLE_RATIO:
            raise InputError(
                f"{timing.model} was measured at {timing.measured_cycles:,.0f} cycles but is estimated at "
                f"{timing.estimated_cycles:,}. Check the unit, and the target's clock and memories."
            )
    if len({timing.estimated_cycles for timing in slowest.values()}) < LEAST_MODELS:
        raise InputError(f"Calibrating needs timings of at least {LEAST_MODELS} different models, to know its error.")
    ratios = [timing.ratio for timing in slowest.values()]
    errors = [ratio / geometric_mean(ratios[:i] + ratios[i + 1 :]) - 1 for i, ratio in enumerate(ratios)]
    return TimingCorrection(len(ratios), geometric_mean(ratios), max(map(abs, errors)), max(0.0, *errors))


def measured_cycles(text: str, clock_hz: float) -> float:
    """From "1.97 ms" or "414172 cycles". A bare number could be either."""
    if text.strip().lower().endswith("cycles"):
        return units.parse_count(text)
    return units.parse_milliseconds(text) * clock_hz / 1000


def read_timings(text: str, path: Path, clock_hz: float, estimate: Callable[[Path], int]) -> list[Timing]:
    measured = read_measurements(text, path, clock_hz)
    estimates = {model: estimate(model) for model in dict.fromkeys(model for model, _ in measured)}
    return [Timing(str(model), cycles, estimates[model]) for model, cycles in measured]


def read_measurements(text: str, path: Path, clock_hz: float) -> list[tuple[Path, float]]:
    """Each row's model and cycles. `text` is that of `path`: tab-separated if it ends in .tsv, otherwise CSV."""
    reader = csv.reader(io.StringIO(text), delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    try:
        rows = [
            (reader.line_num, [cell.strip() for cell in row])
            for row in reader
            if "".join(row).strip()[:1] not in ("", "#")
        ]
    except csv.Error as error:
        raise InputError(f"Cannot read {path} as a table: {error}.") from error
    names = [name.lower() for name in rows[0][1]] if rows else []
    if names.count("model") != 1 or names.count("measured") != 1:
        raise InputError(f"The first line of {path} must name the columns model and measured, once each.")
    measured = []
    # The logs of the bundle's timing program, each with its first line, may be joined end to end.
    for line, row in (entry for entry in rows[1:] if entry[1] != rows[0][1]):
        if len(row) != len(names):
            raise InputError(f"Line {line} of {path} has {len(row)} columns, but its first line has {len(names)}.")
        try:
            cycles = measured_cycles(row[names.index("measured")], clock_hz)
        except ValueError as error:
            raise InputError(f"Line {line} of {path}: {error}, or like 414172 cycles.") from error
        measured.append(((path.parent / Path(row[names.index("model")]).expanduser()).resolve(), cycles))
    return measured
