"""A compute operation with its addresses resolved, and the checks that do not depend on any data."""

from __future__ import annotations

from dataclasses import dataclass

from npu_core.hardware.blocks import Operand, Workload, fit_block
from npu_core.hardware.operations import INTERNAL_REGION, Compute, FeatureMap, Kind, Span, Storage, Upscale
from npu_core.simulate.addressing import AddressSpace, Placed
from npu_core.simulate.errors import Fault, Unsupported
from npu_core.simulate.hazards import Footprint
from npu_core.simulate.memory import Extent
from npu_core.target.npu import Npu

# A damaged size register must not turn into a huge allocation or an endless loop.
MAX_ELEMENTS = 2**26
MAX_PRODUCTS = 2**36
MAX_KERNEL_TAPS = 2**16

_OUTPUT_BANKS = 2
_SMALL_SHRAM_BANKS = 16
_SMALL_SHRAM_TABLES = Span(INTERNAL_REGION, 14 * 1024, 2 * 1024)


@dataclass(frozen=True, slots=True)
class PreparedOperation:
    """The memory that one compute operation reads and writes."""

    ifm: Placed | None
    ifm2: Placed | None
    ofm: Placed | None
    weights: list[Extent]
    scales: list[Extent]
    table: Extent | None
    spoils: Extent | None
    """The table banks, where SHRAM is so small that an operation without a table uses them for its blocks."""
    footprint: Footprint


def prepare(operation: Compute, space: AddressSpace, config: Npu) -> PreparedOperation:
    def place(what: str, feature_map: FeatureMap | None) -> Placed | None:
        if feature_map is None or feature_map.storage is not Storage.MEMORY:
            return None
        return space.place(what, feature_map, writes=what == "output")

    ifm, ifm2, ofm = (
        place("input", operation.ifm),
        place("second input", operation.ifm2),
        place("output", operation.ofm),
    )
    weights = [space.span("weights", span) for span in (operation.weights.streams if operation.weights else ())]
    scales = [space.span("scales", span) for span in operation.scales]
    table = space.span("lookup table", operation.activation.table) if operation.activation.table else None
    spoils = None
    if table is None and config.shram_banks == _SMALL_SHRAM_BANKS:
        spoils = space.span("blocks", _SMALL_SHRAM_TABLES)
    _check_sizes(operation)
    _check_shram(operation, config)
    reads = [*weights, *scales, *filter(None, [table])]
    writes = ofm.extents if ofm else []
    if clash := _first_overlap(writes, reads):
        raise Fault(f"its output overwrites its own weights or scales, {clash}")
    for operand in filter(None, (ifm, ifm2)):
        reads += operand.extents
        clash = _first_overlap(writes, operand.extents)
        if clash and ofm and not (_is_pointwise(operation) and operand.coincides_with(ofm)):
            raise Fault(f"its output overwrites its own {operand.what}, {clash}")
    footprint = Footprint(operation.offset, reads, [*writes, *filter(None, [spoils])])
    return PreparedOperation(ifm, ifm2, ofm, weights, scales, table, spoils, footprint)


def _is_pointwise(operation: Compute) -> bool:
    """Whether each output depends only on the input at its own position, so that it can take that input's place."""
    return (
        operation.kind in (Kind.ELEMENTWISE, Kind.POOL, Kind.DEPTHWISE)
        and operation.kernel[:4] == (1, 1, 1, 1)
        and not any(operation.padding)
        and operation.upscale is Upscale.NONE
        and operation.transpose == (0, 1, 2)
        and operation.reverse_axis is None
    )


def _first_overlap(writes: list[Extent], reads: list[Extent]) -> Extent | None:
    """The NPU writes one block while it reads the next, whereas the simulator reads everything first."""
    return next((read for read in reads for written in writes if written.overlaps(read)), None)


def _check_sizes(operation: Compute) -> None:
    kernel, shape, depth = operation.kernel, operation.shape, operation.ifm.shape.depth
    taps = kernel.height * kernel.width
    fan_in = taps * (depth if operation.kind is Kind.CONVOLUTION else 1)
    padded = (shape.height * kernel.stride_y + kernel.dilated_height) * (
        shape.width * kernel.stride_x + kernel.dilated_width
    )
    largest = max(shape.elements, operation.ifm.shape.elements, shape.depth * fan_in, padded * depth // 4)
    if largest > MAX_ELEMENTS or taps > MAX_KERNEL_TAPS or shape.elements * fan_in > MAX_PRODUCTS:
        raise Unsupported(f"with a {kernel.height}x{kernel.width} kernel and {depth} input channels it is too large")
    if operation.mode == "reduce_sum" and shape.depth != 1:
        raise Fault(f"it sums over the channels, yet its output has {shape.depth}")
    if operation.accumulator_bits == 16:
        raise Unsupported("it uses floating-point accumulators")


def _check_shram(operation: Compute, config: Npu) -> None:
    """The registers may leave a buffer more banks than it needs, but never fewer."""
    given = operation.shram
    if given is None:
        return
    workload = Workload.of(operation)
    needed = fit_block(config, workload, operation.block)
    block = "x".join(map(str, operation.block))
    if needed is None:
        raise Fault(f"its block, {block}, does not fit the SHRAM of {config.name}")
    least_input_end = needed.second_input_start
    if operation.kind is not Kind.ELEMENTWISE:
        fits = least_input_end <= given.input_end <= given.accumulator_start <= needed.accumulator_start
    elif workload.second_operand is not Operand.TENSOR or given.second_input_start is None:
        fits = least_input_end <= given.input_end <= needed.input_end
    else:
        input_banks = least_input_end - _OUTPUT_BANKS
        fits = (
            least_input_end
            <= given.second_input_start
            <= given.input_end - input_banks
            <= needed.input_end - input_banks
        )
    if not fits:
        raise Fault(
            f"its block, {block}, needs input banks up to {least_input_end} and accumulators from bank "
            f"{needed.accumulator_start}, but its registers give {given}"
        )
