"""The compiled loop of convolutions: 16-bit products summed into 32 bits, and optionally requantised to bytes.

For every pixel and every group of LANES output channels it computes

    accumulator = start + Σ over steps of  image[origin of pixel + offset of step] · weights[group, step]

where a step takes two neighbouring input channels, or in a depthwise convolution one input channel for each lane.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from llvmlite import ir

from npu_core.arithmetic.codegen import COMPILING, I8, I16, I32, I64, FunctionWriter, MachineCode, host

LANES = 16
WORDS = ("start", "multiplier", "shift", "low", "high", "zero_point")
"""The rows of 32-bit parameters that each group of channels has."""
NUDGES = ("positive", "negative")
"""Its rows of 64-bit parameters, in which the even channels come before the odd ones."""

_ADDRESSES = ("image", "origins", "offsets", "weights", "words", "nudges", "out")
_COUNTS = ("tiles", "groups", "steps", "channels")


class Scaling(enum.Enum):
    """What becomes of the accumulators."""

    NONE = "they are stored"
    ANY = "they are requantised"
    HIGH_WORD = "they are requantised with shifts of 32 or more, so only the high word of each product matters"


@dataclass(frozen=True)
class CompiledLoop:
    """One variant of the loop. Its `origins` and `out` must cover whole tiles, and `out` a group more."""

    code: MachineCode
    tile_pixels: int


def _lanes(element: Any, count: int = LANES) -> Any:
    return ir.VectorType(element, count)


_HALF = _lanes(I64, LANES // 2)


class _Writer(FunctionWriter):
    def __init__(self, depthwise: bool, scaling: Scaling, tile_pixels: int) -> None:
        super().__init__(_ADDRESSES, _COUNTS)
        self.depthwise, self.scaling, self.tile_pixels = depthwise, scaling, tile_pixels

    def write(self) -> None:
        code, given = self.code, self.arguments
        with self.loop(given["tiles"]) as (tile, _), self.loop(given["groups"]) as (turn, _):
            # The last group may reach into the next pixel, so it goes first and is written over.
            group = code.sub(code.sub(given["groups"], I64(1)), turn)
            pixels = [self._index(tile, self.tile_pixels, row) for row in range(self.tile_pixels)]
            image = self.address(given["image"], _lanes(I16), group) if self.depthwise else given["image"]
            corners = [self.address(image, I16, self.load(given["origins"], I64, pixel)) for pixel in pixels]
            weights = self.address(given["weights"], _lanes(I32), code.mul(group, given["steps"]))
            with self.loop(given["steps"], [self._word(group, "start")] * self.tile_pixels) as (step, sums):
                offset = self.load(given["offsets"], I64, step)
                factors = self.load(weights, _lanes(I32), step)
                for row, corner in enumerate(corners):
                    sums[row] = code.add(sums[row], self._products(self.address(corner, I16, offset), factors))
            for pixel, total in zip(pixels, sums, strict=True):
                value = total if self.scaling is Scaling.NONE else self._requantised(total, group)
                first = self.address(given["out"], value.type.element, code.mul(pixel, given["channels"]))
                code.store(value, self.address(first, value.type, group), align=1)

    def _index(self, outer: Any, length: int, inner: int) -> Any:
        return self.code.add(self.code.mul(outer, I64(length)), I64(inner))

    def _word(self, group: Any, name: str) -> Any:
        return self.load(self.arguments["words"], _lanes(I32), self._index(group, len(WORDS), WORDS.index(name)))

    def _pick(self, vector: Any, lanes: Iterable[int], second: Any = None) -> Any:
        return self.code.shuffle_vector(vector, second or vector.type(ir.Undefined), _lanes(I32)(list(lanes)))

    def _products(self, address: Any, factors: Any) -> Any:
        code = self.code
        if self.depthwise:
            return code.mul(code.sext(self.load(address, _lanes(I16)), factors.type), factors)
        # Each lane holds two weights, which meet the same two inputs. On x86 all of this is one instruction.
        inputs = self._pick(code.insert_element(factors.type(None), self.load(address, I32), I32(0)), [0] * LANES)
        narrow, wide = _lanes(I16, 2 * LANES), _lanes(I32, 2 * LANES)
        products = code.mul(*(code.sext(code.bitcast(pairs, narrow), wide) for pairs in (inputs, factors)))
        return code.add(*(self._pick(products, range(half, 2 * LANES, 2)) for half in (0, 1)))

    def _requantised(self, total: Any, group: Any) -> Any:
        code, shift = self.code, self._word(group, "shift")
        products = [self._nudged_product(total, group, parity) for parity in (0, 1)]
        if self.scaling is Scaling.HIGH_WORD:
            value = code.ashr(self._interleaved(products, word=1), code.sub(shift, shift.type([32] * LANES)))
        else:
            shifted = (code.ashr(each, self._widened(shift, parity)) for parity, each in enumerate(products))
            bounds = _HALF([-(2**31)] * (LANES // 2)), _HALF([2**31 - 1] * (LANES // 2))
            value = self._interleaved([self._clipped(each, *bounds) for each in shifted], word=0)
        value = self._clipped(value, self._word(group, "low"), self._word(group, "high"))
        return code.trunc(code.add(value, self._word(group, "zero_point")), _lanes(I8))

    def _nudged_product(self, total: Any, group: Any, parity: int) -> Any:
        """The even or the odd channels times their multipliers, plus what makes the shift round."""
        code = self.code
        product = code.mul(self._widened(total, parity), self._widened(self._word(group, "multiplier"), parity))
        positive, negative = (
            self.load(self.arguments["nudges"], _HALF, self._index(group, 2 * len(NUDGES), 2 * row + parity))
            for row in range(len(NUDGES))
        )
        return code.add(product, code.select(code.icmp_signed("<", product, _HALF(None)), negative, positive))

    def _widened(self, words: Any, parity: int) -> Any:
        """The even or the odd lanes in 64 bits. In this form they need not move, and select the quick product."""
        code, half = self.code, _HALF([32] * (LANES // 2))
        pairs = code.bitcast(words, _HALF)
        return code.ashr(pairs if parity else code.shl(pairs, half), half)

    def _interleaved(self, halves: list[Any], word: int) -> Any:
        """The low or the high words of the even and the odd channels, in the channels' order."""
        even, odd = (self.code.bitcast(half, _lanes(I32)) for half in halves)
        return self._pick(even, (lane - lane % 2 + word + lane % 2 * LANES for lane in range(LANES)), odd)

    def _clipped(self, value: Any, low: Any, high: Any) -> Any:
        code = self.code
        value = code.select(code.icmp_signed("<", value, low), low, value)
        return code.select(code.icmp_signed(">", value, high), high, value)


def compile_kernel(depthwise: bool, scaling: Scaling, cpu: str, features: str) -> CompiledLoop:
    # A tile's accumulators must fit the vector registers.
    writer = _Writer(depthwise, scaling, tile_pixels=8 if "+avx512bw" in features else 6 if "+avx2" in features else 4)
    writer.write()
    return CompiledLoop(writer.compile(cpu, features), writer.tile_pixels)


@cache
def _host_kernel(depthwise: bool, scaling: Scaling) -> CompiledLoop:
    return compile_kernel(depthwise, scaling, *host())


def host_kernel(depthwise: bool, scaling: Scaling) -> CompiledLoop:
    with COMPILING:
        return _host_kernel(depthwise, scaling)
