"""The eleven Ethos-U configurations."""

from dataclasses import dataclass
from enum import StrEnum


class Family(StrEnum):
    U55 = "u55"
    U65 = "u65"
    U85 = "u85"


@dataclass(frozen=True)
class Npu:
    """One configuration. The driver refuses a command stream that was compiled for any other."""

    family: Family
    macs: int
    """8-bit multiply-accumulates in a cycle, over all cores."""

    @property
    def name(self) -> str:
        return f"ethos-{self.family}-{self.macs}"

    @property
    def cores(self) -> int:
        return 2 if (self.family, self.macs) == (Family.U65, 512) else 1

    @property
    def weight_streams(self) -> int:
        """The most weight streams that an operation can have: one for each core, or on U85 each weight decoder."""
        return min(4, max(1, self.macs // 256))

    @property
    def axi_bytes(self) -> int:
        """The width of one memory port."""
        return 8 if self.family is Family.U55 else 16

    @property
    def address_space_bytes(self) -> int:
        return 1 << (32 if self.family is Family.U55 else 40)

    @property
    def shram_banks(self) -> int:
        """The 1 KiB banks of one core's shared RAM. U85 has none."""
        return 0 if self.family is Family.U85 else {32: 16, 64: 16, 128: 24}.get(self.macs, 48)

    @property
    def outstanding_dmas(self) -> int:
        """Transfers that can be in flight. Starting one more stalls the stream until the oldest is done."""
        return {Family.U55: 1, Family.U65: 2, Family.U85: 4}[self.family]


_SIZES = {Family.U55: (32, 64, 128, 256), Family.U65: (256, 512), Family.U85: (128, 256, 512, 1024, 2048)}
NPUS = {npu.name: npu for family, sizes in _SIZES.items() for npu in (Npu(family, macs) for macs in sizes)}
