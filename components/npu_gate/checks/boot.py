"""The proof that the firmware boots."""

from npu_gate.checks.proof import Proof

PROOFS: tuple[Proof, ...] = ()
