"""Numbers as people type them."""

import re
from collections.abc import Mapping
from decimal import Decimal

_QUANTITY = re.compile(r"(\+?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*(.*)", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([,' ])\d{3})(?:\1\d{3})*(?![\d.,])")
_BYTE_UNITS = {"": 1, "b": 1, "byte": 1, "bytes": 1, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_BYTE_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30}
_COUNT_UNITS = {"": 1, "cycles": 1, "k": 10**3, "m": 10**6, "g": 10**9}
_HERTZ = {"hz": 1, "khz": 10**3, "mhz": 10**6, "ghz": 10**9}
_MILLISECONDS = {"s": Decimal(1000), "ms": Decimal(1)} | dict.fromkeys(("us", "µs", "μs"), Decimal("0.001"))


def _split(value: object, *, is_whole: bool = False) -> tuple[Decimal, str]:
    text = " ".join(str(value).split())  # pasted text may have no-break spaces
    if grouped := _GROUPED.match(text):
        has_no_fraction = is_whole and text[grouped.end() :].strip().lower() in ("", "b", "bytes", "cycles")
        if grouped[0].count(",") == 1 and not has_no_fraction:
            raise ValueError(f"the comma in {text!r} could be a decimal mark. Write the number without one")
        text = grouped[0].replace(grouped[1], "") + text[grouped.end() :]
    match = _QUANTITY.fullmatch(text)
    if isinstance(value, bool) or not match:
        raise ValueError(f"{str(value)!r} is not a number of zero or more")
    if match[2].startswith(","):
        raise ValueError(f"{text!r} has a comma. Write decimals with a point")
    return Decimal(match[1].replace("_", "")), match[2].lower()


def _scaled(value: object, units: Mapping[str, int | Decimal], example: str, *, is_whole: bool = False) -> Decimal:
    number, unit = _split(value, is_whole=is_whole)
    if unit not in units:
        raise ValueError(f"{str(value)!r} {'has an unknown unit' if unit else 'needs a unit'}. Write it like {example}")
    return number * units[unit]


def _whole(value: object, units: Mapping[str, int], example: str) -> int:
    number, unit = _split(value, is_whole=True)
    if units.get(unit) == 1 and (number % 1 or re.search(r"\.\d{3}(?!\d|e)", str(value).lower())):
        raise ValueError(f"{str(value)!r} must be a whole number, written without a point")
    return int(_scaled(value, units, example, is_whole=True))


def parse_bytes(value: object) -> int:
    if re.fullmatch(r"0x[\da-f_]+", str(value).strip().lower()):  # as linker scripts give sizes
        return int(str(value), 16)
    number, unit = _split(value, is_whole=True)
    if re.fullmatch(r"[kmg]b?", unit):
        power = "kmg".index(unit[0]) + 1
        raise ValueError(
            f"{str(value)!r} could mean {int(number * 1024**power):,} or {int(number * 1000**power):,} bytes. "
            f"Write {number}{unit[0].upper()}iB for the first, or {int(number * 1000**power)}"
        )
    return _whole(value, _BYTE_UNITS, "262144 or 256KiB")


def parse_count(value: object) -> int:
    return _whole(value, _COUNT_UNITS, "2000000, 2e6 or 2M")


def parse_milliseconds(value: object) -> float:
    return float(_scaled(value, _MILLISECONDS, "5ms, 500us or 0.1s"))


def parse_hertz(value: object) -> float:
    return float(_scaled(value, _HERTZ, "400MHz"))


def parse_percent(value: object) -> float:
    return float(_scaled(value, {"": 1, "%": 1}, "1.5 or 1.5%"))


def parse_share(value: object) -> float:
    return float(_scaled(value, {"": 1, "%": Decimal("0.01")}, "0.3 or 30%"))


def parse_numbers(value: object) -> tuple[float, ...]:
    """One number or quotient, of either sign, or several with commas or spaces between them."""
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip().strip("[]()")
    if re.fullmatch(r"-?\d+,\d+", text) or re.search(r"(?<![\d.])0,\d.*[ ;]", text):
        raise ValueError(f"the comma in {text!r} could be a decimal mark. Write decimals with a point, or '0, 5'")
    entries = [entry for entry in re.split(r"[\s,;]+", text) if entry]
    return tuple(-parse_ratio(entry[1:]) if entry.startswith("-") else parse_ratio(entry) for entry in entries)


def parse_ratio(value: object) -> float:
    """A number, or a quotient such as 1/255."""
    top, _, bottom = str(value).partition("/")
    numerator, denominator = (_scaled(part, {"": 1}, "0.5 or 1/255") for part in (top, bottom or 1))
    if not denominator:
        raise ValueError(f"{value!r} divides by zero")
    return float(numerator) / float(denominator)
