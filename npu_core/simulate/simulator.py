"""The interpreter of compiled models: Ethos-U operators run their command streams, in the arena that the file plans."""

from __future__ import annotations

from npu_core.graph import Array, Operator, Tensor
from npu_core.hardware.decode import decode
from npu_core.hardware.operations import Compute, Program
from npu_core.simulate.arena import Arena
from npu_core.simulate.constants import Constants
from npu_core.simulate.errors import Unsupported
from npu_core.simulate.interpreter import Interpreter
from npu_core.simulate.npu import StreamRunner
from npu_core.target.npu import Npu
from npu_core.vela.compiled import read_compiled

# A batch spreads the cost of walking the stream, until its memory and its 64-bit intermediates outgrow these.
_BATCH_BYTES = 32 * 2**20
_BATCH_ELEMENTS = 2**20


class Simulator(Interpreter):
    """Runs a compiled file from its bytes alone."""

    def __init__(self, compiled: bytes, *, stand_ins: bool = False) -> None:
        parts = read_compiled(compiled)
        self._arena = Arena(parts)
        self._streams: dict[Operator, StreamRunner] = {}
        self.programs: list[Program] = [decode(call.payload) for call in parts.calls]
        self.cpu_operators: tuple[Operator, ...] = parts.cpu_operators
        constants: dict[Npu, Constants] = {}
        for call, program in zip(parts.calls, self.programs, strict=True):
            if program.separate_io_regions:
                raise Unsupported(
                    "The model was compiled with --separate-io-regions, which needs a runtime of its own."
                )
            shared = constants.setdefault(program.config, Constants(program.config))
            self._streams[call.operator] = StreamRunner(program, self._arena.regions(call, program.config), shared)
        for graph in parts.model.subgraphs:
            self._arena.check_plan(graph)
        super().__init__(parts.model, self._batch_size(), stand_ins)

    @property
    def touched_bytes(self) -> dict[str, int]:
        """One past the highest address used so far in `constants`, in `arena`, and in `fast`, the separate cache."""
        return self._arena.touched_bytes

    def _batch_size(self) -> int:
        computes = [op for program in self.programs for op in program.operations if isinstance(op, Compute)]
        largest = max((max(op.shape.elements, op.ifm.shape.elements) for op in computes), default=1)
        return max(1, min(_BATCH_BYTES // max(self._arena.bytes_per_sample, 1), _BATCH_ELEMENTS // largest))

    def _execute(self, operator: Operator, nesting: int) -> None:
        if operator in self._streams:
            self._streams[operator].run()
        else:
            super()._execute(operator, nesting)

    def _reset(self, samples: int) -> None:
        self._arena.reset(samples)

    def _read(self, tensor: Tensor) -> Array:
        return self._arena.read(tensor)

    def _write(self, tensor: Tensor, values: Array) -> None:
        self._arena.write(tensor, values)
