"""How loops are handed to numba. Importing this imports numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compiles on first use, releases the GIL, and keeps the machine code on disk where that is possible."""
    try:
        return cast(Function, numba.njit(cache=True, nogil=True)(function))
    except RuntimeError:  # Nowhere is writable, so each process compiles for itself.
        return cast(Function, numba.njit(nogil=True)(function))
