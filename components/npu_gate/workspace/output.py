"""An output folder or URL, which may be reused and may hold files that are not ours."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Self

from npu_core.support.errors import InputError
from npu_gate.stores.files import PARTIAL, LocalFiles, local_path, open_files
from npu_gate.stores.records import is_inside
from npu_gate.stores.urls import joined, redacted

LEDGER, REPORT, HISTORY = "npu-gate-files.json", "report.json", "stages.json"
Ledger = dict[str, list[str]]
"""For each file that we wrote, the SHA-256 that it may have: two during a write, and none if any will do."""


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_verdict(name: str) -> bool:
    return PurePosixPath(name).name.startswith(("report.", "summary.", "junit.", "together."))


def write_whole(path: Path, data: bytes) -> None:
    """Writes a file so that it appears whole or not at all."""
    LocalFiles(path.parent).write(path.name, data)


def canonical(location: str | Path) -> str:
    """One spelling for each path or URL."""
    path = local_path(location)
    return str(location).rstrip("/") if path is None else str(path.resolve())


class OutputFolder:
    """A folder whose ledger names the files that we wrote, and their contents.

    No other file is replaced or deleted, nor one that the user has edited since, nor one of the run's `inputs`.
    """

    def __init__(self, location: str | Path, inputs: Iterable[str | Path] = ()) -> None:
        self.location, self._files = str(location), open_files(location)
        self._inputs = {canonical(place) for place in inputs}

    def within(self, folder: str) -> Self:
        return type(self)(joined(self.location, folder), self._inputs) if folder else self

    def read(self, name: str) -> bytes | None:
        return self._files.read(name)

    def read_all(self) -> dict[str, bytes]:
        """The files that we wrote here."""
        return {name: data for name in self._ledger() if (data := self.read(name)) is not None}

    def withdraw_verdict(self, *, nested: bool = False) -> None:
        """Removes the verdict alone, so that an earlier run's cannot be taken for this run's.

        With `nested`, the verdicts of the folders within this one go too, unless such a folder is an input.
        """
        ledger = self._ledger()
        for name in sorted(filter(is_verdict, ledger), key=lambda name: not name.endswith(".json")):
            if "/" not in name and not self._is_edited(name, ledger):
                self._files.remove(name)
        for name in ledger if nested else ():
            if name.endswith(f"/{LEDGER}") and not self._is_input(name):
                self.within(name.rpartition("/")[0]).withdraw_verdict(nested=True)

    def clear(self) -> None:
        """Removes an earlier run's results, the verdict first. A folder that is itself an input keeps its models."""
        if (path := local_path(self.location)) and path.exists() and not path.is_dir():
            raise InputError(f"--out {path} is a file. Name a folder.")
        self.withdraw_verdict(nested=canonical(self.location) not in self._inputs)
        ledger = self._ledger()
        self._refuse_edited(ledger)
        if canonical(self.location) not in self._inputs:
            for name in ledger:
                self._remove(name)
        for folder in {(path / name).parent for name in ledger} if path else ():
            for partial in folder.glob(f".{'[0-9a-f]' * 32}{PARTIAL}"):  # left by a run that was killed
                partial.unlink(missing_ok=True)

    def refuse_to_replace(self, *names: str) -> None:
        """Fails early if writing `names` would destroy someone's file, or one of the run's inputs."""
        ledger = self._ledger()
        for name in names:
            if (name not in ledger or self._is_input(name)) and self.read(name) is not None:
                raise InputError(
                    f"Writing to {redacted(self.location)} would replace your {name}. Move it, or choose another --out."
                )

    def write(self, files: Mapping[str, bytes]) -> None:
        """Replaces what we wrote before with `files`."""
        self._store(files, stale=[name for name in self._ledger() if name not in files])

    def add(self, files: Mapping[str, bytes]) -> None:
        """Writes `files` beside what we wrote before."""
        self._store(files, stale=[])

    def adopt(self, *folders: str) -> None:
        """Has `clear` reach into output folders within this one."""
        self._record(self._ledger() | {f"{folder}/{LEDGER}": [] for folder in folders})

    def _store(self, files: Mapping[str, bytes], stale: list[str]) -> None:
        ledger = self._ledger()
        self._refuse_edited({name: ledger[name] for name in (*files, *stale) if name in ledger})
        changed = [name for name in files if is_verdict(name) or name not in ledger or self.read(name) != files[name]]
        self.refuse_to_replace(*changed)
        digests = {name: [sha256(data)] for name, data in files.items()}
        # A file that is known by its name alone may keep its content until it is replaced.
        self._record(ledger | {n: [] if ledger.get(n) == [] else [*ledger.get(n, ()), *digests[n]] for n in files})
        for name in [name for name in ledger if is_verdict(name) and name in (*files, *stale)] + stale:
            self._remove(name)
        # The verdict goes last, and last of all the file that publishing reads.
        for name in sorted(changed, key=lambda name: (is_verdict(name), name.endswith(".json"))):
            self._files.write(name, files[name])
        kept = {name: known for name, known in ledger.items() if name not in stale or self._is_input(name)}
        self._record(kept | digests)

    def _remove(self, name: str) -> None:
        if self._is_input(name):
            return
        folder, _, leaf = name.rpartition("/")
        if leaf == LEDGER and folder:
            self.within(folder).clear()
            if self.within(folder).read_all():
                return
        self._files.remove(name)

    def _is_input(self, name: str) -> bool:
        """Whether the file is an input, or lies in a folder below this one that is."""
        parts = name.split("/")
        places = (joined(self.location, *parts[:length]) for length in range(1, len(parts) + 1))
        return any(canonical(place) in self._inputs for place in places)

    def _is_edited(self, name: str, ledger: Ledger) -> bool:
        return bool(ledger[name]) and (data := self.read(name)) is not None and sha256(data) not in ledger[name]

    def _refuse_edited(self, ledger: Ledger) -> None:
        for name in ledger:
            if self._is_edited(name, ledger):
                raise InputError(
                    f"{joined(redacted(self.location), name)} has changed since npu-gate wrote it, and this run would "
                    "replace it. Move it out of the folder, or choose another --out."
                )

    def _ledger(self) -> Ledger:
        try:
            entries = json.loads(self.read(LEDGER) or "{}")
            if isinstance(entries, list):
                entries = self._with_digests(entries)
            return {name: list(digests) for name, digests in entries.items() if is_inside(name)}
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"{joined(redacted(self.location), LEDGER)} is damaged ({error}). Empty the folder, or choose another."
            ) from None

    def _with_digests(self, names: list[str]) -> Ledger:
        """Upgrades a ledger of npu-gate 0.1, which has only names, with the digests in the files beside it."""
        known = json.loads(self.read(HISTORY) or "{}").get("files", {})
        known |= json.loads(self.read(REPORT) or "{}").get("artifacts", {})
        return {name: [known[name]] if name in known else [] for name in names}

    def _record(self, ledger: Ledger) -> None:
        self._files.write(LEDGER, json.dumps(ledger, indent=1, sort_keys=True).encode())
