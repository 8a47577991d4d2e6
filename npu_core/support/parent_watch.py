"""The child's side of `process`. It imports little, because a child is started for every compilation."""

import fcntl
import os
import resource

VARIABLE = "NPU_GATE_PARENT_PIPE"
"""The environment variable that holds the descriptor of a pipe whose other end closes when the parent dies."""


def die_with_parent(watched: int) -> None:
    """Ends this process, without a core file, as soon as the other end of the pipe closes."""
    # The kernel then sends SIGIO, which is fatal even while native code holds the interpreter.
    fcntl.fcntl(watched, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def attach(memory_cap_bytes: int | None = 16 * 2**30) -> int:
    """Ties a new process to its parent and sends its prints to standard error. Gives the descriptor for the reply."""
    die_with_parent(int(os.environ[VARIABLE]))
    if memory_cap_bytes and resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (memory_cap_bytes, resource.RLIM_INFINITY))
    reply = os.dup(1)
    os.dup2(2, 1)
    return reply
