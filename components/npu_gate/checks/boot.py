"""The proofs that state survives in TFLM's arena, and that the firmware boots."""

from npu_core.estimate.cpu import has_helium
from npu_core.estimate.runtime import overwritten_state, planned_state
from npu_core.graph import Operator
from npu_core.support.errors import InputError
from npu_gate.checks.evidence import Evidence
from npu_gate.checks.proof import Finding, Proof
from npu_gate.report import model as report
from npu_gate.workspace.artifact import COMPILED


def _ships_on_tflm(evidence: Evidence) -> bool:
    return evidence.context.target.firmware.runtime == "tflm"


def _prove_state(evidence: Evidence, draft: report.Report) -> Finding | None:
    if not planned_state(evidence.compiled) or not _ships_on_tflm(evidence):
        return None
    culprits: dict[str, report.Blame] = {}
    for state, buffer in overwritten_state(evidence.compiled, has_helium=has_helium(evidence.context.target.cpu)):
        owner = buffer.owner
        name, what = (owner.layer, f"{owner.label}'s scratch") if isinstance(owner, Operator) else (owner.name, "It")
        culprits.setdefault(name, report.Blame(name=name, detail=f"{what} lies over {state.name}"))
    if not culprits:
        return Finding("TFLM places none of its own buffers over the model's state.")
    message = (
        f"TFLM would put working memory of {', '.join(map(repr, culprits))} over the model's state, so later "
        "inferences would be wrong. Change that layer so that it runs on the NPU, or do its work outside the model."
    )
    return Finding(message, (report.Violation(budget="state", message=message, blame=tuple(culprits.values())),))


def _prove_boot(evidence: Evidence, draft: report.Report) -> Finding | None:
    context = evidence.context
    settings = context.settings
    if settings.runtime_source is None:
        return None
    if not _ships_on_tflm(evidence):
        raise InputError("--runtime-source boots TFLM, which this build does not ship on. Leave the setting out.")
    from npu_gate.boot.library import RuntimeSource
    from npu_gate.boot.session import boot_files

    source = RuntimeSource.at(context.local(settings.runtime_source))
    if draft.violations:  # it will have no bundle
        return None
    files = evidence.bundle(draft) | {COMPILED: evidence.data}
    boot = boot_files(files, source, context.cache, settings.boot_timeout)
    violations = () if boot.passed else (report.Violation(budget="boot", message=boot.summary),)
    return Finding(boot.summary, violations, records={"boot": boot})


PROOFS = (
    Proof("state", "The model's state survives from one inference to the next.", _prove_state),
    Proof("boot", "The firmware bundle boots on your runtime and gives the golden outputs.", _prove_boot),
)
