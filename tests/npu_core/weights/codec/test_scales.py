import numpy as np
import pytest
from ethosu.vela.api import npu_encode_bias

from npu_core.support.errors import InputError
from npu_core.weights.codec import ScaleFormat, StreamError, pack_scales, unpack_scales


@pytest.mark.parametrize("record", [(0, 0, 0), (-(2**39), 2**32 - 1, 63), (2**39 - 1, 1, 1), (-12345, 1518500250, 38)])
def test_records_are_arms(record):
    assert pack_scales(*record) == bytes(npu_encode_bias(np.int64(record[0]), *record[1:]))


def test_u85_records_place_their_fields_by_accumulator_width():
    assert pack_scales(-2, 0x01020304, 5, ScaleFormat.BIAS_32).hex() == "feffffff040302010500"
    assert pack_scales(-2, 0x0102, 5, ScaleFormat.BIAS_48).hex() == "feffffffffff02010500"


@pytest.mark.parametrize("scale_format", ScaleFormat)
def test_the_extremes_round_trip(scale_format):
    bias_bits, multiplier_bits = scale_format.value
    bias, multiplier = [-(2 ** (bias_bits - 1)), -1, 2 ** (bias_bits - 1) - 1], [0, 1, 2**multiplier_bits - 1]
    found = unpack_scales(pack_scales(bias, multiplier, 63, scale_format) + bytes(2), 3, scale_format)
    assert (found.bias.tolist(), found.multiplier.tolist(), found.shift.tolist()) == (bias, multiplier, [63] * 3)


@pytest.mark.parametrize("record", [(2**39, 0, 0), (0, -1, 0), (0, 2**32, 0), (0, 0, 64), (0.5, 0, 0)])
def test_fields_that_do_not_fit_are_refused(record):
    with pytest.raises(InputError, match="must be an integer"):
        pack_scales(*record)


def test_a_short_stream_is_refused():
    with pytest.raises(StreamError, match="too short"):
        unpack_scales(bytes(16), 2)
