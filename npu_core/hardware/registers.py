"""The register file, and the fields that all the NPU families lay out alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from npu_core.hardware.commands import Command
from npu_core.hardware.operations import (
    BRICK_DEPTH,
    INTERNAL_REGION,
    FeatureMap,
    Kernel,
    Padding,
    Span,
    Storage,
    Upscale,
    Volume,
)
from npu_core.hardware.payload import StreamError
from npu_core.support.integers import ceil_div

T = TypeVar("T")
_ADDRESS_BITS = 40


def field(word: int, first: int, count: int = 1) -> int:
    return word >> first & ((1 << count) - 1)


def as_signed(word: int, bits: int) -> int:
    return field(word, 0, bits - 1) - (field(word, bits - 1) << (bits - 1))


def choose(code: int, meanings: Mapping[int, T], what: str) -> T:
    if code not in meanings:
        raise StreamError(f"{code} is not a known {what}")
    return meanings[code]


def broadcast(shape: Volume, mask: int) -> Volume:
    """The part of an operand that is stored, when bits 0, 1 and 2 repeat it over height, width and depth."""
    return Volume(*(1 if field(mask, axis) else size for axis, size in enumerate(shape))) if mask else shape


class Registers:
    """Registers keep their values between operations. What a register holds before its first write is unknown."""

    def __init__(self) -> None:
        self._commands: dict[str, Command] = {}

    def set(self, command: Command) -> None:
        self._commands[command.name] = command

    def __contains__(self, name: str) -> bool:
        return name in self._commands

    def _command(self, name: str) -> Command:
        try:
            return self._commands[name]
        except KeyError:
            raise StreamError(f"it needs the register {name}, which was never set") from None

    def __getitem__(self, name: str) -> int:
        """The 16-bit parameter."""
        return self._command(name).parameter

    def value(self, name: str) -> int:
        """The 32-bit value of a long command."""
        return self._command(name).value or 0

    def address(self, name: str) -> int:
        _, _, high, low = self._command(name)
        return (high & 0xFF) << 32 | (low or 0)

    def stride(self, name: str) -> int:
        return as_signed(self.address(name), _ADDRESS_BITS)

    def volume(self, prefix: str) -> Volume:
        return Volume(self[f"{prefix}_HEIGHT_M1"] + 1, self[f"{prefix}_WIDTH_M1"] + 1, self[f"{prefix}_DEPTH_M1"] + 1)

    def dma_region(self, name: str) -> int:
        return INTERNAL_REGION if field(self[name], 8) else field(self[name], 0, 3)

    def streams(self, prefix: str, count: int) -> tuple[Span, ...]:
        """Weight or scale streams. A core with no channels to compute gets a length of zero."""
        names = [f"{prefix}{index or ''}" for index in range(count)]
        region = field(self[f"{prefix}_REGION"], 0, 3)
        lengths = [self.value(f"{name}_LENGTH") for name in names]
        if not lengths[0]:
            raise StreamError(f"{prefix}_LENGTH is zero")
        return tuple(
            Span(region, self.address(f"{name}_BASE"), length)
            for name, length in zip(names, lengths, strict=True)
            if length
        )

    def number_type(self, prefix: str) -> tuple[int, bool]:
        precision = self[f"{prefix}_PRECISION"]
        return 8 << field(precision, 1 if prefix == "OFM" else 2, 2), bool(precision & 1)

    def feature_map(self, prefix: str, shape: Volume, storage: Storage = Storage.MEMORY, scalar: int = 0) -> FeatureMap:
        bits, signed = self.number_type(prefix)
        zero_point = self[f"{prefix}_ZERO_POINT"]
        if signed or bits > 16:
            zero_point = as_signed(zero_point, 16)
        if storage in (Storage.SCALAR, Storage.NONE):
            return FeatureMap(storage, Volume(1, 1, 1), bits, signed, zero_point, scalar=scalar)
        region = field(self[f"{prefix}_REGION"], 0, 3)
        if storage is Storage.CHAINED:
            return FeatureMap(storage, shape, bits, signed, zero_point, region)
        bricked = choose(field(self[f"{prefix}_PRECISION"], 6, 2), {0: False, 1: True}, "feature map layout")
        return FeatureMap(
            storage,
            shape,
            bits,
            signed,
            zero_point,
            region,
            bricked,
            bases=tuple(self.address(f"{prefix}_BASE{tile}") for tile in range(4)),
            height0=self[f"{prefix}_HEIGHT0_M1"] + 1,
            height1=self[f"{prefix}_HEIGHT1_M1"] + 1,
            width0=self[f"{prefix}_WIDTH0_M1"] + 1,
            stride_y=self.stride(f"{prefix}_STRIDE_Y"),
            # Each layout fixes its innermost stride and ignores that register.
            stride_x=BRICK_DEPTH * bits // 8 if bricked else self.stride(f"{prefix}_STRIDE_X"),
            stride_c=self.stride(f"{prefix}_STRIDE_C") if bricked else bits // 8,
        )

    def clip_bounds(self, signed: bool) -> tuple[int, int]:
        low, high = self["ACTIVATION_MIN"], self["ACTIVATION_MAX"]
        return (as_signed(low, 16), as_signed(high, 16)) if signed else (low, high)

    def window(self, shape: Volume, reads_all_channels: bool) -> tuple[Kernel, Padding, Upscale, Volume]:
        """The kernel and what it slides over. No register holds the input's size: it follows from the output's."""
        word = self["KERNEL_STRIDE"]
        if field(word, 5):
            raise StreamError("it splits its kernel into 4x4 parts, which Vela never asks for and is not modelled")
        dilation_y, dilation_x = field(word, 4) + 1, field(word, 3) + 1
        kernel = Kernel(
            self["KERNEL_HEIGHT_M1"] // dilation_y + 1,
            self["KERNEL_WIDTH_M1"] // dilation_x + 1,
            (field(word, 9, 3) << 1 | field(word, 1)) + 1,
            (field(word, 6, 3) << 1 | field(word, 0)) + 1,
            dilation_y,
            dilation_x,
        )
        padding = Padding(*(self[f"IFM_PAD_{side}"] & 0xFF for side in ("TOP", "LEFT", "BOTTOM", "RIGHT")))
        upscale = choose(self["IFM_UPSCALE"], dict(enumerate(Upscale)), "upscaling mode")
        factor = 1 if upscale is Upscale.NONE else 2
        height = (shape.height - 1) * kernel.stride_y + kernel.dilated_height - padding.top - padding.bottom
        width = (shape.width - 1) * kernel.stride_x + kernel.dilated_width - padding.left - padding.right
        if height < 0 or width < 0:
            raise StreamError(f"its padding, {tuple(padding)}, is larger than the area that its kernel covers")
        depth = self["IFM_DEPTH_M1"] + 1 if reads_all_channels else shape.depth
        return kernel, padding, upscale, Volume(ceil_div(height, factor), ceil_div(width, factor), depth)
