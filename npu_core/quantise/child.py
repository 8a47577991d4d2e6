"""Runs one function in a process of its own, so that a library's chatter, crash or hang stays there."""

import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar

from npu_core.support.errors import NpuGateError, ToolError

logger = logging.getLogger(__name__)
Result = TypeVar("Result")

_ENTRY = "from npu_core.quantise.child import serve; serve()"


def run_in_child(tool: str, function: Callable[..., Result], *arguments: Any, silence_s: float = 1800) -> Result:
    """`function(*arguments)`. Its log is passed on, and it is taken to hang after `silence_s` without a line."""
    # -P keeps the working folder, where the model may have come with Python files, off the import path.
    command, pipe = [sys.executable, "-P", "-c", _ENTRY], subprocess.PIPE
    hung = threading.Event()
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log) as child:
        assert child.stdin and child.stdout
        try:
            child.stdin.write(pickle.dumps((function, arguments)))
            child.stdin.flush()
            while True:
                kind, value = _receive(child, silence_s, hung)
                if kind == "error":
                    raise value
                if kind == "result":
                    result: Result = value
                    return result
                logger.log(kind, "%s", value)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = child.wait()
        finally:
            child.kill()
            with suppress(BrokenPipeError):
                child.stdin.close()
        if hung.is_set():
            raise ToolError(f"{tool} made no progress for {silence_s:g} s and was stopped.")
        log.seek(0)
        last_lines = "\n".join(log.read().decode(errors="replace").strip().splitlines()[-3:])[-600:]
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    raise ToolError(
        f"{tool} crashed ({cause}). Check that the model is whole and memory is free.\n{last_lines}".strip()
    )


def _receive(child: "subprocess.Popen[bytes]", silence_s: float, hung: threading.Event) -> Any:
    def stop() -> None:
        hung.set()
        child.kill()

    watchdog = threading.Timer(silence_s, stop)
    watchdog.start()
    try:
        assert child.stdout
        return pickle.load(child.stdout)
    finally:
        watchdog.cancel()


class _Channel(logging.Handler):
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__()
        self._stream = stream

    def send(self, kind: int | str, value: Any) -> None:
        self._stream.write(pickle.dumps((kind, value)))
        self._stream.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self.send(record.levelno, record.getMessage())


def _exit_with_parent() -> None:
    os.read(0, 1)  # the parent holds the pipe open for as long as it lives
    os._exit(1)


def serve() -> None:
    gc.set_threshold(500_000)  # importing TensorFlow makes millions of lasting objects, and scanning them takes seconds
    channel = _Channel(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    function, arguments = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    ours = logging.getLogger("npu_core")
    ours.addHandler(channel)
    ours.setLevel(logging.INFO)
    try:
        channel.send("result", function(*arguments))
    except NpuGateError as error:
        channel.send("error", error)
