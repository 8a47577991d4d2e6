"""Small graphs in the forms that TensorFlow's converter gives by default."""

import numpy as np
from flatbuffers import flexbuffers

from npu_core.graph import ABSENT, Graph, Model, Operator, Quantisation, Signature, Tensor, write_model
from npu_core.graph.builder import Emitter
from npu_core.graph.options import ACTIVATIONS, make_options
from tests.support.builder import GraphBuilder
from tests.support.models import computed_shape, dynamic_batch


def plain(name, shape=(), dtype=np.float32):
    return Tensor(name, tuple(shape), np.dtype(dtype))


def with_free_batch(model):
    """Stores 1 for the first size of every computed image, as the converter does when it cannot know it."""
    for tensor in model.graph.tensors():
        if tensor.quantisation and not tensor.is_constant:
            tensor.shape, tensor.shape_signature = (1, *tensor.shape[1:]), (-1, *tensor.shape[1:])
    return write_model(model)


def dilated(size, block, kernel, padding, layers=("conv",), dtype=np.int8, seed=0):
    """Convolutions between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND. Each argument has a value for each spatial axis."""
    b = GraphBuilder(dtype, seed)
    x, size, block, kernel = b.input((1, *size, 3)), np.array(size), np.array(block), np.array(kernel)
    total = (kernel - 1) * block
    widths = {"SAME": (total // 2, total - total // 2), "VALID": (0 * total,) * 2, "CAUSAL": (total, 0 * total)}[
        padding
    ]
    extra = -(size + sum(widths)) % block
    inputs = [x, b.integers(block), b.integers(np.transpose([widths[0], widths[1] + extra]))]
    y = b.operator("SPACE_TO_BATCH_ND", inputs, (block.prod(), *(size + sum(widths) + extra) // block, 3), None, x.q)
    if len(size) == 1:
        y = b.reshape(y, (y.shape[0], 1, *y.shape[1:]))
    for layer in layers:
        if layer == "bias":
            y = b.binary("ADD", y, b.constant(y.shape[-1:]), "RELU")
        elif layer == "depthwise":
            y = b.depthwise(y, (1, *kernel.tolist())[-2:], padding="VALID")
        else:
            y = b.conv(y, 5, 1 if layer == "pointwise" else (1, *kernel.tolist())[-2:], padding="VALID")
    if len(size) == 1:
        y = b.reshape(y, (y.shape[0], *y.shape[2:]))
    inputs = [y, b.integers(block), b.integers(np.transpose([0 * extra, extra]))]
    y = b.operator("BATCH_TO_SPACE_ND", inputs, (1, *(size + sum(widths) - total), y.shape[-1]), None, y.q)
    return with_free_batch(b.model(y))


def tiled_anchors():
    """A detector's head whose second output is a constant, tiled by the batch size."""
    b = GraphBuilder()
    x, anchors = dynamic_batch(b), b.constant((1, 128, 4))
    boxes = b.operator("RESHAPE", [x, computed_shape(b, x, (128, 4))], (1, 128, 4), None, x.q)
    tiled = b.operator("TILE", [anchors, computed_shape(b, x, (1, 1))], anchors.shape, None, anchors.q)
    return with_free_batch(b.model(boxes, tiled))


def recurrent_loop(steps=5, write="slices", length_is_an_input=False):
    """A float RNN that returns its sequence, as a WHILE loop with a tensor list."""
    random, out = np.random.default_rng(0), Emitter("step")

    def state():
        shapes = (steps, 1, 4), (1, 4), (steps, 1, 3)
        return [plain("count", (), np.int32), plain("end", (), np.int32), *(plain("state", each) for each in shapes)]

    def dense(x):
        return out.dense(x, out.constant(random.normal(size=(4, x.shape[1])), np.float32))

    def vector(first, *rest):
        return out.concatenate([out.reshape(first, (1,)), out.constant(rest)], 0)

    count, end, results, hidden, sequence = carried = state()
    following = out.binary("ADD", count, out.constant(1))
    row = out.add("GATHER", [sequence, count], out.tensor(sequence, (1, 3)), make_options("Gather"))
    hidden = out.unary("TANH", out.binary("ADD", dense(row), dense(hidden)))
    update, written = out.reshape(hidden, (1, 1, 4)), out.tensor(results)
    if write == "slices":
        before, after = (out.tensor(results, (1, 1, 1)) for _ in range(2))
        before.shape_signature = after.shape_signature = (-1, -1, -1)
        out.add("SLICE", [results, out.constant([0, 0, 0]), vector(count, -1, -1)], before)
        out.add("SLICE", [results, vector(following, 0, 0), out.constant([-1, -1, -1])], after)
        out.add("CONCATENATION", [before, update, after], written, make_options("Concatenation"))
    else:
        out.add("DYNAMIC_UPDATE_SLICE", [results, update, vector(count, 0, 0)], written)
    body = Graph(carried, [following, end, written, hidden, sequence], out.operators)
    tested, goes_on = state(), plain("goes_on", (), bool)
    condition = Graph(tested, [goes_on], [Operator("LESS", tested[:2], [goes_on])])
    x, final = plain("x", (steps, 1, 3)), state()
    length = plain("length", (), np.int32) if length_is_an_input else out.constant(steps)
    zeros = [out.constant(np.zeros(tensor.shape), np.float32) for tensor in final[2:4]]
    options = make_options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    loop = Operator("WHILE", [out.constant(0), length, *zeros, x], final, options)
    return write_model(Model([Graph([x, length] if length_is_an_input else [x], final[2:4], [loop]), condition, body]))


def signatures(*keys):
    """A convolution for each key, on images of 8, 16, 24 and so on."""
    graphs = []
    for index in range(len(keys)):
        b = GraphBuilder(seed=index)
        graphs.append(b.model(b.conv(b.input((1, 8 * (index + 1), 8, 4)), 8)).graph)
    named = [Signature(key, index, (("x", 0),), (("y", 0),)) for index, key in enumerate(keys)]
    return write_model(Model(graphs, named))


def detection_head(dtype=np.uint8, threshold=0.97):
    """TFLite_Detection_PostProcess on quantised inputs, with outputs that have no shapes."""
    b = GraphBuilder(dtype)
    boxes, scores = b.input((1, 24, 4)), b.unary("LOGISTIC", b.input((1, 24, 3)))
    anchors = b.constant((24, 4))
    anchors.data = anchors.quantise(b.random.uniform(0.1, 0.9, (24, 4)))
    options = {"max_detections": 12, "max_classes_per_detection": 1, "num_classes": 2, "nms_iou_threshold": 0.5}
    options |= {"nms_score_threshold": threshold, "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    outputs = [plain(name) for name in ("boxes", "classes", "scores", "count")]
    custom = {"custom_code": "TFLite_Detection_PostProcess", "custom_options": bytes(flexbuffers.Dumps(options))}
    b.graph.operators.append(Operator("CUSTOM", [boxes, scores, anchors], outputs, **custom))
    return b.build(*outputs)


def fused_lstm(seed=0, batch=1, time_major=False, cell_exponent=-11, clip=10.0, units=9):
    """The converter's integer UNIDIRECTIONAL_SEQUENCE_LSTM."""
    b = GraphBuilder(seed=seed)
    x = b.input((4, batch, 6) if time_major else (batch, 4, 6))
    hidden = Tensor("hidden", (batch, units), x.dtype, Quantisation.of(1 / 140, seed - 2), is_variable=True)
    cell = Tensor("cell", hidden.shape, np.dtype(np.int16), Quantisation.of(2.0**cell_exponent), is_variable=True)

    def layer(source):
        b.dense(source, units)
        return b.graph.operators.pop().inputs[1:]

    (weights, biases), (recurrent, _) = (zip(*(layer(each) for _ in range(4)), strict=True) for each in (x, hidden))
    inputs = [x, *weights, *recurrent, *[ABSENT] * 3, *biases, ABSENT, ABSENT, hidden, cell, *[ABSENT] * 4]
    fields = {"fusedActivationFunction": ACTIVATIONS["TANH"], "cellClip": clip, "timeMajor": time_major}
    options = make_options("UnidirectionalSequenceLSTM", **fields)
    y = b.operator("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, (*x.shape[:2], units), options, hidden.q)
    b.graph.operators[-1].intermediates = [plain(f"gate_{index}", (0,)) for index in range(4)]
    b.graph.operators[-1].intermediates.append(Tensor("effective_hidden", (0,), x.dtype, hidden.q))
    return b.build(y)
