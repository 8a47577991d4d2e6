"""Walks a command stream once for a whole batch of samples."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from npu_core.graph import Array
from npu_core.hardware.listing import describe
from npu_core.hardware.operations import Branch, Compute, Dma, FeatureMap, Kind, Program, Stop, Storage, Wait
from npu_core.simulate.addressing import AddressSpace, Placed, integer_type
from npu_core.simulate.constants import Constants
from npu_core.simulate.elementwise import elementwise
from npu_core.simulate.errors import Fault, SamplesDiverge, Unsupported
from npu_core.simulate.hazards import InFlight
from npu_core.simulate.memory import Region
from npu_core.simulate.output import OutputUnit
from npu_core.simulate.pointwise import Tabulator
from npu_core.simulate.runs import join_runs
from npu_core.simulate.spatial import pool, resize, upscaled
from npu_core.simulate.steps import PreparedOperation, prepare
from npu_core.simulate.transfer import transfer
from npu_core.support.errors import InputError

MAX_BACKWARD_BRANCHES = 10_000


class StreamRunner:
    """One command stream, bound to its regions."""

    def __init__(self, program: Program, regions: Mapping[int, Region], constants: Constants) -> None:
        self._program, self._family = program, program.config.family
        self._space, self._constants = AddressSpace(regions), constants
        # A branch could land in the middle of a run.
        branches = any(isinstance(operation, Branch) for operation in program.operations)
        self._operations = program.operations if branches else tuple(join_runs(program.operations))
        self._steps: dict[int, PreparedOperation] = {}
        self._tabulator = Tabulator()
        self._chain_buffers: dict[int, Array] = {}
        self._in_chain = False
        self._accumulators: Array | None = None
        self._last_result: Array | None = None

    def run(self) -> None:
        operations = self._operations
        in_flight = InFlight(self._program.config)
        self._chain_buffers, self._in_chain, self._accumulators, self._last_result = {}, False, None, None
        index = loops = 0
        while not isinstance(operation := operations[index], Stop):
            index += 1
            try:
                if isinstance(operation, Compute):
                    self._compute(operation, in_flight)
                elif isinstance(operation, Dma):
                    in_flight.start_transfer(transfer(operation, self._space))
                elif isinstance(operation, Wait):
                    in_flight.wait(operation)
                elif self._is_taken(operation):
                    loops += operation.target <= operation.offset
                    index = self._branch(operation, loops)
            except InputError as error:
                kind = Unsupported if isinstance(error, Unsupported) else Fault
                reason = str(error).rstrip(".")
                raise kind(
                    f"At offset {operation.offset:#x} of the stream ({describe(operation)}): {reason}."
                ) from None

    def _is_taken(self, branch: Branch) -> bool:
        if not branch.conditional:
            return True
        if self._last_result is None:
            raise Fault("no operation has set the flag that it tests")
        flags = self._last_result.reshape(len(self._last_result), -1)[:, -1] != 0
        if flags.any() != flags.all():
            raise SamplesDiverge
        return bool(flags[0])

    def _branch(self, branch: Branch, loops: int) -> int:
        if loops > MAX_BACKWARD_BRANCHES:
            raise Unsupported(f"it is still looping after {MAX_BACKWARD_BRANCHES:,} turns")
        for index, operation in enumerate(self._operations):
            if operation.offset >= branch.target:
                return index
        raise Fault("its target is beyond the end of the stream")

    def _compute(self, operation: Compute, in_flight: InFlight) -> None:
        step = self._steps.get(operation.offset)
        if step is None:
            step = self._steps[operation.offset] = prepare(operation, self._space, self._program.config)
        in_flight.start_compute(step.footprint, self._in_chain)
        if not self._in_chain:
            self._chain_buffers.clear()
        result = self._last_result = self._evaluate(operation, step)
        self._in_chain = operation.ofm.storage is Storage.CHAINED
        if result.shape[1:] != operation.shape:
            result = np.broadcast_to(result, (len(result), *operation.shape))
        if self._in_chain:
            self._chain_buffers[operation.ofm.region] = result
        elif step.ofm is not None:
            if operation.reverse_axis is not None:
                result = np.flip(result, operation.reverse_axis + 1)
            step.ofm.store(result.transpose(0, *(axis + 1 for axis in operation.transpose)))
        if step.spoils is not None:
            step.spoils.flags()[...] = False

    def _operand(self, feature_map: FeatureMap, placed: Placed | None) -> Array:
        if placed is not None:
            return placed.load()
        dtype = integer_type(feature_map.bits, feature_map.signed)
        if feature_map.storage is not Storage.CHAINED:
            return np.full((1, 1, 1, 1), feature_map.scalar).astype(dtype)
        values = self._chain_buffers.get(feature_map.region)
        if values is None or values.shape[1:] != feature_map.shape or values.itemsize != dtype.itemsize:
            raise Fault(f"it reads chain buffer {feature_map.region}, which holds nothing of that shape and type")
        return values.view(dtype)

    def _evaluate(self, operation: Compute, step: PreparedOperation) -> Array:
        scales = tuple(extent.read_shared("scales") for extent in step.scales)
        output = OutputUnit(
            operation,
            self._constants.scales(operation, scales) if scales else None,
            step.table.read_shared("lookup table") if step.table else None,
        )
        x = self._operand(operation.ifm, step.ifm)
        x2 = self._operand(operation.ifm2, step.ifm2) if operation.ifm2 else None
        if operation.kind is Kind.ELEMENTWISE:
            operands = [x] if x2 is None else [x, x2]
            return self._tabulator.apply(lambda *args: elementwise(output, self._family, *args), output, operands)
        if operation.kind is Kind.RESIZE:
            return output(resize(operation, x))
        stands_alone = operation.accumulator_source == "reset" and operation.ofm.storage is not Storage.NONE
        if step.weights:
            streams = tuple(extent.read_shared("weights") for extent in step.weights)
            convolution, requantises = self._constants.convolution(output, streams, stands_alone)
            sums = convolution(upscaled(operation, x))
            if requantises:
                self._accumulators = None
                return output.finish(sums)
        elif operation.mode == "matmul":
            sums = _multiply_matrices(operation, x, x2)
        elif operation.mode == "none":
            sums = np.zeros((1, *operation.shape), np.int64)
        else:
            sums = pool(operation, self._family, x)
        self._accumulators = self._accumulate(operation, sums, x2)
        return output(self._accumulators)

    def _accumulate(self, operation: Compute, sums: Array, ifm2: Array | None) -> Array:
        if operation.accumulator_source == "reset":
            return sums
        if operation.accumulator_source == "ifm2" and ifm2 is not None and operation.ifm2 is not None:
            start = np.subtract(ifm2, operation.ifm2.zero_point, dtype=np.int64)
        elif self._accumulators is not None and self._accumulators.shape[1:] == operation.shape:
            start = self._accumulators
        else:
            raise Fault("it adds to accumulators that the operation before it did not leave in that shape")
        combine = {"max": np.maximum, "min": np.minimum}.get(operation.mode, np.add)
        return np.asarray(combine(start, sums, dtype=np.int64))


def _multiply_matrices(operation: Compute, x: Array, weights: Array | None) -> Array:
    """A matrix product on U85, which takes the second input's rows as the weights of the output channels."""
    assert weights is not None and operation.ifm2 is not None
    if x.shape[1:3] != operation.shape[:2] or operation.ifm.bits > 16 or operation.ifm2.bits > 16:
        raise Unsupported("it multiplies matrices under a kernel, or of 32-bit values")
    # Sums of up to 65,536 products of 17-bit values are exact in double precision.
    left = np.subtract(x, operation.ifm.zero_point, dtype=np.float64)
    right = np.subtract(weights, operation.ifm2.zero_point, dtype=np.float64)
    return np.asarray(left @ right.swapaxes(2, 3)).astype(np.int64)
