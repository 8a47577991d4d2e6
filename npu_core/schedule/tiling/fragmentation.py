"""How hard a schedule's tensors are to place without gaps."""

from collections.abc import Sequence

import numpy as np

from npu_core.support.integers import round_up
from npu_core.vela.build import Allocation


def first_fit_bytes(allocations: Sequence[Allocation]) -> int:
    """The arena if each buffer takes the lowest free address, starting with those live at the fullest times.

    Vela's allocator starts from such a placement, and stops at once if it has no gaps. Otherwise it searches for
    seconds, and closes most of them. `allocations` come from its trivial allocator, so an address names a buffer.
    """
    buffers = {a.address: (a.first_time, a.last_time, round_up(a.size_bytes, 16)) for a in allocations}
    starts, stops, sizes = np.array([*buffers.values(), (0, 0, 0)]).T
    live = np.zeros(stops.max() + 1, int)
    for start, stop, size in buffers.values():
        live[start : stop + 1] += size
    pressure = np.array([live[start : stop + 1].max() for start, stop in zip(starts, stops, strict=True)])
    addresses = np.full(sizes.size, -1)
    for index in np.lexsort((-sizes, starts, starts - stops, -pressure)):
        neighbours = np.flatnonzero((addresses >= 0) & (starts <= stops[index]) & (stops >= starts[index]))
        address = 0
        for low, size in sorted(zip(addresses[neighbours].tolist(), sizes[neighbours].tolist(), strict=True)):
            if low >= address + sizes[index]:
                break
            address = max(address, low + size)
        addresses[index] = address
    return int((addresses + sizes).max())
