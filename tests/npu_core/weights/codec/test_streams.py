"""Single streams, against Arm's codec."""

import numpy as np
import pytest
from ethosu import mlw_codec
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_core.support.errors import InputError
from npu_core.weights.codec import StreamError, decode_fast_stream, decode_stream, encode_fast_stream, encode_stream


def varied_weights(seed):
    """Stretches that call for different palettes, divisors and zero runs."""
    random = np.random.default_rng(seed)
    zeros = random.choice([0, 0, 0.5, 0.9, 0.995])
    stretches = []
    for length in random.integers(1, 900, random.integers(1, 5)):
        spread = random.laplace(0, random.choice([0.1, 0.5, 2, 10, 60]), length).round().clip(-255, 255)
        clustered = random.choice(random.integers(-255, 256, random.integers(1, 40)), length)
        stretches.append((clustered if seed % 3 == 0 else spread) * (random.random(length) >= zeros))
    return np.concatenate(stretches).astype(np.int16)


def assert_both_decoders_read(weights):
    stream = encode_stream(weights)
    assert len(stream) % 16 == 0
    assert decode_stream(stream).tolist() == mlw_codec.decode(bytearray(stream)) == weights.tolist()


@pytest.mark.parametrize("seed", range(60))
def test_each_codec_reads_the_streams_of_the_other(seed):
    weights = varied_weights(seed)
    assert_both_decoders_read(weights)
    assert decode_stream(bytes(mlw_codec.encode(weights.tolist()))).tolist() == weights.tolist()


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([0, 0, 1, -1, 255, -255]) | st.integers(-255, 255), st.integers(1, 60))))
def test_any_weights_survive(stretches):
    assert_both_decoders_read(np.array([value for value, length in stretches for _ in range(length)], np.int16))


@pytest.mark.parametrize(
    "weights",
    [
        np.zeros(140_000),
        np.full(70_000, -7),
        np.r_[np.zeros(50_000), 255, np.zeros(50_000)],
        np.tile([0, 0, 0, 0, 0, 0, 3], 40_000),
        np.tile(np.arange(-255, 256), 300),
    ],
    ids=["zeros", "constant", "one weight", "long sparse", "every value"],
)
def test_streams_longer_than_a_slice_or_a_section(weights):
    assert_both_decoders_read(weights.astype(np.int16))


@pytest.mark.parametrize("weights", [np.array([256]), np.array([-256]), np.array([65536]), np.array([0.5])])
def test_weights_that_the_npu_cannot_hold_are_refused(weights):
    with pytest.raises(InputError, match="Weights"):
        encode_stream(weights)


def test_a_stream_that_is_cut_short_is_refused():
    stream = encode_stream(np.arange(-100, 100))
    for length in range(1, len(stream) - 16):
        with pytest.raises(StreamError):
            decode_stream(stream[:length])


def test_damage_gives_an_error_or_other_weights_but_never_a_crash():
    random, unnoticed = np.random.default_rng(0), 0
    for seed in range(300):
        weights = varied_weights(seed % 20)
        stream = bytearray(encode_stream(weights))
        stream[random.integers(max(len(stream) - 20, 1))] ^= 1 << random.integers(8)
        try:
            unnoticed += np.array_equal(decode_stream(stream), weights)
        except StreamError:
            continue
    assert unnoticed < 20  # Filler slots, and fields that a slice does not use, mean nothing.


@pytest.mark.parametrize(
    ("values", "bits"),
    [([-255, 0, 9, 255], 2), (range(-8, 8), 4), (range(-8, 9), 8), (range(-255, 1), 8), (range(-20, 236), 8)],
)
def test_fast_streams_take_as_few_bits_as_their_values_allow(values, bits):
    weights = np.resize(np.array(values), 1024)
    stream = encode_fast_stream(weights)
    assert len(stream) == 32 + 1024 * bits // 8
    assert decode_fast_stream(stream).tolist() == weights.tolist()


def test_fast_streams_refuse_what_they_cannot_be():
    with pytest.raises(InputError, match="standard format"):
        encode_fast_stream(np.arange(-200, 200))
    for stream in (b"", bytes(33), b"\x03" + bytes(63)):
        with pytest.raises(StreamError):
            decode_fast_stream(stream)
