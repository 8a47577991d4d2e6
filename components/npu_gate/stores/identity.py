"""Whether the versions that a registry holds under a target's name are really that target's."""

from npu_core.support.cache import content_key
from npu_core.support.errors import InputError
from npu_gate.report.model import Report, Target
from npu_gate.stores.records import Manifest


def conditions_of(report: Report) -> dict[str, str]:
    """What a report's figures depend on, besides the model."""
    target, estimate, accuracy = report.target, report.estimate, report.accuracy
    conditions = {
        "compiler": report.compiler.version,
        "npu_gate": report.provenance.versions.get("npu-gate", "unknown"),
        "system": f"{target.npu}, {target.system_config}, {target.memory_mode}, {target.clock_hz / 1e6:g} MHz",
        "memory_timing": _timing_digest(target),
        "estimate": estimate.method + (", calibrated" if estimate.calibration else ""),
    }
    if accuracy:
        conditions["metric"] = accuracy.metric
        conditions["evaluation_data"] = f"{accuracy.samples} samples, {accuracy.data_sha256[:12]}"
    return conditions


def refuse_namesake(published: Manifest, report: Report, location: str) -> None:
    """Refuses a build for another board than the one whose versions bear this target's name."""
    target, now = report.target, conditions_of(report)
    if published.profile:
        is_same = target.profile in (None, published.profile)
    else:  # all that is known of it is its system
        is_same = target.profile is None or all(
            published.conditions.get(key) == now[key] for key in ("system", "memory_timing")
        )
    if published.npu != target.npu:
        raise InputError(
            f"{location} holds versions of another target called {target.name}, with an {published.npu}. "
            'Give your profile a name of its own, with a line such as name = "board-b".'
        )
    if not is_same:
        raise InputError(
            f"{location} holds versions of another profile called {target.name}. Add the line "
            f'name = "{target.name}" to your profile if it is still the same board, or another name if it is not.'
        )


def _timing_digest(target: Target) -> str:
    return content_key(*(f"{memory.name} {sorted(memory.timing.items())}" for memory in target.memories))[:12]
