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
import npu_gate
from npu_core.cache import content_key
from npu_gate.stages.context import Context
from npu_gate.stages.work import Work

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
    files = sorted(file for package in (npu_core, npu_gate) for file in Path(package.__path__[0]).rglob("*.py"))
    return content_key(sys.version, *map(installed_version, _TOOLS), *(file.read_bytes() for file in files))


def reused_bytes(context: Context, inputs: tuple[object, ...], compute: Callable[[], bytes]) -> bytes:
    """`inputs` are bytes, or values whose `repr` says all that matters of them."""
    if context.cache.folder is None:
        return compute()
    key = content_key(_code_key(), *(part if isinstance(part, bytes) else repr(part) for part in inputs))
    result = context.cache.get(key)
    if result is None:
        result = compute()
        context.cache.put(key, result)
    return result


def reused_work(context: Context, inputs: tuple[object, ...], compute: Callable[[], Work]) -> Work:
    files = marshal.loads(reused_bytes(context, inputs, lambda: marshal.dumps(compute().files())))
    return Work.from_files(files.__getitem__, "the cache")


def reused(context: Context, kind: type[T], inputs: tuple[object, ...], compute: Callable[[], T]) -> T:
    adapter = TypeAdapter(kind)
    return adapter.validate_json(reused_bytes(context, inputs, lambda: adapter.dump_json(compute())))


def compile_inputs(context: Context) -> tuple[object, ...]:
    """All that decides which build of a model is chosen."""
    judge = context.judge
    return (judge.target, judge.compiler.version, judge.base, judge.strategy, judge.reserve_bytes, context.goal)
