"""Our plain quantising beside TensorFlow's converter, on generated graphs and samples that neither has seen."""

from importlib.util import find_spec

import numpy as np
import pytest

from npu_core.graph.options import make_options
from npu_core.quantise import QuantiserOptions
from npu_core.quantise.calibrate import calibrate_and_quantise
from tests.support.corpus import require
from tests.support.float_models import FloatBuilder, noise_ratio, real_outputs, samples_for
from tests.support.tensorflow_quantiser import quantised_by_tensorflow

pytestmark = pytest.mark.integration

PLAIN = QuantiserOptions(skipped=frozenset({"equalise", "fine-tune", "gates", "16-bit"}))


def random_network(seed):
    b = FloatBuilder((1, 8, 8, 8), seed)
    shared = b.normal(8, 3, 3, 8, scale=0.12), b.normal(8)
    blocks = [
        lambda x, y: b.convolution(x, 8, activation="RELU"),
        lambda x, y: b.depthwise(x, activation="RELU6"),
        lambda x, y: b.conv(b.conv(x, *shared, activation="RELU"), *shared),
        lambda x, y: b.unary("HARD_SWISH", b.convolution(x, 8, 1)),
        lambda x, y: b.binary("MUL", x, b.unary("LOGISTIC", x)),
        lambda x, y: b.unary("LEAKY_RELU", x, make_options("LeakyRelu", alpha=0.2)),
        lambda x, y: b.binary("ADD", x, y),
        lambda x, y: b.binary("MUL", x, b.unary("TANH", y)),
        lambda x, y: b.binary("SUB", x, b.normal(8)),
        lambda x, y: b.convolution(b.concatenate([x, y], 3), 8, 1),
        lambda x, y: b.pool("MAX_POOL_2D", x, 2, 1, "SAME"),
        lambda x, y: b.binary("MUL", x, b.unary("LOGISTIC", b.convolution(b.reduce("MEAN", x, [1, 2]), 8, 1))),
    ]
    made = [b.x]
    for index in b.random.integers(len(blocks), size=6):
        made.append(blocks[index](made[-1], made[b.random.integers(len(made))]))
    return b.build(b.linear(b.reshape(made[-1], (1, 512)), 16))


def unrolled_gru(seed, steps=8, units=12):
    b = FloatBuilder((1, steps, 8), seed)
    from_input, from_state = ([(b.normal(units, n, scale=n**-0.5), b.normal(units)) for _ in "zrh"] for n in (8, units))
    state = None
    for step in range(steps):
        x = b.reshape(b.slice(b.x, 1, step, step + 1), (1, 8))
        update, reset, new = (b.dense(x, *layer) for layer in from_input)
        if state is not None:
            old = [b.dense(state, *layer) for layer in from_state]
            update, reset = b.binary("ADD", update, old[0]), b.binary("ADD", reset, old[1])
            new = b.binary("ADD", new, b.binary("MUL", b.unary("LOGISTIC", reset), old[2]))
        update = b.unary("LOGISTIC", update)
        fresh = b.binary("MUL", b.binary("SUB", b.real([1]), update), b.unary("TANH", new))
        state = fresh if state is None else b.binary("ADD", b.binary("MUL", update, state), fresh)
    return b.build(state)


@pytest.mark.parametrize(("network", "count"), [(random_network, 24), (unrolled_gru, 4)])
def test_we_err_no_more_than_tensorflow(tmp_path, network, count):
    require(find_spec("tensorflow"), "the tensorflow extra")
    ratios = []
    for seed in range(count):
        data = network(seed)
        calibration, unseen = samples_for(data, tmp_path, 200), samples_for(data, tmp_path, 100, seed=1)
        ours, theirs = (
            calibrate_and_quantise(data, calibration, PLAIN).model,
            quantised_by_tensorflow(data, calibration),
        )
        (wanted,) = real_outputs(data, unseen)
        ratios.append(np.divide(*(noise_ratio(real_outputs(model, unseen)[0], wanted) for model in (ours, theirs))))
    print(np.round(ratios, 2))
    assert max(ratios) < 1.5
    assert np.exp(np.log(ratios).mean()) < 1
