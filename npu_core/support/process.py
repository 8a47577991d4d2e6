"""Child processes for native code that may crash, hang or print. A child never outlives its parent.

`run_child` runs a program, and `call_in_child` a Python function. Both raise `ChildError` for a crash and
`ChildTimeoutError` for a hang; whether the input was at fault is for the caller to say.
"""

import gc
import logging
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, TypeVar

from npu_core.support import parent_watch
from npu_core.support.errors import NpuGateError, ToolError

logger = logging.getLogger(__name__)
Result = TypeVar("Result")

_LENGTH_BYTES = 8
# -P keeps the working folder, where the model may have come with Python files, off the import path.
_FRESH_PYTHON = ("-P", "-c", "from npu_core.support.process import _serve_standard_input as serve; serve()")


class ChildError(ToolError):
    """The process crashed, hung or reported a failure. `signal_number` is the signal that ended it, if one did."""

    def __init__(self, message: str, signal_number: int | None = None) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class ChildTimeoutError(ChildError):
    """The process was stopped because it took too long."""


def run_child(tool: str, command: Sequence[str], request: bytes, timeout_s: float) -> tuple[bytes, str]:
    """Runs a program on `request`, and gives its standard output and, as text, its standard error."""
    with _parent_pipe(tool) as (watched, _):
        try:
            done = subprocess.run(
                command, input=request, capture_output=True, timeout=timeout_s, check=False, **_inheriting(watched)
            )
        except subprocess.TimeoutExpired:
            raise ChildTimeoutError(f"{tool} did not finish within {timeout_s:g} s and was stopped.") from None
    log = done.stderr.decode(errors="replace")
    if done.returncode:
        raise _failure(tool, done.returncode, log.strip() or done.stdout.decode(errors="replace"))
    return done.stdout, log


def call_in_child(
    tool: str, function: Callable[..., Result], *arguments: Any, silence_s: float = 1800, fork: bool = False
) -> Result:
    """Gives `function(*arguments)`, with its log and its `NpuGateError` passed on and its prints left out.

    It is taken to hang after `silence_s` without a line of log. The child is a fresh interpreter, to which the call is
    pickled. With `fork` it is a copy of this one, which starts at once but suits only code that takes no lock that
    another thread may hold.
    """
    with _parent_pipe(tool) as (watched, held), tempfile.TemporaryFile() as log:
        reading, writing = os.pipe()
        with os.fdopen(reading, "rb", buffering=0) as replies:
            with os.fdopen(writing, "wb") as channel:
                call = (function, arguments)
                child = _Fork(call, channel, log, watched, held) if fork else _spawn(call, channel, log, watched)
            try:
                result: Result = _await_result(tool, replies, silence_s)
            except EOFError:
                status = child.wait()
                log.seek(0)
                raise _failure(tool, status, log.read().decode(errors="replace")) from None
            finally:
                child.kill()
                child.wait()
    return result


@contextmanager
def _parent_pipe(tool: str) -> Iterator[tuple[int, int]]:
    """The end of a pipe that the child watches, and the end that closes when this process dies, however it dies."""
    watched, held = os.pipe()
    try:
        yield watched, held
    except OSError as error:
        raise ToolError(f"{tool} could not be started: {error}") from error
    finally:
        os.close(watched)
        os.close(held)


def _inheriting(watched: int) -> dict[str, Any]:
    return {"pass_fds": [watched], "env": os.environ | {parent_watch.VARIABLE: str(watched)}}


def _failure(tool: str, status: int, log: str) -> ChildError:
    if status < 0:
        advice = " The system may have run out of memory." if -status == signal.SIGKILL else ""
        return ChildError(f"{tool} crashed ({signal.strsignal(-status)}).{advice}", -status)
    return ChildError(f"{tool} failed: {' '.join(log.strip().splitlines()[-3:])[-600:] or f'exit status {status}'}")


def _spawn(call: object, channel: IO[bytes], log: IO[bytes], watched: int) -> "subprocess.Popen[bytes]":
    with tempfile.TemporaryFile() as request:
        pickle.dump(call, request)
        request.seek(0)
        command = [sys.executable, *_FRESH_PYTHON]
        return subprocess.Popen(command, stdin=request, stdout=channel, stderr=log, **_inheriting(watched))


class _Fork:
    """A forked child, with the two methods of `subprocess.Popen` that end one."""

    def __init__(self, call: tuple[Any, Any], channel: IO[bytes], log: IO[bytes], watched: int, held: int) -> None:
        self._status: int | None = None
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about other threads' locks
            self._pid = os.fork()
        if not self._pid:
            try:
                os.close(held)
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
                parent_watch.die_with_parent(watched)
                _serve(*call, channel)
            finally:
                os._exit(1)

    def kill(self) -> None:
        if self._status is None:
            os.kill(self._pid, signal.SIGKILL)

    def wait(self) -> int:
        if self._status is None:
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return self._status


def _await_result(tool: str, replies: IO[bytes], silence_s: float) -> Any:
    waiting = select.poll()
    waiting.register(replies, select.POLLIN)

    def read(count: int) -> bytearray:
        data = bytearray()
        while len(data) < count:
            if not waiting.poll(1000 * silence_s):
                raise ChildTimeoutError(f"{tool} made no progress for {silence_s:g} s and was stopped.")
            if not (part := replies.read(min(count - len(data), 2**20))):
                raise EOFError
            data += part
        return data

    while True:
        kind, value = pickle.loads(read(int.from_bytes(read(_LENGTH_BYTES))))
        if kind == "error":
            raise value
        if kind == "result":
            return value
        logger.log(kind, "%s", value)


class _Replies(logging.Handler):
    """The child's messages: each is a log level, "result" or "error", and a value."""

    def __init__(self, channel: IO[bytes]) -> None:
        super().__init__()
        self._channel = channel

    def send(self, kind: int | str, value: Any) -> None:
        message = pickle.dumps((kind, value))
        self._channel.write(len(message).to_bytes(_LENGTH_BYTES) + message)
        self._channel.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self.send(record.levelno, record.getMessage())


def _serve(function: Callable[..., Any], arguments: Sequence[Any], channel: IO[bytes]) -> None:
    replies, ours = _Replies(channel), logging.getLogger("npu_core")
    ours.handlers, ours.propagate = [replies], False
    ours.setLevel(logging.INFO)
    try:
        replies.send("result", function(*arguments))
    except NpuGateError as error:
        replies.send("error", error)
    except Exception:
        os.write(2, traceback.format_exc().encode(errors="replace"))
        os._exit(1)


def _serve_standard_input() -> None:
    gc.set_threshold(500_000)  # importing TensorFlow makes millions of lasting objects, and scanning them takes seconds
    channel = os.fdopen(parent_watch.attach(memory_cap_bytes=None), "wb")
    function, arguments = pickle.load(sys.stdin.buffer)
    _serve(function, arguments, channel)
