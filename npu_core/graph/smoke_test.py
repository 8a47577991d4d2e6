"""Tries a model on the reference kernels in a process that can afford to crash.

LiteRT trusts its input: on a damaged model its kernels may abort, divide by zero or never return.
"""

import os
import resource
import signal
import warnings

from npu_core.graph.compare import probes_for
from npu_core.graph.model import Model
from npu_core.graph.reference import ReferenceRunner
from npu_core.graph.schema import OPAQUE
from npu_core.support.errors import InputError

_CPU_SECONDS = 300
_UNKNOWN_OPERATOR = ("unresolved custom op", "Didn't find op", "Select TensorFlow op", "builtin_code out of range")


def rehearse(data: bytes, model: Model) -> str | None:
    """Raises if the model is damaged. Otherwise gives None, or why LiteRT declines a model that may be sound."""
    import ai_edge_litert.interpreter  # noqa: F401 (loaded once here, and not again after the child has gone)

    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the child takes no thread's lock
        child = os.fork()
    if not child:
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))
            os.write(writing, _attempt(data, model).encode()[:2000])
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with os.fdopen(reading, "rb") as pipe:
            said = pipe.read().decode(errors="replace")
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    outcome, _, detail = said.partition(":")
    if outcome not in ("ran", "declined"):
        fault = detail or "it crashes LiteRT's reference kernels"
        raise InputError(f"The model is damaged: {fault}. Export it again.")
    return detail or None


def _attempt(data: bytes, model: Model) -> str:
    try:
        runner = ReferenceRunner(data)
        runner.run(probes_for(model.graph, count=1))
    except InputError as error:
        return "ran:" if any(phrase in str(error) for phrase in _UNKNOWN_OPERATOR) else f"declined:{error}"
    # The NPU and TFLM take the stored shapes on trust, so figures from wrong ones would be wrong too.
    written = {tensor for operator in model.graph.operators for tensor in operator.outputs}
    for tensor, shape in zip(model.graph.declared, runner.shapes(len(model.graph.declared)), strict=True):
        if tensor in written and tensor.dtype != OPAQUE and _squeezed(shape) != _squeezed(tensor.shape):
            return (
                f"damaged:{tensor.name!r} is stored with the shape {list(tensor.shape)}, but comes out as {list(shape)}"
            )
    return "ran:"


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
