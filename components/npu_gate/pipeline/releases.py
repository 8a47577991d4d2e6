"""Listing, fetching and rolling back what was published."""

from dataclasses import dataclass
from pathlib import Path

from npu_core.support.errors import InputError, ToolError
from npu_core.support.suggest import suggest
from npu_gate.stores.open import open_registry
from npu_gate.stores.records import Manifest
from npu_gate.stores.registry import MANIFEST, Registry
from npu_gate.stores.urls import safe_name
from npu_gate.workspace.artifact import sha256
from npu_gate.workspace.output import OutputFolder


@dataclass(frozen=True)
class Version:
    manifest: Manifest
    is_latest: bool


def versions(url: str | Path, target: str | None = None) -> list[Version]:
    """By target, the newest first."""
    registry, found = open_registry(url), []
    for name in _targets(registry, target):
        latest = registry.latest(name)
        manifests = sorted(registry.versions(name), key=lambda manifest: manifest.published_at, reverse=True)
        found += [Version(m, latest is not None and m.version == latest.version) for m in manifests]
    return found


def fetch(url: str | Path, out: str | Path, target: str | None = None, version: str = "latest") -> Manifest:
    """Writes nothing unless every file matches its SHA-256."""
    registry, folder = open_registry(url), OutputFolder(out)
    manifest = registry.find(_only_target(registry, target), version)
    files = registry.download(manifest)
    if sha256(files.get(manifest.file, b"")) != manifest.version:
        raise ToolError(
            f"{registry.place(manifest)} is damaged: its {manifest.file} is not the model that it is named after."
        )
    folder.write(files | {MANIFEST: manifest.to_bytes()})
    return manifest


def rollback(url: str | Path, target: str | None = None, version: str | None = None) -> Manifest:
    """Make `version` the latest or, without it, the version that was latest before."""
    registry = open_registry(url)
    return registry.roll_back(_only_target(registry, target), version)


def _targets(registry: Registry, target: str | None) -> list[str]:
    known = registry.targets()
    if not known:
        raise InputError(
            f"Nothing is published at {registry.location}. A run of several models adds /MODEL to its URL."
        )
    chosen = [name for name in known if target is None or name.lower() == safe_name(target).lower()]
    if not chosen:
        raise InputError(f"Nothing is published for {target} at {registry.location}. {suggest(str(target), known)}")
    return chosen


def _only_target(registry: Registry, target: str | None) -> str:
    names = _targets(registry, target)
    if len(names) > 1:
        raise InputError(f"{registry.location} has several targets. Choose one with --target: {', '.join(names)}.")
    return names[0]
