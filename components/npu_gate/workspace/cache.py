"""Stage results kept by their inputs, their settings and the versions of everything that made them."""

import marshal
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

import npu_core
from npu_core.support.cache import content_key
from npu_gate.settings.fields import StageName
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.context import Context

T = TypeVar("T")

_TOOLS = ("ethos-u-vela", "ai-edge-litert", "numpy", "numba", "scipy", "pillow")
CONVERTERS = ("tensorflow", "tensorflow-cpu", "keras", "tf-keras", "tensorflow-model-optimization")


@cache
def installed_version(distribution: str) -> str:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return ""


@cache
def _code_key() -> str:
    """A checkout changes without its version changing, so our own files count too."""
    roots = (Path(npu_core.__path__[0]), Path(__file__).parents[1])
    files = sorted(
        file for root in roots for file in root.rglob("*") if file.is_file() and "__pycache__" not in file.parts
    )
    return content_key(sys.version, *map(installed_version, _TOOLS), *(file.read_bytes() for file in files))


def cache_key(context: Context, stage: StageName | None, *inputs: object) -> str | None:
    """The key of a result, or None where it depends on the user's code, which may have changed.

    It holds `inputs`, which are bytes or values whose `repr` says all that matters of them, and every setting that
    declares that it affects `stage`.
    """
    settings = context.fingerprint(stage) if stage else ()
    if settings is None:
        return None
    return content_key(_code_key(), *(p if isinstance(p, bytes) else repr(p) for p in (stage, *inputs, *settings)))


def cached_bytes(
    context: Context, inputs: tuple[object, ...], compute: Callable[[], bytes], stage: StageName | None = None
) -> bytes:
    key = cache_key(context, stage, *inputs) if context.cache.folder else None
    if key is None:
        return compute()
    result = context.cache.get(key)
    if result is None:
        result = compute()
        context.cache.put(key, result)
    return result


def cached_artifact(
    context: Context, inputs: tuple[object, ...], compute: Callable[[], ModelArtifact], stage: StageName
) -> ModelArtifact:
    files = marshal.loads(cached_bytes(context, inputs, lambda: marshal.dumps(compute().files()), stage))
    return ModelArtifact.from_files(files.__getitem__, "the cache")


def cached(
    context: Context,
    kind: type[T],
    inputs: tuple[object, ...],
    compute: Callable[[], T],
    stage: StageName | None = None,
) -> T:
    adapter = TypeAdapter(kind)
    return adapter.validate_json(cached_bytes(context, inputs, lambda: adapter.dump_json(compute()), stage))
