"""What a way round a fault of Vela's is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from npu_core.graph import Operator, Tensor
from npu_core.target.npu import Family

Readers = Mapping[Tensor, Sequence[Operator]]


@dataclass(frozen=True)
class Workaround:
    """An exact rewrite of a pattern that Vela always compiles wrongly."""

    name: str
    description: str
    kind: str
    rewrite: Callable[[Operator, Readers], list[Operator] | None]
    """Gives the operators that take the place of one of this kind, or None if Vela gets that one right."""
    families: frozenset[Family] = frozenset(Family)
