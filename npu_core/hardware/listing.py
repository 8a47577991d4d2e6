"""A command stream as text: one entry for each operation, or one line for each command."""

from __future__ import annotations

from collections.abc import Iterator

from npu_core.hardware.commands import read_commands
from npu_core.hardware.decode import decode
from npu_core.hardware.operations import (
    INTERNAL_REGION,
    Branch,
    Compute,
    Dma,
    FeatureMap,
    Kernel,
    Operation,
    Scale,
    Span,
    Storage,
    Upscale,
    Wait,
)
from npu_core.hardware.payload import read_payload

_REGION_NAMES = {INTERNAL_REGION: "internal", 0: "constants", 1: "arena", 2: "fast", 3: "inputs", 4: "outputs"}


def region_name(region: int) -> str:
    return _REGION_NAMES.get(region, f"region{region}")


def list_operations(payload: bytes) -> str:
    program = decode(payload)
    lines = [f"{program.config.name}: {len(program.operations)} operations"]
    for operation in program.operations:
        lines.append(f"{operation.offset:#08x}  {describe(operation)}")
        if isinstance(operation, Compute):
            lines.extend(f"{'':12}{label:8}{text}" for label, text in _details(operation))
    return "\n".join(lines)


def list_registers(payload: bytes) -> str:
    parts = read_payload(payload)
    return "\n".join(
        f"{offset:#08x}  {name:20} {parameter:#06x}" + ("" if value is None else f" {value:#010x}")
        for offset, name, parameter, value in read_commands(parts.stream, parts.config.family)
    )


def describe(operation: Operation) -> str:
    """One line, without the offset."""
    match operation:
        case Compute():
            return " ".join(filter(None, (operation.kind, operation.mode, _sizes(*operation.shape))))
        case Dma():
            size = _sizes(*(count for count in (operation.planes, operation.rows) if count != 1), operation.row_bytes)
            source, target = (_place(side.region, side.address) for side in (operation.source, operation.target))
            return f"dma {size} bytes {source} -> {target}" + (" indexed" if operation.index else "")
        case Wait():
            return f"wait for {'dma' if operation.for_dma else 'compute'}, leaving {operation.outstanding}"
        case Branch():
            return f"branch to {operation.target:#x}" + (" if true" if operation.conditional else "")
    return "stop"


def _details(operation: Compute) -> Iterator[tuple[str, str]]:
    for label, operand, scale in (
        ("ifm", operation.ifm, operation.ifm_scale),
        ("ifm2", operation.ifm2, operation.ifm2_scale),
    ):
        if operand is not None:
            yield label, _feature_map(operand) + ("" if scale[:2] == (1, 0) else f", {_scale(scale)}")
    yield "ofm", _feature_map(operation.ofm)
    kernel = operation.kernel
    if kernel != Kernel() or any(operation.padding) or operation.upscale is not Upscale.NONE:
        window = f"{_sizes(*kernel[:2])}, stride {_sizes(*kernel[2:4])}, dilation {_sizes(*kernel[4:])}"
        yield "kernel", f"{window}, padding {tuple(operation.padding)}, upscale {operation.upscale}"
    if weights := operation.weights:
        traits = [name.replace("_", " ") for name in ("part_kernel_first", "fast", "sparse") if getattr(weights, name)]
        yield "weights", ", ".join([*map(_span, weights.streams), *traits])
    if operation.scales:
        yield "scales", ", ".join([*map(_span, operation.scales), _rounding(operation.scale)])
    else:
        yield "scale", _scale(operation.scale)
    yield "options", ", ".join(_options(operation))


def _options(operation: Compute) -> Iterator[str]:
    yield f"block {_sizes(*operation.block)}"
    yield f"dependency {operation.block_dependency}"
    activation = operation.activation
    if activation.minimum is not None:
        yield f"clip {activation.minimum}..{activation.maximum}"
    if activation.function != "none":
        yield activation.function + (f" {_span(activation.table)}" if activation.table else "")
    if operation.swap_operands:
        yield "operands swapped"
    if operation.accumulator_source != "reset":
        yield f"accumulators from {operation.accumulator_source}"
    if operation.transpose != (0, 1, 2):
        yield "transpose " + "".join("HWC"[axis] for axis in operation.transpose)
    if operation.reverse_axis is not None:
        yield f"reverse {'HWC'[operation.reverse_axis]}"
    for name, axis in zip("yx", operation.resize or (), strict=False):
        yield f"{name} times {axis.numerator}/{axis.denominator} from {axis.offset}"


def _feature_map(feature_map: FeatureMap) -> str:
    kind = f"{'' if feature_map.signed else 'u'}int{feature_map.bits}, zero point {feature_map.zero_point}"
    if feature_map.storage is Storage.NONE:
        return "none"
    if feature_map.storage is Storage.SCALAR:
        return f"scalar {feature_map.scalar} {kind}"
    text = f"{_sizes(*feature_map.shape)} {kind}"
    if feature_map.storage is Storage.CHAINED:
        return f"{text}, chain buffer {feature_map.region}"
    text += f", {'NHCWB16' if feature_map.bricked else 'NHWC'} at {_place(feature_map.region, feature_map.bases[0])}"
    text += f", strides {feature_map.stride_y}/{feature_map.stride_x}/{feature_map.stride_c}"
    if feature_map.shape.height > feature_map.height0:
        text += f", from row {feature_map.height0} at {feature_map.bases[2]:#x}"
    if feature_map.shape.width > feature_map.width0:
        text += f", from column {feature_map.width0} at {feature_map.bases[1]:#x}"
    return text


def _scale(scale: Scale) -> str:
    return f"times {scale.multiplier} >> {scale.shift}, {_rounding(scale)}"


def _rounding(scale: Scale) -> str:
    return "rounding " + scale.rounding.name.lower().replace("_", " ")


def _span(span: Span) -> str:
    return f"{span.length} bytes at {_place(span.region, span.address)}"


def _place(region: int, address: int) -> str:
    return f"{region_name(region)}+{address:#x}"


def _sizes(*sizes: int) -> str:
    return "x".join(map(str, sizes))
