"""Immutable versions for each target, and a pointer to the latest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path

from npu_core.support.errors import InputError, ToolError
from npu_gate.stores.files import open_files
from npu_gate.stores.records import Latest, Manifest
from npu_gate.stores.urls import joined, redacted, safe_name

MANIFEST, LATEST = "manifest.json", "latest.json"
_REMEMBERED = 50
_SWAP_ATTEMPTS = 64


class Registry(ABC):
    """A store of published versions."""

    def __init__(self, location: str | Path) -> None:
        self.location = redacted(location)

    @abstractmethod
    def targets(self) -> list[str]: ...

    @abstractmethod
    def versions(self, target: str) -> list[Manifest]:
        """In no particular order."""

    @abstractmethod
    def manifest(self, target: str, version: str) -> Manifest | None: ...

    @abstractmethod
    def latest(self, target: str) -> Latest | None: ...

    @abstractmethod
    def place(self, manifest: Manifest) -> str:
        """Where people find the version."""

    @abstractmethod
    def has_home(self) -> bool:
        """False if finding no version says only that the location is wrong."""

    @abstractmethod
    def _create(self, manifest: Manifest, files: Mapping[str, bytes]) -> None:
        """Store the files, then the manifest, unless another publisher stores one first."""

    @abstractmethod
    def _read(self, manifest: Manifest, name: str) -> bytes | None: ...

    @abstractmethod
    def _swap_latest(self, target: str, expected: Latest | None, latest: Latest) -> bool:
        """Moves the pointer only if it is still `expected`, and says whether it did."""

    def add(self, manifest: Manifest, files: Mapping[str, bytes]) -> Manifest:
        """The version as it is stored, read back in full. One that exists keeps the report that it came with."""
        stored = self.manifest(manifest.target, manifest.version)
        if stored is None:
            self._create(manifest, files)
            stored = self._existing(manifest.target, manifest.version)
        self.download(stored)
        return stored

    def download(self, manifest: Manifest) -> dict[str, bytes]:
        return {name: self.read(manifest, name) for name in manifest.files}

    def read(self, manifest: Manifest, name: str) -> bytes:
        """One of a version's files, checked against its SHA-256."""
        data = self._read(manifest, name) if name in manifest.files else None
        if data is None or not manifest.files[name].holds(data):
            raise ToolError(
                f"{self.place(manifest)} is damaged: {name} "
                f"{'is missing' if data is None else 'does not match its SHA-256'}. "
                "Restore the version, or delete it and publish it again."
            )
        return data

    def promote(self, manifest: Manifest, check: Callable[[Latest | None], None] = lambda _: None) -> None:
        """Makes a stored version the latest. `check` may refuse the latest that it would take the place of."""

        def following(now: Latest | None) -> Latest:
            if now and now.version == manifest.version:
                return now
            check(now)
            return Latest(version=manifest.version, earlier=(now.version, *now.earlier)[:_REMEMBERED] if now else ())

        for _ in range(_SWAP_ATTEMPTS):
            now = self.latest(manifest.target)
            if (wanted := following(now)) is now or self._swap_latest(manifest.target, now, wanted):
                return
        raise ToolError(f"Other publishers keep moving the latest version at {self.location}. Publish again.")

    def roll_back(self, target: str, version: str | None = None) -> Manifest:
        """To `version`, or to the one that was latest before. The version that is left is not returned to."""
        now = self.latest(target)
        earlier = now.earlier if now else ()
        if version is None and not earlier:
            raise InputError(f"{self.location} has no earlier version for {target} to roll back to.")
        manifest = self.find(target, earlier[0] if version is None else version)
        self.download(manifest)
        if manifest.version in earlier:
            earlier = earlier[earlier.index(manifest.version) + 1 :]
        if not self._swap_latest(target, now, Latest(version=manifest.version, earlier=earlier)):
            raise InputError(f"The latest version at {self.location} has just changed. Look at it before rolling back.")
        return manifest

    def current(self, target: str) -> Manifest | None:
        latest = self.latest(target)
        return self._existing(target, latest.version) if latest else None

    def find(self, target: str, version: str = "latest") -> Manifest:
        """`version` is `latest`, or the start of a SHA-256."""
        if version == "latest":
            found = [manifest] if (manifest := self.current(target)) else []
        else:
            found = [m for m in self.versions(target) if version and m.version.startswith(version.lower())]
        if len(found) != 1:
            count = "several versions" if found else "no version"
            raise InputError(f"{self.location} has {count} {version!r} for {target}. `npu-gate versions` lists them.")
        return found[0]

    def _existing(self, target: str, version: str) -> Manifest:
        manifest = self.manifest(target, version)
        if manifest is None:
            raise ToolError(f"{self.location} has lost version {version[:12]} for {target}. Publish it again.")
        return manifest


class FileRegistry(Registry):
    """`TARGET/latest.json` and `TARGET/versions/SHA256/manifest.json`, in a folder or under an fsspec URL.

    Every other path is named after its content, so publishers never write different bytes to one.
    """

    def __init__(self, location: str | Path) -> None:
        super().__init__(location)
        self._files = open_files(location)

    def targets(self) -> list[str]:
        return [name for name in self._files.children("") if self._files.children(f"{name}/versions")]

    def versions(self, target: str) -> list[Manifest]:
        names = self._files.children(f"{safe_name(target)}/versions")
        return [manifest for name in names if (manifest := self.manifest(target, name))]

    def manifest(self, target: str, version: str) -> Manifest | None:
        name = f"{_folder(target, version)}/{MANIFEST}"
        if (data := self._files.read(name)) is None:
            return None
        manifest = Manifest.parse(data, joined(self.location, name))
        if _folder(manifest.target, manifest.version) != _folder(target, version):
            raise ToolError(f"{joined(self.location, name)} belongs to another version or target.")
        return manifest

    def latest(self, target: str) -> Latest | None:
        name = f"{safe_name(target)}/{LATEST}"
        data = self._files.read(name)
        return None if data is None else Latest.parse(data, joined(self.location, name))

    def place(self, manifest: Manifest) -> str:
        return joined(self.location, _folder(manifest.target, manifest.version))

    def has_home(self) -> bool:
        return self._files.has_home()

    def _create(self, manifest: Manifest, files: Mapping[str, bytes]) -> None:
        folder = _folder(manifest.target, manifest.version)
        for name, file in manifest.files.items():
            self._files.write(f"{folder}/{file.path}", files[name])
        self._files.create(f"{folder}/{MANIFEST}", manifest.to_bytes())

    def _read(self, manifest: Manifest, name: str) -> bytes | None:
        return self._files.read(f"{_folder(manifest.target, manifest.version)}/{manifest.files[name].path}")

    def _swap_latest(self, target: str, expected: Latest | None, latest: Latest) -> bool:
        name = f"{safe_name(target)}/{LATEST}"
        stored = self._files.read(name)
        now = None if stored is None else Latest.parse(stored, joined(self.location, name))
        return now == expected and self._files.swap(name, stored, latest.to_bytes())


def _folder(target: str, version: str) -> str:
    return f"{safe_name(target)}/versions/{version}"
