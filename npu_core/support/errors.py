"""The two ways in which work can fail without a verdict."""

from importlib.util import find_spec


class NpuGateError(Exception):
    """A failure whose message is written for the user."""

    exit_status = 1


class ToolError(NpuGateError):
    """A tool, a store or npu-gate itself failed. Trying again may help."""


class InputError(NpuGateError):
    """The model, data or settings are at fault. Trying again will not help."""

    exit_status = 2


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Refuse, with the command that installs it, unless the top-level `module` can be imported."""
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs the '{extra}' extra. In npu-gate's checkout, run: pip install \".[{extra}]\""
        )
