"""Runs native code that may crash or hang in a process of its own, which never outlives this one."""

import os
import signal
import subprocess
from collections.abc import Sequence

from npu_core.support.errors import ToolError

LIFELINE = "NPU_GATE_LIFELINE"
"""Names the descriptor of a pipe whose other end closes when the parent dies, however it dies."""


class ChildError(ToolError):
    """The process crashed, hung or reported a failure."""


def run_child(tool: str, command: Sequence[str], request: bytes, timeout_s: float) -> tuple[bytes, str]:
    """What the command wrote to its standard output and, as text, to its standard error."""
    lifeline, held = os.pipe()
    try:
        done = subprocess.run(
            command,
            input=request,
            capture_output=True,
            timeout=timeout_s,
            pass_fds=[lifeline],
            env=os.environ | {LIFELINE: str(lifeline)},
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise ChildError(f"{tool} did not finish within {timeout_s:g} s and was stopped.") from None
    except OSError as error:
        raise ToolError(f"{tool} could not be started: {error}") from error
    finally:
        os.close(lifeline)
        os.close(held)
    log = done.stderr.decode(errors="replace")
    if done.returncode < 0:
        raise ChildError(f"{tool} crashed ({signal.strsignal(-done.returncode)}).")
    if done.returncode:
        said = (log.strip() or done.stdout.decode(errors="replace").strip()).splitlines()[-3:]
        raise ChildError(f"{tool} failed: {' '.join(said)[:600]}")
    return done.stdout, log
