"""Stage five: what passed the gate, and only that, goes to a registry."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from npu_core.support.cache import content_key
from npu_core.support.errors import InputError
from npu_core.vela.compiled import read_compiled
from npu_gate.report.matrix import Matrix
from npu_gate.report.model import Report
from npu_gate.stores.identity import conditions_of, refuse_namesake
from npu_gate.stores.open import open_registry
from npu_gate.stores.records import Latest, Manifest, StoredFile, is_inside
from npu_gate.stores.registry import Registry
from npu_gate.stores.transfer import local_copy
from npu_gate.stores.urls import joined, redacted, safe_name
from npu_gate.workspace.artifact import PROGRAM, program_view, read_input, sha256
from npu_gate.workspace.branches import refuse_repeats
from npu_gate.workspace.output import REPORT, canonical
from npu_gate.workspace.summary import read_verdict

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Published:
    """A version that is now its target's latest."""

    model: str
    """Empty when the run has one model."""
    target: str
    version: str
    location: str
    is_new: bool


def publish(
    folder: str | Path, url: str | Path, *, target: str | None = None, expecting: Matrix | None = None
) -> tuple[Published, ...]:
    """Publish each build in `folder` that passed, and make it its target's latest.

    Raises `GateFailed` unless every required build passed. With `target`, refuses a build for any other. With
    `expecting`, refuses a folder that another run has written to since that verdict.
    """
    with local_copy(folder) as path:
        verdict = read_verdict(path)
        if expecting is not None and verdict.matrix != expecting:
            raise InputError(
                f"Another run has replaced the verdict in {redacted(folder)}. Give each run its own --out."
            )
        verdict.check()
        passed = [(row, report) for row, report in verdict.judged if row.passed]
        releases = [(row.model, *_release(path / row.folder, report, target)) for row, report in passed]
    refuse_repeats([joined(safe_name(row.target), row.model) for row, _ in passed], "builds")
    registries = {model: open_registry(joined(url, model and safe_name(model))) for model, _, _ in releases}
    checks = [_guard(registries[row.model], report) for row, report in passed]
    for (model, manifest, _), check in zip(releases, checks, strict=True):
        check(registries[model].latest(manifest.target))
    log.info("Publishing to %s", redacted(url))
    # No pointer moves until every version is stored, so a store that fails midway leaves the last release as it was.
    stored = [registries[model].add(manifest, files) for model, manifest, files in releases]
    results = []
    for (model, ours, _), manifest, check in zip(releases, stored, checks, strict=True):
        registries[model].promote(manifest, check)
        place = registries[model].place(manifest)
        results.append(Published(model, manifest.target, manifest.version, place, is_new=manifest == ours))
    return tuple(results)


def _guard(registry: Registry, report: Report) -> Callable[[Latest | None], None]:
    """The check that a build may take the place of a registry's latest version."""
    baseline = report.baseline
    was_compared = baseline is not None and canonical(baseline.location) == canonical(registry.location)

    def check(latest: Latest | None) -> None:
        if latest is None or latest.version == report.sha256:
            return
        if published := registry.manifest(report.target.name, latest.version):
            refuse_namesake(published, report, registry.location)
        if baseline and was_compared and latest.version != baseline.version:
            raise InputError(
                f"Version {latest.version[:12]} has become the latest at {registry.location} since this build was "
                "compared with its baseline. Run the gate again."
            )

    return check


def _release(folder: Path, report: Report, target: str | None) -> tuple[Manifest, dict[str, bytes]]:
    """A build's manifest and files. Each is read once, so the bytes that are checked are the bytes that are sent."""
    if target is not None and target.lower() != report.target.name.lower():
        raise InputError(f"{folder} was judged for {report.target.name}, not for {target}.")
    files = {}
    for name, digest in [*report.artifacts.items(), (report.file, report.sha256)]:
        if not is_inside(name):
            raise InputError(f"{folder / REPORT} names {name!r}, which is outside its folder. Run the gate again.")
        if name not in files:
            files[name] = read_input(folder / name)
        if sha256(files[name]) != digest:
            raise InputError(f"{folder / name} is not the file that the gate judged. Run the gate again.")
    shipped = files[report.file]
    npu = read_compiled(program_view(shipped) if report.file == PROGRAM else shipped).npu
    if npu is None or npu.name != report.target.npu:
        built_for = npu.name if npu else "no NPU"
        raise InputError(
            f"{folder / report.file} is built for {built_for}, but its verdict is for {report.target.npu}."
        )
    files[REPORT] = report.to_json().encode()
    if (page := folder / "report.html").is_file():
        files[page.name] = read_input(page)
    # The same model can come with different reports. Each set has its own folder, so that racing sets never mix.
    evidence = "evidence-" + content_key(*(part for name in sorted(files) for part in (name, files[name])))[:16]
    manifest = Manifest(
        version=report.sha256,
        file=report.file,
        target=report.target.name,
        npu=report.target.npu,
        source=report.provenance.source.name,
        published_at=datetime.now(UTC).isoformat(timespec="microseconds"),
        figures=report.figures.model_dump(),
        conditions=conditions_of(report),
        waived=tuple(proof.name for proof in report.proofs if proof.status == "waived"),
        profile=report.target.profile,
        training_run=report.provenance.settings.get("training_run"),
        files={
            name: StoredFile.of(name if name == report.file else f"{evidence}/{name}", data)
            for name, data in files.items()
        },
    )
    return manifest, files
