"""The DMA controller."""

from __future__ import annotations

import numpy as np

from npu_core.hardware.operations import Dma, DmaIndex, DmaSide
from npu_core.simulate.addressing import AddressSpace
from npu_core.simulate.errors import Fault
from npu_core.simulate.hazards import Footprint
from npu_core.simulate.memory import Extent

_INDEX_BYTES = 4


def transfer(dma: Dma, space: AddressSpace) -> Footprint:
    """Carry out a DMA transfer.

    Transfers are rounded up and include padding, so an unwritten byte may be copied. The copy is unwritten too.
    """
    if not dma.total_bytes:
        raise Fault("it transfers no bytes")
    if dma.index is not None:
        return _gather_or_scatter(dma, dma.index, space)
    source, target = _extent(dma, dma.source, space, dma.rows), _extent(dma, dma.target, space, dma.rows)
    if source.overlaps(target) and source != target:
        raise Fault(f"its source, {source}, overlaps its target, {target}")
    target.values()[...] = source.values()
    target.flags()[...] = source.flags()
    return Footprint(dma.offset, [source], [target])


def _extent(dma: Dma, side: DmaSide, space: AddressSpace, rows: int) -> Extent:
    what = "target" if side is dma.target else "source"
    # Every plane of an indexed side may address the same table.
    planes = 1 if side.indexed and not side.strides[0] else dma.planes
    region = space.region(what, side.region)
    return region.extent(what, side.address, dma.row_bytes, (planes, rows), side.strides, writes=side is dma.target)


def _gather_or_scatter(dma: Dma, index: DmaIndex, space: AddressSpace) -> Footprint:
    if dma.source.indexed and dma.target.indexed:
        raise Fault("both its source and its target are indexed")
    run = dma.rows * _INDEX_BYTES
    table = space.region("index", index.region).extent(
        "index", index.address, run, (dma.planes,), (run + index.plane_skip,)
    )
    rows = np.frombuffer(table.read_shared("index"), "<u4").reshape(dma.planes, dma.rows)
    if rows.max() > index.maximum:
        raise Fault(f"it uses the index {rows.max()}, but the last row is {index.maximum}")
    source, target = (
        _extent(dma, side, space, index.maximum + 1 if side.indexed else dma.rows) for side in (dma.source, dma.target)
    )
    chosen = (np.arange(dma.planes)[:, None] % (source if dma.source.indexed else target).counts[0], rows)
    if dma.source.indexed:
        target.values()[...] = source.values()[:, *chosen]
        target.flags()[...] = source.flags()[chosen]
    else:
        target.values()[:, *chosen] = source.values()
        target.flags()[chosen] = source.flags()
    return Footprint(dma.offset, [source, table], [target])
