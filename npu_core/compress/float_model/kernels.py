"""Float kernels that convolve without copying patches.

Every convolution and both of its gradients are one product, `out[r, :] += sum_k a[rows[r] + taps[k]] * b[k, :]`,
with different offset tables. Each sum runs in the order of `taps`, whatever the vector width or the thread count.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from npu_core.arithmetic.jit import compiled

Floats = NDArray[np.float32]
Offsets = NDArray[np.int64]

LANES = 16
# A tile's sums must stay in registers: LLVM finds room for 18 vectors of 16 floats in AVX-512, and 6 in AVX2 or NEON.
_WIDE = bool(binding.get_host_cpu_features().get("avx512f"))
_TILE_ROWS, _TILE_VECTORS = (6, 3) if _WIDE else (6, 1)
_TILE_STRIDE = LANES * _TILE_VECTORS
_TAPS_PER_PASS = 384  # keeps the slice of `b` in the cache


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _tile(_: Any, vectors: Any, tile: Any, a: Any, rows: Any, taps: Any, b: Any, stride: Any) -> Any:
    """Fill `tile` with the sums for a few rows and `vectors` × 16 columns. LLVM does not find this form by itself."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, source, starts, steps, matrix = (
            context.make_array(signature.args[i])(context, builder, values[i]) for i in range(1, 6)
        )
        vector, index = ir.VectorType(ir.FloatType(), LANES), ir.IntType(64)
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{LANES}f32"
        )
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

        def vector_at(base: Any, offset: int) -> Any:
            return builder.bitcast(builder.gep(base, [index(offset)]), vector.as_pointer())

        width = range(vectors.literal_value)
        bases = [
            builder.gep(source.data, [builder.load(builder.gep(starts.data, [index(r)]))]) for r in range(_TILE_ROWS)
        ]
        sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in width] for _ in bases]
        with cgutils.for_range(builder, steps.nitems) as loop:
            tap = builder.load(builder.gep(steps.data, [loop.index]))
            line = builder.gep(matrix.data, [builder.mul(loop.index, values[6])])
            columns = [builder.load(vector_at(line, v * LANES), align=4) for v in width]
            for base, row in zip(bases, sums, strict=True):
                value = builder.insert_element(vector(None), builder.load(builder.gep(base, [tap])), index(0))
                spread = builder.shuffle_vector(value, value, first_lane)
                for column, total in zip(columns, row, strict=True):
                    builder.store(builder.call(fused, [spread, column, builder.load(total)]), total)
        for r, row in enumerate(sums):
            for v, total in enumerate(row):
                builder.store(builder.load(total), vector_at(out.data, r * _TILE_STRIDE + v * LANES), align=4)

    return types.void(vectors, tile, a, rows, taps, b, stride), emit


@compiled
def _product(out: Floats, places: Offsets, a: Floats, rows: Offsets, taps: Offsets, b: Floats, columns: int) -> None:
    stride, flat = b.shape[1], b.reshape(-1)
    tile, starts = np.empty(_TILE_ROWS * _TILE_STRIDE, np.float32), np.empty(_TILE_ROWS, np.int64)
    for first_tap in range(0, len(taps), _TAPS_PER_PASS):
        steps = taps[first_tap : first_tap + _TAPS_PER_PASS]
        column = 0
        while column < columns:
            left = (stride - column) // LANES
            vectors = min(_TILE_VECTORS, 2 if left == 4 else left)
            panel, width = flat[first_tap * stride + column :], min(vectors * LANES, columns - column)
            for first in range(0, len(rows), _TILE_ROWS):
                height = min(_TILE_ROWS, len(rows) - first)
                for r in range(_TILE_ROWS):
                    starts[r] = rows[first + min(r, height - 1)]
                if vectors == 1:
                    _tile(1, tile, a, starts, steps, panel, stride)
                elif vectors == 2:
                    _tile(2, tile, a, starts, steps, panel, stride)
                else:
                    _tile(3, tile, a, starts, steps, panel, stride)
                for r in range(height):
                    # Unsigned indices spare the check for negative ones, which would stop vectorisation.
                    to, start = np.uint64(places[first + r] + column), np.uint64(r * _TILE_STRIDE)
                    for c in range(np.uint64(width)):
                        out[to + c] += tile[start + c]
            column += vectors * LANES


def add_product(out: Floats, places: Offsets, a: Floats, rows: Offsets, taps: Offsets, b: Floats) -> None:
    """Add `sum_k a[rows[r] + taps[k]] * b[k, :]` to `out` at `places[r]`. Offsets count elements."""
    columns = b.shape[1]
    if columns % LANES:
        wide = np.zeros((len(b), columns + -columns % LANES), np.float32)
        wide[:, :columns] = b
        b = wide
    _product(out.reshape(-1), places, a.reshape(-1), rows, taps, np.ascontiguousarray(b), columns)


@compiled
def add_channel_products(out: Floats, places: Offsets, a: Floats, rows: Offsets, taps: Offsets, b: Floats) -> None:
    """The depthwise form of `add_product`, on flat `out` and `a`: channel c of `a` meets only column c of `b`."""
    channels = np.uint64(b.shape[1])
    for r in range(len(rows)):
        to = np.uint64(places[r])
        for k in range(len(taps)):
            start = np.uint64(rows[r] + taps[k])
            for c in range(channels):
                out[to + c] += a[start + c] * b[k, c]


@compiled
def add_runs(out: Floats, to: Offsets, a: Floats, starts: Offsets, lengths: Offsets) -> None:
    """For each sample, add runs of neighbouring values of `a` to `out`. Both are [samples, values]."""
    for sample in range(len(out)):
        source, result = a[sample], out[sample]
        for run in range(len(lengths)):
            place, start = np.uint64(to[run]), np.uint64(starts[run])
            for i in range(np.uint64(lengths[run])):
                result[place + i] += source[start + i]


@compiled
def times_table(factor: Floats, x: Floats, table: Floats, reach: float) -> Floats:
    """`factor` × f(`x`), on flat arrays. The table samples f evenly within ±`reach`, and f is constant beyond."""
    out, last = np.empty_like(x), np.float32(len(table) - 1)
    density = last / np.float32(2 * reach)
    middle = last / np.float32(2) + np.float32(0.5)
    for i in range(len(out)):
        out[i] = factor[i] * table[np.uint32(min(max(x[i] * density + middle, np.float32(0)), last))]
    return out


@compiled
def pass_inside(gradient: Floats, value: Floats, low: float, high: float) -> Floats:
    """The gradient of a clamp, given its flat output."""
    out = np.empty_like(gradient)
    for i in range(len(out)):
        out[i] = gradient[i] * np.float32((value[i] > low) & (value[i] < high))
    return out
