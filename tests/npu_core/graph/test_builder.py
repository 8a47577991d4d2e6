import numpy as np
import pytest

from npu_core.graph import Tensor, write_model
from npu_core.graph.builder import Emitter
from npu_core.graph.reference import ReferenceRunner


def test_a_float_graph_computes_what_numpy_does():
    random, out = np.random.default_rng(0), Emitter("block")
    image = Tensor("image", (1, 6, 8, 3), np.dtype(np.float32))
    pixels, mix, dense = (random.normal(size=shape).astype(np.float32) for shape in (image.shape, (4, 3), (5, 48)))
    weights, bias = out.constant(mix[:, None, None], np.float32), out.constant(np.zeros(4), np.float32)
    x = out.pool("MAX_POOL_2D", out.conv(image, weights, bias, activation="RELU"), 2, 2)
    x = out.transpose(out.binary("MUL", x, out.unary("LOGISTIC", x)), (0, 3, 1, 2))
    y = out.dense(out.reshape(x, (1, 48)), out.constant(dense, np.float32))
    (found,) = ReferenceRunner(write_model(out.model([image], [y]))).run([pixels[None]])
    pooled = np.maximum(pixels[0] @ mix.T, 0).reshape(3, 2, 4, 2, 4).max(axis=(1, 3))
    expected = dense @ (pooled / (1 + np.exp(-pooled))).transpose(2, 0, 1).ravel()
    np.testing.assert_allclose(found.ravel(), expected, rtol=1e-4, atol=1e-4)
    assert {operator.layer for operator in out.operators} == {"block"}


def test_an_activation_that_cannot_be_fused_is_refused():
    x = Tensor("x", (4,), np.dtype(np.float32))
    with pytest.raises(ValueError, match="MAXIMUM cannot fuse"):
        Emitter().binary("MAXIMUM", x, x, "RELU")
