"""Refuses a setting that would have no effect, since the user who gave it expects one."""

from npu_core.support.errors import InputError
from npu_gate.settings import GROUPS, Settings

_NEED_A_BASELINE = ("max_growth", "max_baseline_drop", "allow_first_release")
_BUILDING = ("model", "quantise", "compress", "compile")
# These ask for less work, or for what a compiled file may have already.
_HARMLESS = {"search", "io", "fine_tune"}


def refuse_idle_settings(settings: Settings) -> None:
    if settings.runs_per_frame and not settings.together:
        raise InputError("--runs-per-frame has no effect without --together.")
    if settings.baseline is None:
        for name in settings.given().keys() & _NEED_A_BASELINE:
            raise InputError(f"{_flag(name)} has no effect without --baseline. Name the registry, or leave it out.")


def refuse_building_settings(settings: Settings, source: str) -> None:
    """For a file that came compiled, which no stage before the gate can change."""
    given = settings.given()
    for name in (name for group in _BUILDING for name in GROUPS[group].model_fields):
        if name in given and name not in _HARMLESS and given[name] != "off":
            raise InputError(
                f"{source} is compiled or lowered already, so {_flag(name)} has no effect. "
                "Leave it out, or give the model that the file was made from."
            )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
