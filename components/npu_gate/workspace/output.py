"""An output folder, which may be reused and may hold files that are not ours."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from npu_core.support.errors import InputError, ToolError

LEDGER = "npu-gate-files.json"
REPORT = "report.json"


class OutputFolder:
    """A ledger names the files that we wrote. No other file is replaced or deleted."""

    def __init__(self, path: str | Path) -> None:
        if "://" in str(path):
            raise InputError("A single stage writes to a local folder here. `npu_gate.run` and the command take URLs.")
        self.path = Path(path)

    def owned(self) -> set[str]:
        try:
            names = json.loads((self.path / LEDGER).read_bytes())
            return {name for name in names if not PurePosixPath(name).is_absolute() and ".." not in name.split("/")}
        except (FileNotFoundError, NotADirectoryError):
            return set()
        except (ValueError, TypeError, OSError) as error:
            raise InputError(
                f"Cannot read {self.path / LEDGER} ({error}). Empty the folder, or choose another."
            ) from error

    def clear(self, *inputs: str | Path | None) -> None:
        """Remove an earlier run's results, verdict first, so that none can be taken for this run's. `inputs` stay."""
        with _writing(self.path):
            keep = [Path(source).resolve() for source in inputs if source]
            names = sorted(self.owned(), key=lambda name: (not is_verdict(name), name))
            for name in names:
                file = self.path / name
                is_input = file.resolve() in keep or file.parent.resolve() in keep
                if file.name == LEDGER and file.parent != self.path and self._is_inside(file):
                    OutputFolder(file.parent).clear(*inputs)
                    if any(path.is_relative_to(file.parent.resolve()) for path in keep):
                        continue
                if is_verdict(name) or not is_input:
                    self._remove(name)

    def refuse_to_replace(self, *names: str, source: str | Path | None = None) -> None:
        """Fail early if writing `names` would destroy someone's file, or the model that this run was given."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out {self.path} is a file. Name a folder.")
        owned = self.owned()
        for name in names:
            file = self.path / name
            if os.path.lexists(file) and (name not in owned or (source and Path(source).resolve() == file.resolve())):
                raise InputError(f"Writing to {self.path} would replace your {name}. Move it, or choose another --out.")

    def write(self, files: Mapping[str, bytes]) -> None:
        """Replace what we wrote before with `files`. Each appears whole, and the verdict last."""
        self.refuse_to_replace(*files)
        with _writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            earlier = self.owned()
            self._record(earlier | files.keys() | {_partial(name) for name in files})
            for name in sorted(earlier, key=lambda name: not is_verdict(name)):
                if is_verdict(name) or name not in files:
                    self._remove(name)
            for name in sorted(files, key=lambda name: (is_verdict(name), name == REPORT)):
                write_whole(self.path / name, files[name])
            self._record(set(files))

    def _record(self, names: set[str]) -> None:
        write_whole(self.path / LEDGER, json.dumps(sorted(names), indent=1).encode())

    def _is_inside(self, file: Path) -> bool:
        return file.parent.resolve().is_relative_to(self.path.resolve())

    def _remove(self, name: str) -> None:
        file = self.path / name
        if not self._is_inside(file):
            return
        if file.name == LEDGER and file.parent != self.path:  # a folder of ours within this one
            OutputFolder(file.parent).clear()
        file.unlink(missing_ok=True)
        if file.parent != self.path:
            with suppress(OSError):
                file.parent.rmdir()

    def adopt(self, *subfolders: str) -> None:
        """Have `clear` reach into output folders within this one."""
        with _writing(self.path):
            self._record(self.owned() | {f"{name}/{LEDGER}" for name in subfolders})


def is_verdict(name: str) -> bool:
    return PurePosixPath(name).name.startswith(("report.", "summary.", "junit."))


def _partial(name: str) -> str:
    path = PurePosixPath(name)
    return str(path.with_name(f".{path.name}.partial"))


def write_whole(path: Path, data: bytes) -> None:
    partial = path.with_name(_partial(path.name))
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot write {path}: {error.strerror or error}.") from error
