"""Stage five: what passed the gate, and only that, goes to a registry."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from npu_core.support.cache import content_key
from npu_core.support.errors import InputError
from npu_core.vela.compiled import read_compiled
from npu_gate.report.matrix import Matrix
from npu_gate.report.model import Report
from npu_gate.report.model.product import Product
from npu_gate.stores.identity import conditions_of, refuse_namesake
from npu_gate.stores.open import open_registry
from npu_gate.stores.records import Latest, Manifest, StoredFile, is_inside
from npu_gate.stores.registry import Registry
from npu_gate.stores.transfer import local_copy
from npu_gate.stores.urls import joined, redacted, safe_name
from npu_gate.workspace.artifact import PROGRAM, program_view, read_input, sha256
from npu_gate.workspace.branches import PRODUCT, refuse_repeats
from npu_gate.workspace.output import REPORT, canonical
from npu_gate.workspace.summary import TOGETHER, read_verdict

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


@dataclass(frozen=True)
class _Release:
    """A version that is ready to be stored."""

    model: str
    manifest: Manifest
    files: dict[str, bytes]
    report: Report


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
        # An optional target's models do not ship if they do not fit its chip together.
        fitting = {row.target for row, _ in verdict.judged_together if row.passed}
        passed = [
            (row, report)
            for row, report in verdict.judged
            if row.passed and (row.target in fitting or not report.provenance.settings.get("together"))
        ]
        releases = [_release(row.model, path / row.folder, report, target) for row, report in passed]
        for row, product in (entry for entry in verdict.judged_together if entry[0].passed):
            first = next(report for _, report in passed if report.target.name == product.target)
            releases.append(_joint_release(path / row.folder, product, first))
    refuse_repeats([joined(safe_name(release.manifest.target), release.model) for release in releases], "builds")
    registries = {r.model: open_registry(joined(url, r.model and safe_name(r.model))) for r in releases}
    checks = [_guard(registries[release.model], release) for release in releases]
    for release, check in zip(releases, checks, strict=True):
        check(registries[release.model].latest(release.manifest.target))
    log.info("Publishing to %s", redacted(url))
    # No pointer moves until every version is stored, so a store that fails midway leaves the last release as it was.
    stored = [registries[release.model].add(release.manifest, release.files) for release in releases]
    results = []
    for release, manifest, check in zip(releases, stored, checks, strict=True):
        registry, is_new = registries[release.model], manifest == release.manifest
        registry.promote(manifest, check)
        results.append(Published(release.model, manifest.target, manifest.version, registry.place(manifest), is_new))
    return tuple(results)


def _guard(registry: Registry, release: _Release) -> Callable[[Latest | None], None]:
    """The check that a release may take the place of a registry's latest version."""
    report, baseline = release.report, release.report.baseline
    was_compared = baseline is not None and canonical(baseline.location) == canonical(registry.location)

    def check(latest: Latest | None) -> None:
        if latest is None or latest.version == release.manifest.version:
            return
        if published := registry.manifest(report.target.name, latest.version):
            refuse_namesake(published, report, registry.location)
        if baseline and was_compared and latest.version != baseline.version:
            raise InputError(
                f"Version {latest.version[:12]} has become the latest at {registry.location} since this build was "
                "compared with its baseline. Run the gate again."
            )

    return check


def _release(model: str, folder: Path, report: Report, target: str | None) -> _Release:
    from npu_gate.report.html import render_html

    if target is not None and target.lower() != report.target.name.lower():
        raise InputError(f"{folder} was judged for {report.target.name}, not for {target}.")
    files = _judged_files(folder, [*report.artifacts.items(), (report.file, report.sha256)])
    shipped = files[report.file]
    npu = read_compiled(program_view(shipped) if report.file == PROGRAM else shipped).npu
    if npu is None or npu.name != report.target.npu:
        built_for = npu.name if npu else "no NPU"
        raise InputError(
            f"{folder / report.file} is built for {built_for}, but its verdict is for {report.target.npu}."
        )
    files |= {REPORT: report.to_json().encode(), "report.html": render_html(report).encode()}
    return _Release(model, _manifest(report.file, files, report, report, report.provenance.source.name), files, report)


def _joint_release(folder: Path, product: Product, member: Report) -> _Release:
    """The joint bundle, as a version that is named after its verdict. `member` is any of its models' reports."""
    files = _judged_files(folder, product.artifacts.items()) | {TOGETHER: product.to_json().encode()}
    source = ", ".join(entry.model for entry in product.members)
    return _Release(PRODUCT, _manifest(TOGETHER, files, product, member, source), files, member)


def _judged_files(folder: Path, digests: Iterable[tuple[str, str]]) -> dict[str, bytes]:
    """Reads each file once, so that the bytes which are checked are the bytes which are sent."""
    files = {}
    for name, digest in digests:
        if not is_inside(name):
            raise InputError(
                f"The verdict in {folder} names {name!r}, which is outside its folder. Run the gate again."
            )
        if name not in files:
            files[name] = read_input(folder / name)
        if sha256(files[name]) != digest:
            raise InputError(f"{folder / name} is not the file that the gate judged. Run the gate again.")
    return files


def _manifest(
    shipped: str, files: dict[str, bytes], verdict: Report | Product, report: Report, source: str
) -> Manifest:
    # The same model can come with different reports. Each set has its own folder, so that racing sets never mix.
    evidence = "evidence-" + content_key(*(part for name in sorted(files) for part in (name, files[name])))[:16]
    return Manifest(
        version=sha256(files[shipped]),
        file=shipped,
        target=report.target.name,
        npu=report.target.npu,
        source=source,
        published_at=datetime.now(UTC).isoformat(timespec="microseconds"),
        figures=verdict.figures.model_dump(),
        conditions=conditions_of(report),
        waived=tuple(proof.name for proof in verdict.proofs if proof.status == "waived"),
        profile=report.target.profile,
        training_run=report.provenance.settings.get("training_run"),
        files={
            name: StoredFile.of(name if name == shipped else f"{evidence}/{name}", data) for name, data in files.items()
        },
    )
