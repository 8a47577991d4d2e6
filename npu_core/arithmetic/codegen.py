"""Loops that are compiled with llvmlite, numba's own back end.

Numba itself neither keeps a tile of accumulators in vector registers nor starts in a fraction of a second. The code is
portable vector arithmetic, which LLVM fits to the processor.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
COMPILING = threading.Lock()
"""Must be held while compiling, since LLVM's state is global."""


@dataclass(frozen=True)
class MachineCode:
    """A compiled function. `run` takes the addresses, then the counts, and releases the GIL."""

    run: Callable[..., None]
    engine: Any  # owns the code


def host() -> tuple[str, str]:
    """The name and the features of this processor."""
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


class FunctionWriter:
    """Writes one function of addresses and counts in LLVM's intermediate representation."""

    def __init__(self, addresses: Sequence[str], counts: Sequence[str]) -> None:
        self._module = ir.Module()
        self._types = [ctypes.c_void_p] * len(addresses) + [ctypes.c_int64] * len(counts)
        signature = ir.FunctionType(ir.VoidType(), [I8.as_pointer()] * len(addresses) + [I64] * len(counts))
        function = ir.Function(self._module, signature, "run")
        self.arguments = dict(zip((*addresses, *counts), function.args, strict=True))
        self.code = ir.IRBuilder(function.append_basic_block())

    def compile(self, cpu: str, features: str) -> MachineCode:
        self.code.ret_void()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        target = binding.Target.from_triple(binding.get_process_triple())
        machine = target.create_target_machine(cpu, features, jit=True)
        engine = binding.create_mcjit_compiler(binding.parse_assembly(str(self._module)), machine)
        engine.finalize_object()
        return MachineCode(ctypes.CFUNCTYPE(None, *self._types)(engine.get_function_address("run")), engine)

    @contextmanager
    def loop(self, count: Any, initial: list[Any] | None = None) -> Iterator[tuple[Any, list[Any]]]:
        """A counted loop that runs at least once. The body carries values round by replacing the list's items."""
        code = self.code
        entry, body, after = code.block, code.append_basic_block(), code.append_basic_block()
        code.branch(body)
        code.position_at_end(body)
        firsts = [I64(0), *(initial or [])]
        index, *carried = joins = [code.phi(first.type) for first in firsts]
        yield index, carried
        following = code.add(index, I64(1))
        for join, first, later in zip(joins, firsts, [following, *carried], strict=True):
            join.add_incoming(first, entry)
            join.add_incoming(later, code.block)
        code.cbranch(code.icmp_signed("<", following, count), body, after)
        code.position_at_end(after)

    def address(self, base: Any, item: Any, index: Any) -> Any:
        return self.code.gep(self.code.bitcast(base, item.as_pointer()), [index])

    def load(self, base: Any, item: Any, index: Any = None) -> Any:
        return self.code.load(self.address(base, item, I64(0) if index is None else index), align=1)
