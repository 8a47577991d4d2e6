"""The terms that a model was built and judged on, which its folder keeps for when it is judged again."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from npu_core.estimate.timing_correction import TimingCorrection
from npu_core.support.errors import InputError
from npu_gate.report.model import Record, Report
from npu_gate.settings import GROUPS, OPTIONS, Settings
from npu_gate.stores.files import local_path

_KEPT_GROUPS = ("budgets", "accuracy", "runtime")
_DATA = tuple(GROUPS["data"].model_fields)
# A waiver holds for one verdict, and so does showing the user's own images.
_KEPT = {name for group in _KEPT_GROUPS for name in GROUPS[group].model_fields} - {"waive", "show_images"}


def _prepared_alike(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return all(one.get(name) == other.get(name) for name in _DATA if name not in ("calibration", "evaluation"))


class Terms(Record):
    """A folder is data, so it names no code and no URL: it only remembers that the user did."""

    settings: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    """Budgets, and what they mean."""
    data: dict[str, Any] = {}  # noqa: RUF012
    """The local data sets and their preprocessing, which serve if a later command gives none of its own."""
    needs: tuple[str, ...] = ()
    """Settings that must be given again."""
    timing_correction: TimingCorrection | None = None
    failed: tuple[str, ...] = ()
    """The proofs that failed. Leaving out what they need does not make them go away."""

    def updated(self, given: Mapping[str, Any], unset: Iterable[str] = ()) -> Self:
        """These terms with a later command's settings on top."""
        code = {name for name in given.keys() & _KEPT if OPTIONS[name].is_code(given[name])}
        settings = {name: value for name, value in self.settings.items() if name not in {*unset, *code}}
        settings |= {name: value for name, value in given.items() if name in _KEPT - code}
        data = {name: value for name, value in given.items() if name in _DATA}
        return self.model_copy(
            update={
                "settings": settings,
                "data": {} if any("://" in str(value) for value in data.values()) else data or self.data,
                "needs": tuple(sorted({*self.needs} - {*given, *unset} | code)),
            }
        )

    def applied_to(self, settings: Settings) -> Settings:
        """`settings`, with these terms wherever they are silent."""
        for name in {*self.needs} - settings.model_fields_set:
            raise InputError(f"This model was built or judged with --{name.replace('_', '-')}. Give it again.")
        kept = {name: value for name, value in self.settings.items() if name in _KEPT - settings.model_fields_set}
        kept = {name: value for name, value in kept.items() if not OPTIONS[name].is_code(value)}
        data = {name: value for name, value in self.data.items() if name in _DATA}
        paths = [local_path(value) for name, value in data.items() if OPTIONS[name].names == "path"]
        if settings.model_fields_set.isdisjoint(_DATA) and all(path and path.exists() for path in paths):
            kept |= data
        elif "calibration" in data.keys() - settings.model_fields_set and _prepared_alike(data, settings.given()):
            # The gate needs it to tell which of the new evaluation samples shaped the weights.
            path = local_path(data["calibration"])
            kept |= {"calibration": data["calibration"]} if path and path.exists() else {}
        return settings.changed(**kept) if kept else settings

    def after(self, verdict: Report) -> Self:
        """These terms, with the proofs that are still not shown."""
        shown = {proof.name: proof.status == "proved" for proof in verdict.proofs}
        failed = sorted(name for name in {*self.failed, *shown} if not shown.get(name))
        return self.model_copy(update={"failed": tuple(failed)})

    @classmethod
    def of_report(cls, report: Report) -> Self:
        """The terms of a folder of npu-gate 0.1, which only its report holds."""
        terms = cls().updated(report.provenance.settings)
        needs = (*terms.needs, *(["measurements"] if report.estimate.calibration else []))
        from_baseline = any(budget.origin == "baseline" and not budget.met for budget in report.budgets)
        return terms.model_copy(update={"needs": needs, "failed": ("baseline",) if from_baseline else ()})
