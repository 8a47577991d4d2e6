"""Numbers as people like to read them."""


def format_bytes(count: float) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(count) >= size:
            return f"{count / size:,.{1 if unit == 'KiB' else 2}f} {unit}"
    return f"{count:,.0f} B"


def format_figure(name: str, value: float | None) -> str:
    """A figure or a limit, exactly, in the unit that its name implies."""
    if value is None:
        return "unknown"
    if name.endswith("_bytes"):
        return f"{value:,.0f} B"
    if name.endswith("_ms"):
        return f"{value:,.4g} ms" if value < 1000 else f"{value:,.0f} ms"
    if name.startswith("accuracy"):
        return f"{value:.2f}" + (" points" if name.endswith("drop") else "%")
    return f"{value:,.0f}"
