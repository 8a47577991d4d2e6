"""The child's side of `process`. It imports little, because a child is started for every compilation."""

import fcntl
import os
import resource

_MEMORY_CAP_BYTES = 16 * 2**30


def attach() -> int:
    """Die with the parent, and send prints to standard error. Returns the descriptor for the reply."""
    lifeline = int(os.environ["NPU_GATE_LIFELINE"])
    # The kernel sends SIGIO, which is fatal, when the other end closes: even while native code holds the interpreter.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_CAP_BYTES, resource.RLIM_INFINITY))
    reply = os.dup(1)
    os.dup2(2, 1)
    return reply
