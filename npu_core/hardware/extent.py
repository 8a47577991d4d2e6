"""How much of a memory region a command stream uses."""

from collections.abc import Iterator

from npu_core.hardware.operations import BRICK_DEPTH, Compute, Dma, FeatureMap, Program, Storage


def region_bytes(program: Program, region: int) -> int:
    """One past the highest address in `region` that any operation reads or writes."""
    ends = (end for op in program.operations if isinstance(op, Compute | Dma) for at, end in _ends(op) if at == region)
    return max(ends, default=0)


def _ends(operation: Compute | Dma) -> Iterator[tuple[int, int]]:
    """The region and end address of each thing that the operation touches."""
    if isinstance(operation, Dma):
        for side in (operation.source, operation.target):
            last_row = operation.index.maximum if side.indexed and operation.index else operation.rows - 1
            steps = (operation.planes - 1) * side.strides[0], last_row * side.strides[1]
            yield side.region, side.address + sum(max(step, 0) for step in steps) + operation.row_bytes
        return
    for span in (*(operation.weights.streams if operation.weights else ()), *operation.scales):
        if span.length:
            yield span.region, span.address + span.length
    for feature_map in (operation.ifm, operation.ifm2, operation.ofm):
        if feature_map is not None and feature_map.storage is Storage.MEMORY:
            yield feature_map.region, _feature_map_end(feature_map)


def _feature_map_end(feature_map: FeatureMap) -> int:
    height, width, depth = feature_map.shape
    bricks, channel = divmod(depth - 1, BRICK_DEPTH) if feature_map.bricked else (0, depth - 1)
    pixel_bytes = bricks * feature_map.stride_c + (channel + 1) * feature_map.element_bytes
    left, tops = (
        min(feature_map.width0, width),
        [min(rows, height) for rows in (feature_map.height0, feature_map.height1)],
    )
    tiles = zip(feature_map.bases, (*tops, height - tops[0], height - tops[1]), (left, width - left) * 2, strict=True)
    return pixel_bytes + max(
        (
            base + (rows - 1) * feature_map.stride_y + (columns - 1) * feature_map.stride_x
            for base, rows, columns in tiles
            if rows > 0 and columns > 0
        ),
        default=0,
    )
