"""A first run of a model on the reference kernels, in a process that can afford to crash.

LiteRT trusts its input: on a damaged model its kernels may abort, divide by zero or never return.
"""

import resource
import signal
from collections.abc import Callable

from npu_core.graph.compare import probes_for
from npu_core.graph.read import read_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.graph.schema import OPAQUE
from npu_core.support.errors import InputError
from npu_core.support.process import ChildError, call_in_child

_TIMEOUT_S = 600
_UNKNOWN_OPERATOR = ("unresolved custom op", "Didn't find op", "Select TensorFlow op", "builtin_code out of range")
CRASH_SIGNALS = frozenset({signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGBUS})
"""The signals by which native code ends itself on an input that it cannot handle."""


def smoke_test(data: bytes, prepare: Callable[[bytes], bytes] = bytes, timeout_s: float = _TIMEOUT_S) -> str | None:
    """None, or why LiteRT declines a model that may be sound. `prepare` rewrites the model first, in the child.

    Raises `InputError` if the model is damaged, and `ToolError` for a time-out or a failure of ours.
    """
    import ai_edge_litert.interpreter  # noqa: F401 (loaded once here, and not again after the child has gone)

    try:
        return call_in_child("The model's trial run", _attempt, data, prepare, silence_s=timeout_s, fork=True)
    except ChildError as error:
        if error.signal_number not in CRASH_SIGNALS:
            raise
        raise InputError("The model is damaged: it crashes LiteRT's reference kernels. Export it again.") from error


def _attempt(data: bytes, prepare: Callable[[bytes], bytes]) -> str | None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    data = prepare(data)
    graph = read_model(data).graph
    try:
        runner = ReferenceRunner(data)
        runner.run(probes_for(graph, count=1))
    except InputError as error:
        return None if any(phrase in str(error) for phrase in _UNKNOWN_OPERATOR) else str(error)
    # The NPU and TFLM take the stored shapes on trust, so figures from wrong ones would be wrong too.
    producers = graph.producers()
    for tensor, shape in zip(graph.declared, runner.shapes(len(graph.declared)), strict=True):
        if tensor not in producers or tensor.dtype == OPAQUE or _squeezed(shape) == _squeezed(tensor.shape):
            continue
        if -1 in (tensor.shape_signature or ()):
            raise InputError(
                f"The size of {tensor.name!r}, which {producers[tensor].label} writes, depends on the data, but a "
                "microcontroller plans all its memory in advance. Move that step into the application."
            )
        raise InputError(
            f"The model is damaged: {tensor.name!r} is stored with the shape {list(tensor.shape)}, but comes out as "
            f"{list(shape)}. Export it again."
        )
    return None


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
