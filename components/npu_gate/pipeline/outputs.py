"""Makes a run's output folder ready, without losing anything that the run reads."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from npu_core.estimate.timing_correction import read_measurements
from npu_core.support.errors import InputError
from npu_core.target.profiles import read_profile, read_text
from npu_gate.settings import OPTIONS, Settings
from npu_gate.stores.files import local_path
from npu_gate.workspace.artifact import COMPILED, HISTORY, PROGRAM, ModelArtifact
from npu_gate.workspace.output import REPORT, OutputFolder


def withdraw_verdict(out: str | Path) -> None:
    """Takes an earlier verdict out of `out`, before anything can go wrong. A stage folder keeps its terms."""
    folder, path = OutputFolder(out), local_path(out)
    if path and (path / REPORT).is_file() and b'"terms"' not in (folder.read(HISTORY) or b'"terms"'):
        with suppress(InputError):  # a folder that cannot be read cannot be judged again either
            folder.add({HISTORY: ModelArtifact.load(path).files()[HISTORY]})
    folder.withdraw_verdict()


def open_output(out: str | Path, models: Sequence[object], settings: Settings) -> OutputFolder:
    """`out` without an earlier run's results, except those that this run reads."""
    withdraw_verdict(out)
    folder = OutputFolder(out, input_locations(models, settings))
    folder.clear()
    return folder


def input_locations(models: Sequence[object], settings: Settings) -> list[str | Path]:
    """The models, every file that a setting names, and the files that those name in turn."""
    found: list[str | Path] = [model for model in models if isinstance(model, str | Path)]
    for name, value in settings.given().items():
        if OPTIONS[name].names != "value":
            found += value if isinstance(value, list) else [value]
    return [*found, *_named_within(settings)]


def _named_within(settings: Settings) -> Iterator[str | Path]:
    for name in (*settings.target, *settings.optional_target):
        if (
            (path := local_path(name))
            and path.is_file()
            and path.suffix != ".ini"
            and (config := read_profile(path).config)
        ):
            yield config
    if settings.measurements and (path := local_path(settings.measurements)):
        table = measurements_table(path)
        for model, _ in read_measurements(read_text(table, "a table of timings"), table, clock_hz=1):
            yield from (model, model / COMPILED, model / PROGRAM)


def measurements_table(path: Path) -> Path:
    """The table that `--measurements` names. A folder holds it beside its models, so that a URL can bring both."""
    return path / "measurements.csv" if path.is_dir() else path
