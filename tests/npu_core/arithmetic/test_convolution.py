"""Windows over images, against sums that are written out cell by cell."""

import itertools
import platform
from functools import cache

import numpy as np
import pytest

from npu_core.arithmetic import (
    Convolution,
    Requantiser,
    Rounding,
    Stencil,
    kernel,
    max_pool,
    quantise_multiplier,
    sum_pool,
)


def random_case(seed, dtypes=(np.int8, np.uint8, np.int16, np.int32)):
    random = np.random.default_rng(seed)
    window = Stencil(
        *(tuple(random.integers(low, high, 2).tolist()) for low, high in ((1, 5), (1, 4), (1, 3), (0, 3), (1, 6)))
    )
    dtype = dtypes[seed % len(dtypes)]
    limits = np.iinfo(dtype)
    x = random.integers(
        limits.min, limits.max, (random.integers(1, 4), *random.integers(1, 9, 2), random.integers(1, 40)), dtype, True
    )
    return random, window, x, int(random.integers(max(limits.min, -128), 128))


def cells(window, x):
    """(output position, kernel position, the pixel there) for all that is not padding."""
    for position, tap in itertools.product(np.ndindex(window.output), np.ndindex(window.kernel)):
        row, column = np.multiply(position, window.stride) + np.multiply(tap, window.dilation) - window.before
        if 0 <= row < x.shape[1] and 0 <= column < x.shape[2]:
            yield position, tap, x[:, row, column].astype(np.int64)


def check_convolution(seed, depthwise):
    random, window, x, zero_point = random_case(seed)
    multiple, depth = int(random.integers(1, 3)), x.shape[3]
    channels = depth * multiple if depthwise else int(random.integers(1, 40))
    weights = random.integers(-255, 256, (channels, *window.kernel, 1 if depthwise else depth))
    expected = np.zeros((len(x), *window.output, channels), np.int64)
    for (row, column), tap, pixel in cells(window, x):
        centred, factors = pixel - zero_point, weights[:, tap[0], tap[1]]
        expected[:, row, column] += centred.repeat(multiple, 1) * factors[:, 0] if depthwise else centred @ factors.T
    assert np.array_equal(Convolution(weights, window, zero_point, None, depthwise)(x), expected)
    if x.dtype != np.int32:
        scale = quantise_multiplier(random.uniform(50, 100, channels) / max(np.abs(expected).max(), 200))
        rounding, dtype, low = (
            list(Rounding)[seed % 6],
            *[(np.int8, -100), (np.uint8, 5), (np.int16, -300)][seed // 6 % 3],
        )
        scaler = Requantiser(random.integers(-999, 999, channels), *scale, rounding, low + 90, low, low + 150, dtype)
        found = Convolution(weights, window, zero_point, scaler, depthwise)(x)
        assert found.dtype == dtype
        assert np.array_equal(found, scaler(expected))


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize("seed", range(36))
def test_convolution_is_exact(seed, depthwise):
    check_convolution(seed, depthwise)


@pytest.mark.parametrize("cpu", ["generic", "x86-64-v2"] if platform.machine() == "x86_64" else ["generic"])
def test_plainer_processors_get_the_same_results(cpu, monkeypatch):
    monkeypatch.setattr(kernel, "host_kernel", cache(lambda *variant: kernel.compile_kernel(*variant, cpu, "")))
    for seed, depthwise in itertools.product(range(12), (False, True)):
        check_convolution(seed, depthwise)


@pytest.mark.parametrize("depth", [256, 257, 258, 1000])
def test_sums_at_the_edge_of_32_bits_do_not_wrap(depth):
    layer = Convolution(np.full((1, 1, 1, depth), -255), Stencil())
    assert layer(np.full((1, 1, 1, depth), -32768, np.int16)).item() == 255 * 32768 * depth


def test_a_bias_beyond_32_bits_does_not_wrap():
    scaler = Requantiser(2**36, 1, 30, Rounding.NATURAL, 0, -128, 127, np.int8)
    assert Convolution(np.ones((1, 1, 1, 1), int), Stencil(), 0, scaler)(np.ones((1, 1, 1, 1), np.int8)).item() == 64


def test_images_of_another_depth_are_refused():
    with pytest.raises(ValueError, match="do not suit"):
        Convolution(np.ones((4, 1, 1, 8), int), Stencil())(np.ones((1, 1, 1, 7), np.int8))


@pytest.mark.parametrize("seed", range(20))
def test_pooling_ignores_the_padding(seed):
    _, window, x, zero_point = random_case(seed)
    shape = (len(x), *window.output, x.shape[3])
    sums, largest, counts = np.zeros(shape, np.int64), np.full(shape, np.iinfo(x.dtype).min), np.zeros(window.output)
    for (row, column), _, pixel in cells(window, x):
        sums[:, row, column] += pixel - zero_point
        largest[:, row, column] = np.maximum(largest[:, row, column], pixel)
        counts[row, column] += 1
    assert np.array_equal(sum_pool(x, window, zero_point), sums)
    assert np.array_equal(max_pool(x, window), largest)
    assert np.array_equal(window.counts(x.shape[1:3])[..., 0], counts)
