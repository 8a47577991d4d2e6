"""Float kernels that convolve without copying patches.

Every convolution and both of its gradients are one product, `out[r, :] = bias + sum_k a[rows[r] + taps[k]] * b[k, :]`,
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
Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-np.inf, np.inf)

# A tile's sums must stay in registers: LLVM finds room for 18 vectors of 16 floats in AVX-512, and 12 of 8 elsewhere.
_LANES, _TILE_VECTORS = (16, 3) if binding.get_host_cpu_features().get("avx512f") else (8, 2)
_TILE_ROWS = 6
_PANEL_COLUMNS = _LANES * _TILE_VECTORS
_TAPS_PER_PASS, _ROWS_PER_PASS = 256, 64 * _TILE_ROWS  # these keep a panel of `b`, and what it meets, in the caches


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _tile(_: Any, vectors: Any, depthwise: Any, arrays: Any, numbers: Any) -> Any:
    """Compute a few rows of `vectors` vectors, or with 0 the part of one. LLVM does not find this form by itself.

    The arguments are tuples, which `_product` names.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, places, a, rows, taps, panel, bias = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[2], cgutils.unpack_tuple(builder, values[2]), strict=True)
        )
        first, column, width, resumes, low, high = cgutils.unpack_tuple(builder, values[3])
        vector, index, small = ir.VectorType(ir.FloatType(), _LANES), ir.IntType(64), ir.IntType(32)
        lanes = ir.Constant(ir.VectorType(small, _LANES), list(range(_LANES)))

        def call(name: str, result: Any, *arguments: Any) -> Any:
            kind = ir.FunctionType(result, [argument.type for argument in arguments])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

        def spread(value: Any) -> Any:
            blank = ir.VectorType(value.type, _LANES)(None)
            return builder.shuffle_vector(builder.insert_element(blank, value, index(0)), blank, lanes.type(None))

        def vector_at(base: Any, number: int) -> Any:
            return builder.bitcast(builder.gep(base, [index(number * _LANES)]), vector.as_pointer())

        mask = builder.icmp_signed("<", lanes, spread(builder.trunc(width, small)))

        def load(base: Any, number: int) -> Any:
            if vectors.literal_value:
                return builder.load(vector_at(base, number), align=4)
            return call(f"llvm.masked.load.v{_LANES}f32.p0", vector, vector_at(base, 0), small(4), mask, vector(None))

        def row_start(array: Any, offsets: Any, row: int, shift: Any) -> Any:
            """Rows past the last repeat it."""
            wanted, last = builder.add(first, index(row)), builder.sub(offsets.nitems, index(1))
            at = builder.select(builder.icmp_signed("<", wanted, last), wanted, last)
            return builder.gep(array.data, [builder.add(builder.load(builder.gep(offsets.data, [at])), shift)])

        across, down = range(vectors.literal_value or 1), range(_TILE_ROWS)
        sources = [row_start(a, rows, r, column if depthwise.literal_value else index(0)) for r in down]
        starts = (
            builder.select(resumes, row_start(out, places, r, column), builder.gep(bias.data, [column])) for r in down
        )
        sums = [[cgutils.alloca_once_value(builder, load(start, v)) for v in across] for start in starts]
        with cgutils.for_range(builder, taps.nitems) as loop:
            tap = builder.load(builder.gep(taps.data, [loop.index]))
            line = builder.gep(panel.data, [builder.mul(loop.index, index(_PANEL_COLUMNS))])
            weights = [builder.load(vector_at(line, v), align=4) for v in across]
            for source, row in zip(sources, sums, strict=True):
                at = builder.gep(source, [tap])
                for v, total in enumerate(row):
                    value = load(at, v) if depthwise.literal_value else spread(builder.load(at))
                    builder.store(
                        call(f"llvm.fmuladd.v{_LANES}f32", vector, value, weights[v], builder.load(total)), total
                    )
        for r, row in enumerate(sums):
            result = row_start(out, places, r, column)
            for v, total in enumerate(row):
                value = builder.load(total)
                for order, bound in (("<", spread(low)), (">", spread(high))):
                    value = builder.select(builder.fcmp_ordered(order, value, bound), bound, value)
                if vectors.literal_value:
                    builder.store(value, vector_at(result, v), align=4)
                else:
                    call(
                        f"llvm.masked.store.v{_LANES}f32.p0", ir.VoidType(), value, vector_at(result, 0), small(4), mask
                    )

    return types.void(vectors, depthwise, arrays, numbers), emit


@compiled
def product(
    out: Floats,
    places: Offsets,
    a: Floats,
    rows: Offsets,
    taps: Offsets,
    b: Floats,
    bias: Floats,
    clamp: Bounds,
    depthwise: bool,
) -> None:
    """Write the clamped product to `out` at `places[r]`. `out` and `a` are flat, and offsets count elements.

    If `depthwise`, channel c of `a` meets only column c of `b`.
    """
    columns, panel = b.shape[1], np.zeros((_TAPS_PER_PASS, _PANEL_COLUMNS), np.float32)
    for first_row in range(0, len(rows), _ROWS_PER_PASS):
        for first_tap in range(0, len(taps), _TAPS_PER_PASS):
            steps = taps[first_tap : first_tap + _TAPS_PER_PASS]
            low, high = clamp if first_tap + len(steps) == len(taps) else UNBOUNDED
            arrays, column = (out, places, a, rows, steps, panel, bias), 0
            while column < columns:
                left = (columns - column) // _LANES
                vectors = min(_TILE_VECTORS, 2 if left == 4 else left)
                width = vectors * _LANES or columns - column
                for k in range(len(steps)):
                    # Unsigned indices spare the check for negative ones, which would stop vectorisation.
                    for c in range(np.uint64(width)):
                        panel[k, c] = b[first_tap + k, np.uint64(column) + c]
                for first in range(first_row, min(first_row + _ROWS_PER_PASS, len(rows)), _TILE_ROWS):
                    numbers = first, column, width, first_tap > 0, np.float32(low), np.float32(high)
                    if vectors == 0:
                        _tile(0, True, arrays, numbers) if depthwise else _tile(0, False, arrays, numbers)
                    elif vectors == 1:
                        _tile(1, True, arrays, numbers) if depthwise else _tile(1, False, arrays, numbers)
                    elif vectors == 2:
                        _tile(2, True, arrays, numbers) if depthwise else _tile(2, False, arrays, numbers)
                    else:
                        _tile(3, True, arrays, numbers) if depthwise else _tile(3, False, arrays, numbers)
                column += width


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
