"""The commands that publish, list, fetch and roll back versions."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from npu_gate.cli.progress import erase_progress

if TYPE_CHECKING:
    from npu_gate.stages.publish import Published
    from npu_gate.stores.records import Manifest

_REGISTRY = "A folder, an fsspec URL such as s3://bucket/models, or mlflow://NAME."
_LISTED = ("sram_bytes", "flash_bytes", "cycles", "accuracy")


def publish_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="A folder from run or gate, or its URL.")
    parser.add_argument("--to", metavar="URL", required=True, help=_REGISTRY)
    parser.add_argument("--target", metavar="NAME", help="Refuse a verdict for any other target.")
    parser.add_argument("--json", action="store_true", help="Print what was published as JSON.")


def publish_command(arguments: argparse.Namespace) -> int:
    from npu_gate.stages.publish import publish

    published = publish(arguments.folder, arguments.to, target=arguments.target)
    if arguments.json:
        _print_json([asdict(entry) for entry in published])
    else:
        show_published(published)
    return 0


def show_published(published: "Sequence[Published]") -> None:
    for entry in published:
        _say(f"{'Published' if entry.is_new else 'Already published, and now the latest:'} {entry.location}")


def _registry_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help=_REGISTRY)
    parser.add_argument("--target", metavar="NAME", help="Needed to fetch or roll back where there are several.")
    parser.add_argument("--json", action="store_true", help="Print manifests as JSON.")


def versions_arguments(parser: argparse.ArgumentParser) -> None:
    _registry_arguments(parser)


def versions_command(arguments: argparse.Namespace) -> int:
    from npu_gate.pipeline.releases import versions
    from npu_gate.report.terminal import columns, show
    from npu_gate.report.wording import TITLES, rounded

    found = versions(arguments.url, arguments.target)
    if arguments.json:
        _print_json([version.manifest.model_dump() | {"latest": version.is_latest} for version in found])
        return 0
    rows = [["Target", "Version", "", "Published (UTC)", *(TITLES[name] for name in _LISTED), "Source"]]
    for version in found:
        manifest, mark = version.manifest, "latest" if version.is_latest else ""
        figures = ["" if (value := manifest.figures.get(name)) is None else rounded(name, value) for name in _LISTED]
        published = manifest.published_at[:19].replace("T", " ")
        rows.append([manifest.target, manifest.version[:12], mark, published, *figures, manifest.source])
    erase_progress()
    show("\n".join(columns(rows, "<<<<>>>><")))
    return 0


def fetch_arguments(parser: argparse.ArgumentParser) -> None:
    _registry_arguments(parser)
    parser.add_argument("--out", metavar="DIR", required=True, help="For the version's files.")
    parser.add_argument("--version", default="latest", help="The start of its SHA-256. Default: latest.")


def fetch_command(arguments: argparse.Namespace) -> int:
    from npu_gate.pipeline.releases import fetch

    manifest = fetch(arguments.url, arguments.out, arguments.target, arguments.version)
    return _done(manifest, f"is verified and in {arguments.out}", as_json=arguments.json)


def rollback_arguments(parser: argparse.ArgumentParser) -> None:
    _registry_arguments(parser)
    parser.add_argument("--version", help="The start of its SHA-256. Default: the one that was latest before.")


def rollback_command(arguments: argparse.Namespace) -> int:
    from npu_gate.pipeline.releases import rollback

    manifest = rollback(arguments.url, arguments.target, arguments.version)
    return _done(manifest, "is now the latest", as_json=arguments.json)


def _done(manifest: "Manifest", what: str, *, as_json: bool) -> int:
    if as_json:
        _print_json(manifest.model_dump())
    else:
        _say(f"Version {manifest.version[:12]} for {manifest.target} {what}.")
    return 0


def _say(line: str) -> None:
    from npu_gate.report.terminal import show
    from npu_gate.report.wording import printable

    erase_progress()
    show(printable(line))


def _print_json(value: object) -> None:
    erase_progress()
    print(json.dumps(value, indent=1))
