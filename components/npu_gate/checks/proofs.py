"""The list of proofs, in the order in which the gate tries them."""

from npu_core.support.errors import InputError
from npu_core.support.suggest import suggest
from npu_gate.checks import accuracy, baseline, boot, budgets, runtime, simulation, target
from npu_gate.checks.proof import Proof
from npu_gate.settings import Settings

PROOFS: tuple[Proof, ...] = tuple(
    proof for module in (target, simulation, budgets, accuracy, runtime, boot, baseline) for proof in module.PROOFS
)


def check_waivers(settings: Settings) -> None:
    """Refuses a waiver of a proof that does not exist, or that cannot be waived."""
    waivable = [proof.name for proof in PROOFS if proof.can_waive]
    for name in settings.waive:
        if name not in waivable and any(proof.name == name for proof in PROOFS):
            raise InputError(f"The proof {name!r} cannot be waived. These can: {', '.join(waivable)}.")
        if name not in waivable:
            raise InputError(f"--waive: there is no proof {name!r}. {suggest(name, waivable)}")
