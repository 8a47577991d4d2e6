"""Views give what numpy gives, and cost no transposes in the networks that people train."""

import math

import numpy as np
import pytest

from npu_core.graph import Tensor, write_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.importers import import_model
from npu_core.importers.fusion import fuse
from npu_core.importers.lowering import activations, elementwise, linear, movement, reduction
from npu_core.importers.lowering.realise import realise
from npu_core.importers.lowering.view import Lowering, View
from tests.support.onnx_models import OnnxBuilder, kinds, small_classifier


def random_shape(random, size):
    shape = []
    for _ in range(random.integers(0, 5)):
        shape.append(int(random.choice([each for each in range(1, size + 1) if size % each == 0])))
        size //= shape[-1]
    return [*shape, size]


def random_step(random, shape):
    """A function of the lowering, which on a constant is plain numpy."""
    axis = int(random.integers(len(shape)))
    size, order, new = shape[axis], random.permutation(len(shape)).tolist(), random_shape(random, math.prod(shape))
    start, step = int(random.integers(size)), int(random.choice([1, 1, 2, 3, -1]))
    picks, widths = random.integers(size, size=random.integers(1, 2 * size + 1)), [(0, 0)] * len(shape)
    widths[axis] = tuple(random.integers(0, min(size, 3), 2).tolist())
    numbers = random.normal(size=[each if random.random() < 0.4 else 1 for each in shape])
    weights, mode = random.normal(size=(3, size)) / size, random.choice(["constant", "reflect", "edge"])
    kind = random.choice(["mean", "sum", "max", "min"])
    axes = [each for each in range(len(shape)) if each == axis or random.random() < 0.3]
    steps = [
        *[lambda x: movement.transpose(x, order), lambda x: movement.reshape(x, new)] * 3,
        lambda x: movement.narrow(x, axis, start, None, step),
        lambda x: movement.take(x, picks, axis),
        lambda x: movement.pad(x, widths, mode),
        lambda x: movement.broadcast(movement.narrow(x, axis, start, start + 1), shape),
        lambda x: movement.concatenate([movement.narrow(x, axis, start, None), elementwise.activate("RELU", x)], axis),
        lambda x: elementwise.add(elementwise.multiply(x, numbers), numbers),
        lambda x: elementwise.subtract(x, reduction.reduce(kind, x, axes)),
        lambda x: elementwise.maximum(x, movement.narrow(x, axis, None, None, -1)),
        lambda x: linear.dense(x, axis, weights),
        lambda x: activations.softmax(x, axis),
    ]
    return steps[random.integers(len(steps))]


@pytest.mark.parametrize("seeds", [range(first, first + 100) for first in (0, 100, 200)])
def test_any_chain_of_views_gives_what_numpy_does(seeds):
    for seed in seeds:
        random, out = np.random.default_rng(seed), Lowering()
        given = random.normal(size=(1, *random.choice([1, 2, 3, 4, 6, 8, 12], 3))).astype(np.float32)
        source = Tensor("x", given.shape, given.dtype)
        view, expected = out.view(source), given
        for _ in range(6):
            step = random_step(random, expected.shape)
            view, expected = step(view), step(expected)
        assert isinstance(view, View) and view.shape == expected.shape, seed
        stored = realise(out, view.tensor, view.index)
        model = out.model([source], [out.add("RESHAPE", [stored, out.constant([-1])], out.tensor(stored, [view.size]))])
        fuse(model.graph, out)
        [result] = ReferenceRunner(write_model(model)).run([given[None]])
        np.testing.assert_allclose(result.ravel(), expected.ravel(), 1e-3, 1e-4, err_msg=f"seed {seed}")


def test_a_flattened_image_is_taken_into_the_dense_weights(tmp_path):
    model = import_model(small_classifier(tmp_path / "model")).model
    assert kinds(model) == {"PAD": 1, "CONV_2D": 2, "ADD": 1, "RESHAPE": 2, "FULLY_CONNECTED": 1}
    assert [(each.name, each.shape) for each in model.graph.inputs] == [("images", (1, 8, 8, 3))]
    assert {"stem", "body", "head"} <= {operator.layer for operator in model.graph.operators}


@pytest.mark.parametrize("block", [2, 3, 4])
@pytest.mark.parametrize("mode", ["CRD", "DCR"])
def test_a_pixel_shuffle_is_a_few_copies(tmp_path, block, mode):
    b = OnnxBuilder()
    x = b.DepthToSpace(b.conv(b.input([1, 3, 6, 6]), 3, 4 * block**2), blocksize=block, mode=mode)
    found = kinds(import_model(b.save(tmp_path / "model", b.conv(x, 4, 1))).model)
    assert (found["TRANSPOSE"], found["CONV_2D"], found["SLICE"]) == (0, 2, block)


@pytest.mark.parametrize("groups", [2, 3])
def test_a_channel_shuffle_costs_nothing(tmp_path, groups):
    b = OnnxBuilder()
    x = b.Reshape(b.conv(b.input([1, 3, 6, 6]), 3, 24), [1, groups, -1, 6, 6])
    x = b.Relu(b.conv(b.Reshape(b.Transpose(x, perm=[0, 2, 1, 3, 4]), [1, 24, 6, 6]), 24, 24, group=24))
    model = import_model(b.save(tmp_path / "model", b.conv(x, 24, 1, kernel=1))).model
    assert kinds(model) == {"CONV_2D": 2, "DEPTHWISE_CONV_2D": 1, "RESHAPE": 1}


@pytest.mark.parametrize("shape", [(1, 12, 10, 3), (1, 12, 10, 8), (1, 3, 10, 8)])
def test_an_input_that_is_nhwc_already_stays_so(tmp_path, shape):
    b = OnnxBuilder()
    x = b.conv(b.Transpose(b.Mul(b.input(shape), 0.5), perm=[0, 3, 1, 2]), shape[3], 4)
    model = import_model(b.save(tmp_path / "model", b.Transpose(x, perm=[0, 2, 3, 1]))).model
    assert model.graph.inputs[0].shape == shape and not kinds(model)["TRANSPOSE"]


def test_outputs_keep_their_order_names_and_shapes(tmp_path):
    b = OnnxBuilder()
    x = b.conv(b.input([1, 3, 6, 4]), 3, 5)
    outputs = [b.GlobalAveragePool(x), x, b.Identity(x), b.ArgMax(x, axis=1, keepdims=0)]
    graph = import_model(b.save(tmp_path / "model", *outputs)).model.graph
    assert [each.name for each in graph.outputs] == outputs
    assert [each.shape for each in graph.outputs] == [(1, 5, 1, 1), (1, 5, 6, 4), (1, 5, 6, 4), (1, 6, 4)]
