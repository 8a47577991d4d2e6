"""The eleven Ethos-U configurations."""

from dataclasses import dataclass
from typing import Literal

Family = Literal["u55", "u65", "u85"]


@dataclass(frozen=True)
class Npu:
    family: Family
    macs: int
    """8-bit multiply-accumulates in a cycle, over all cores."""

    @property
    def name(self) -> str:
        return f"ethos-{self.family}-{self.macs}"

    @property
    def cores(self) -> int:
        return 2 if (self.family, self.macs) == ("u65", 512) else 1

    @property
    def axi_bytes(self) -> int:
        """The width of one memory port."""
        return 8 if self.family == "u55" else 16

    @property
    def address_space_bytes(self) -> int:
        return 1 << (32 if self.family == "u55" else 40)


_SIZES: dict[Family, tuple[int, ...]] = {
    "u55": (32, 64, 128, 256),
    "u65": (256, 512),
    "u85": (128, 256, 512, 1024, 2048),
}
NPUS = {npu.name: npu for family, sizes in _SIZES.items() for npu in (Npu(family, macs) for macs in sizes)}
