"""Shows what the stages log: on one changing line in a terminal, and line by line elsewhere."""

import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_ERASE_LINE = "\r\x1b[2K"


class _Progress(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.is_terminal = sys.stderr.isatty()

    def emit(self, record: logging.LogRecord) -> None:
        text = "".join(c if c.isprintable() else " " for c in record.getMessage())
        if not self.is_terminal:
            sys.stderr.write(f"{text}\n")
        elif record.levelno > logging.INFO:
            sys.stderr.write(f"{_ERASE_LINE}{text}\n")
        else:
            sys.stderr.write(_ERASE_LINE + text[: shutil.get_terminal_size().columns - 1] + "\r")
        sys.stderr.flush()


def erase_progress() -> None:
    """Call before printing a result."""
    if sys.stderr.isatty():
        sys.stderr.write(_ERASE_LINE)
        sys.stderr.flush()


@contextmanager
def showing_progress(*, enabled: bool) -> Iterator[None]:
    handler, loggers = _Progress(), [logging.getLogger(name) for name in ("npu_core", "npu_gate")]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO if enabled else logging.WARNING)
        logger.propagate = False  # some libraries give the root logger a handler of their own
    try:
        yield
    finally:
        erase_progress()
        for logger in loggers:
            logger.removeHandler(handler)
            logger.propagate = True
