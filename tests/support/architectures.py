"""Small networks of the families that the scheduler must handle, with seeded weights."""

import numpy as np

from npu_core.graph import Quantisation, Tensor
from npu_core.graph.options import make_options
from tests.support.builder import GraphBuilder


def silu(builder, x):
    return builder.binary("MUL", x, builder.unary("LOGISTIC", x))


def prelu(builder, x, low=-0.3, high=0.6, symmetric=False):
    """The converter quantises slopes over their own range, with a zero point; some other tools centre them."""
    slopes = builder.random.uniform(low, high, (1, 1, x.shape[-1]))
    least, most = min(slopes.min(), 0), max(slopes.max(), 0)
    scale = max(most, -least) / 127 if symmetric else (most - least) / 255
    quantisation = Quantisation.of(scale, 0 if symmetric else round(-128 - least / scale))
    constant = Tensor(f"slopes_{len(builder.graph.operators)}", slopes.shape, np.dtype(np.int8), quantisation)
    constant.data = constant.quantise(slopes)
    result = Quantisation.of(x.q.scale * builder.random.uniform(0.6, 0.9), builder.random.integers(-90, -30))
    return builder.operator("PRELU", [x, constant], x.shape, quantisation=result)


def widening_block(builder, x, extra):
    """BlazeFace's residual block, whose shortcut is padded with `extra` channels."""
    shortcut = builder.pad(x, [(0, 0), (0, 0), (0, 0), (0, extra)])
    return builder.binary("ADD", shortcut, builder.conv(builder.depthwise(x), shortcut.shape[3], 1), "RELU")


def _conv_silu(builder, x, channels, kernel=1, stride=1):
    if stride > 1:  # as exported from PyTorch, whose padding is symmetric
        x = builder.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    return silu(builder, builder.conv(x, channels, kernel, stride, padding="VALID" if stride > 1 else "SAME"))


def _channels(builder, x, start, count):
    return builder.slice(x, (0,) * (len(x.shape) - 1) + (start,), (*x.shape[:-1], count))


def _c2f(builder, x, channels, shortcut=True):
    half, both = channels // 2, _conv_silu(builder, x, channels)
    parts = [_channels(builder, both, 0, half), _channels(builder, both, half, half)]
    inner = _conv_silu(builder, _conv_silu(builder, parts[1], half, 3), half, 3)
    parts.append(builder.binary("ADD", parts[1], inner) if shortcut else inner)
    return _conv_silu(builder, builder.concatenate(parts), channels)


def attention(builder, x, heads=2):
    """YOLO11's self-attention over the pixels, with its residual sum."""
    _, height, width, channels = x.shape
    pixels, depth = height * width, channels // heads
    mixed = builder.reshape(builder.conv(x, 3 * channels, 1), (1, pixels, heads, 3 * depth))
    mixed = builder.transpose(mixed, (0, 2, 1, 3))
    queries, keys, values = (_channels(builder, mixed, part * depth, depth) for part in range(3))
    scale = Quantisation.of(4 * mixed.q.scale)
    scores = builder.operator(
        "BATCH_MATMUL", [queries, keys], (1, heads, pixels, pixels), make_options("BatchMatMul", adjY=True), scale
    )
    operands = [builder.unary("SOFTMAX", scores), values]
    found = builder.operator("BATCH_MATMUL", operands, values.shape, make_options("BatchMatMul"), values.q)
    found = builder.reshape(builder.transpose(found, (0, 2, 1, 3)), x.shape)
    return builder.binary("ADD", x, builder.conv(found, channels, 1))


def _sppf(builder, x):
    parts = [_conv_silu(builder, x, x.shape[3] // 2)]
    for _ in range(3):
        parts.append(builder.pool("MAX_POOL_2D", parts[-1], 5, 1, "SAME"))
    return _conv_silu(builder, builder.concatenate(parts), x.shape[3])


def yolo(size=96, width=8, classes=4, seed=0, attends=False):
    """A detector in the manner of YOLOv8: SiLU, C2f blocks, a feature pyramid, and a softmax over 16 box distances."""
    builder, bins = GraphBuilder(seed=seed), 16
    x = _conv_silu(builder, builder.input((1, size, size, 3)), width, 3, 2)
    levels = []
    for channels in (2 * width, 4 * width, 8 * width):
        x = _c2f(builder, _conv_silu(builder, x, channels, 3, 2), channels)
        levels.append(x)
    coarse = _sppf(builder, levels[2])
    coarse = attention(builder, coarse) if attends else coarse
    fine = _c2f(builder, builder.concatenate([builder.resize(coarse), levels[1]]), 4 * width, shortcut=False)
    heads = []
    for level in (fine, coarse):
        branches = [builder.conv(_conv_silu(builder, level, 4 * width, 3), n, 1) for n in (4 * bins, classes)]
        head = builder.concatenate(branches)
        heads.append(builder.reshape(head, (1, head.shape[1] * head.shape[2], head.shape[3])))
    cells = builder.concatenate(heads, axis=1)
    count = cells.shape[1]
    odds = builder.unary("SOFTMAX", builder.reshape(_channels(builder, cells, 0, 4 * bins), (1, count, 4, bins)))
    distances = builder.reshape(builder.conv(odds, 1, 1), (1, count, 4))
    boxes = builder.binary("ADD", distances, builder.constant((1, count, 4)))
    boxes = builder.binary("MUL", boxes, builder.constant((1, count, 1)))
    return builder.build(boxes, builder.unary("LOGISTIC", _channels(builder, cells, 4 * bins, classes)))


def encoder_decoder(size=64, width=8, upsampling="NEAREST_NEIGHBOR", seed=0):
    """A U-Net. `upsampling` is "NEAREST_NEIGHBOR", "BILINEAR" or "TRANSPOSE_CONV"."""
    builder = GraphBuilder(seed=seed)

    def block(x, channels):
        return builder.conv(builder.conv(x, channels, activation="RELU"), channels, activation="RELU")

    x, skips = builder.input((1, size, size, 3)), []
    for channels in (width, 2 * width):
        skips.append(block(x, channels))
        x = builder.pool("MAX_POOL_2D", skips[-1])
    x = block(x, 4 * width)
    for skip in reversed(skips):
        channels = skip.shape[3]
        if upsampling == "TRANSPOSE_CONV":
            x = builder.transpose_conv(x, channels)
        else:
            x = builder.conv(builder.resize(x, 2, upsampling, half_pixel=True), channels, 1, activation="RELU")
        x = block(builder.concatenate([x, skip]), channels)
    return builder.build(builder.unary("SOFTMAX", builder.conv(x, 2, 1)))


def prelu_network(size=64, width=16, seed=0):
    """A landmark regressor in the manner of MediaPipe's: residual blocks, PRELU, and shortcuts padded with channels."""
    builder = GraphBuilder(seed=seed)
    x = prelu(builder, builder.conv(builder.input((1, size, size, 3)), width, 3, 2))
    for stride in (1, 1, 2, 1, 2, 1):
        channels, shortcut = x.shape[3] * stride, x
        if stride > 1:
            shortcut = builder.pad(builder.pool("MAX_POOL_2D", x), [(0, 0), (0, 0), (0, 0), (0, x.shape[3])])
        branch = builder.conv(builder.depthwise(x, 3, stride), channels, 1)
        x = prelu(builder, builder.binary("ADD", shortcut, branch))
    return builder.build(builder.dense(builder.mean(x), 30))


def squeezenet(size=99, width=16, classes=20, seed=0):
    """A classifier in the manner of SqueezeNet 1.1: unpadded overlapping pools, and fire modules that concatenate."""
    builder = GraphBuilder(seed=seed)
    x = builder.conv(builder.input((1, size, size, 3)), width, 3, 2, padding="VALID", activation="RELU")
    for stage in ((1, 1), (2, 2), (3, 3, 4, 4)):
        x = builder.pool("MAX_POOL_2D", x, 3, 2)
        for multiple in stage:
            squeezed = builder.conv(x, multiple * width // 4, 1, activation="RELU")
            x = builder.concatenate([builder.conv(squeezed, multiple * width, k, activation="RELU") for k in (1, 3)])
    return builder.build(builder.mean(builder.conv(x, classes, 1, activation="RELU")))


def depth_network(size=64, width=8, seed=0):
    """A dense regressor in the manner of FastDepth: a MobileNet, then 5×5 layers that double it back and add skips."""
    builder = GraphBuilder(seed=seed)

    def separable(x, channels, kernel=3, stride=1):
        return builder.conv(builder.depthwise(x, kernel, stride, activation="RELU"), channels, 1, activation="RELU")

    x = builder.conv(builder.input((1, size, size, 3)), width, 3, 2, activation="RELU")
    skips = [x := separable(x, 2 * width)]
    for multiple in (4, 8, 16):
        skips.append(x := separable(separable(x, multiple * width, stride=2), multiple * width))
    for skip in reversed(skips[:-1]):
        x = builder.binary("ADD", builder.resize(separable(x, skip.shape[3], 5)), skip)
    return builder.build(builder.conv(builder.resize(separable(x, width, 5)), 1, 1, activation="RELU"))


ARCHITECTURES = {"yolo": yolo, "encoder_decoder": encoder_decoder, "prelu_network": prelu_network}
