"""Values as C source."""

from collections.abc import Mapping

import numpy as np

_BYTES_PER_LINE = 16
_LITERALS = np.array([f"0x{value:02x},".encode() for value in range(256)])
_PLAIN = frozenset(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789 _-+.,:;/=()[]<>@")
_MAX_STRING_BYTES = 1024  # C99 promises string literals of only 4,095


def c_string(text: str) -> str:
    """A string literal. Only harmless characters are not in octal, so no text can end it or a comment."""
    data = text.encode(errors="replace")[:_MAX_STRING_BYTES]
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in data) + '"'


def c_float(value: float) -> str:
    """A float literal, with the nine digits that give back the same float."""
    return f"{value:.8e}f"


def c_type(dtype: str) -> str:
    """The C type of a NumPy type. Those that C lacks are given as bytes."""
    special = {"float32": "float", "float64": "double", "float16": "uint16_t"}
    return f"{dtype}_t" if dtype.removeprefix("u").startswith("int") else special.get(dtype, "uint8_t")


def c_bytes(data: bytes) -> str:
    """The lines of an array's initialiser, by table look-up, since a model may have millions of bytes."""
    literals = _LITERALS[np.frombuffer(data or b"\0", np.uint8)]
    whole = len(literals) // _BYTES_PER_LINE * _BYTES_PER_LINE
    rows = literals[:whole].view(np.uint8).reshape(-1, _BYTES_PER_LINE * _LITERALS.itemsize)
    lines = np.pad(rows, ((0, 0), (0, 1)), constant_values=ord("\n"))
    return (lines.tobytes() + literals[whole:].tobytes()).decode()


def defines(values: Mapping[str, object]) -> str:
    """A `#define` line for each value."""
    return "\n".join(
        f"#define {name} {f'({value})' if str(value).startswith('-') else value}" for name, value in values.items()
    )
