"""URLs, and keeping what is secret in them out of everything that we write."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from npu_core.support.errors import NpuGateError, ToolError

# A password may have been left unescaped, so it ends at the last "@". Digits and a slash are a port, not a password.
_USER = re.compile(r"(?<=://)(?:[^\s/?#:]*:(?!\d+/)\S*|[^\s/?#]*)@")
_QUERY = re.compile(r"\?[^\s=]*=[^\s'\"]*")


def is_url(location: str | Path) -> bool:
    return "://" in str(location)


def joined(location: str | Path, *names: str) -> str:
    """Empty names are left out."""
    below = "/".join(name for name in names if name)
    return f"{str(location).rstrip('/')}/{below}" if below else str(location)


def redacted(text: str | Path) -> str:
    """`text` without the user, the password or the signed query of any URL in it."""
    return _QUERY.sub("", _USER.sub("", str(text)))


def name_of(location: str | Path) -> str:
    return PurePosixPath(redacted(location)).name


def safe_name(name: str) -> str:
    """`name` as one folder's name, in any store."""
    return re.sub(r"[^\w.+-]+", "-", name).strip(".-") or "unnamed"


@contextmanager
def store_errors(action: str, location: str | Path) -> Iterator[None]:
    """Turns any client's error into a `ToolError`. None is chained, since a traceback would show the whole URL."""
    try:
        yield
    except NpuGateError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ToolError(f"Cannot {action} {redacted(location)}: {redacted(cause).rstrip('.')}.") from None
