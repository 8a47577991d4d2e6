"""The one compiled loop: 16-bit products summed into 32 bits over a window, and optionally requantised to bytes.

It is built with llvmlite, numba's own back end, because numba neither keeps a tile of accumulators in vector registers
nor starts in a fraction of a second. The code is portable vector arithmetic, which LLVM fits to the processor. For
every pixel and every group of LANES output channels it computes

    accumulator = start + Σ over steps of  image[origin of pixel + offset of step] · weights[group, step]

where a step takes two neighbouring input channels, or in a depthwise convolution one input channel for each lane.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from llvmlite import binding, ir

LANES = 16
# The rows of the int64 parameters of each group of channels.
PARAMETERS = ("start", "multiplier", "positive", "negative", "shift", "low", "high", "zero_point")

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_ADDRESSES = ("image", "origins", "offsets", "weights", "parameters", "out")
_COUNTS = ("tiles", "groups", "steps")
_COMPILING = threading.Lock()


@dataclass(frozen=True)
class Kernel:
    """The machine code of one variant of the loop.

    `run` takes the addresses, then the counts, and releases the GIL. `origins` and `out` cover whole tiles.
    """

    run: Callable[..., None]
    tile_pixels: int
    engine: Any  # owns the machine code


def _lanes(element: Any, count: int = LANES) -> Any:
    return ir.VectorType(element, count)


class _Writer:
    """Writes the loop in LLVM's intermediate representation."""

    def __init__(self, module: Any, depthwise: bool, requantise: bool, tile_pixels: int) -> None:
        signature = ir.FunctionType(ir.VoidType(), [_I8.as_pointer()] * len(_ADDRESSES) + [_I64] * len(_COUNTS))
        function = ir.Function(module, signature, "convolve")
        self.arguments = dict(zip(_ADDRESSES + _COUNTS, function.args, strict=True))
        self.code = ir.IRBuilder(function.append_basic_block())
        self.depthwise, self.requantise, self.tile_pixels = depthwise, requantise, tile_pixels

    def write(self) -> None:
        code, given = self.code, self.arguments
        with self._loop(given["tiles"]) as (tile, _), self._loop(given["groups"]) as (group, _):
            pixels = [self._index(tile, self.tile_pixels, row) for row in range(self.tile_pixels)]
            image = self._address(given["image"], _lanes(_I16), group) if self.depthwise else given["image"]
            corners = [self._address(image, _I16, self._load(given["origins"], _I64, pixel)) for pixel in pixels]
            weights = self._address(given["weights"], _lanes(_I32), code.mul(group, given["steps"]))
            start = code.trunc(self._parameter(group, "start"), _lanes(_I32))
            with self._loop(given["steps"], [start] * self.tile_pixels) as (step, sums):
                offset = self._load(given["offsets"], _I64, step)
                factors = self._load(weights, _lanes(_I32), step)
                for row, corner in enumerate(corners):
                    sums[row] = code.add(sums[row], self._products(self._address(corner, _I16, offset), factors))
            parameters = {name: self._parameter(group, name) for name in PARAMETERS[1:]} if self.requantise else {}
            for pixel, total in zip(pixels, sums, strict=True):
                value = self._scale(total, **parameters) if self.requantise else total
                place = code.add(code.mul(pixel, given["groups"]), group)
                code.store(value, self._address(given["out"], value.type, place), align=1)
        code.ret_void()

    @contextmanager
    def _loop(self, count: Any, initial: list[Any] | None = None) -> Iterator[tuple[Any, list[Any]]]:
        """A counted loop.

        Runs at least once. The body replaces the items of the list that it is given, to carry them round.
        """
        code = self.code
        entry, body, after = code.block, code.append_basic_block(), code.append_basic_block()
        code.branch(body)
        code.position_at_end(body)
        firsts = [_I64(0), *(initial or [])]
        index, *carried = joins = [code.phi(first.type) for first in firsts]
        yield index, carried
        following = code.add(index, _I64(1))
        for join, first, later in zip(joins, firsts, [following, *carried], strict=True):
            join.add_incoming(first, entry)
            join.add_incoming(later, code.block)
        code.cbranch(code.icmp_signed("<", following, count), body, after)
        code.position_at_end(after)

    def _index(self, outer: Any, length: int, inner: int) -> Any:
        return self.code.add(self.code.mul(outer, _I64(length)), _I64(inner))

    def _address(self, base: Any, item: Any, index: Any) -> Any:
        return self.code.gep(self.code.bitcast(base, item.as_pointer()), [index])

    def _load(self, base: Any, item: Any, index: Any = None) -> Any:
        return self.code.load(self._address(base, item, _I64(0) if index is None else index), align=1)

    def _parameter(self, group: Any, name: str) -> Any:
        row = self._index(group, len(PARAMETERS), PARAMETERS.index(name))
        return self._load(self.arguments["parameters"], _lanes(_I64), row)

    def _pick(self, vector: Any, lanes: Any) -> Any:
        return self.code.shuffle_vector(vector, vector.type(ir.Undefined), _lanes(_I32)(list(lanes)))

    def _products(self, address: Any, factors: Any) -> Any:
        code = self.code
        if self.depthwise:
            return code.mul(code.sext(self._load(address, _lanes(_I16)), factors.type), factors)
        # Each lane holds two weights, which meet the same two inputs. On x86 all of this is one instruction.
        inputs = self._pick(code.insert_element(factors.type(None), self._load(address, _I32), _I32(0)), [0] * LANES)
        narrow, wide = _lanes(_I16, 2 * LANES), _lanes(_I32, 2 * LANES)
        products = code.mul(*(code.sext(code.bitcast(pairs, narrow), wide) for pairs in (inputs, factors)))
        return code.add(*(self._pick(products, range(half, 2 * LANES, 2)) for half in (0, 1)))

    def _scale(
        self,
        total: Any,
        multiplier: Any,
        positive: Any,
        negative: Any,
        shift: Any,
        low: Any,
        high: Any,
        zero_point: Any,
    ) -> Any:
        code, wide = self.code, _lanes(_I64)
        # Saying that both factors have 32 bits selects the quick multiplication.
        product = code.mul(code.sext(total, wide), code.sext(code.trunc(multiplier, total.type), wide))
        nudge = code.select(code.icmp_signed("<", product, wide(None)), negative, positive)
        value = code.ashr(code.add(product, nudge), shift)
        value = code.select(code.icmp_signed("<", value, low), low, value)
        value = code.select(code.icmp_signed(">", value, high), high, value)
        return code.trunc(code.add(value, zero_point), _lanes(_I8))


def compile_kernel(depthwise: bool, requantise: bool, cpu: str, features: str) -> Kernel:
    # A tile's accumulators must fit the vector registers.
    tile_pixels = 8 if "+avx512bw" in features else 4
    module = ir.Module()
    _Writer(module, depthwise, requantise, tile_pixels).write()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(cpu, features, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(_ADDRESSES), *[ctypes.c_int64] * len(_COUNTS))
    return Kernel(prototype(engine.get_function_address("convolve")), tile_pixels, engine)


@cache
def _host_kernel(depthwise: bool, requantise: bool) -> Kernel:
    return compile_kernel(depthwise, requantise, binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())


def host_kernel(depthwise: bool, requantise: bool) -> Kernel:
    with _COMPILING:
        return _host_kernel(depthwise, requantise)
