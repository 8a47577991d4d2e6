"""Builds small ONNX models, and runs imported ones on inputs in the file's own layout."""

from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

from npu_core.graph import write_model
from npu_core.graph.reference import ReferenceRunner


class OnnxBuilder:
    """`builder.Conv(x, weights, strides=[2, 2])` appends a node, and names its result. Arrays become constants."""

    def __init__(self, opset=17, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.inputs, self.nodes, self.constants = [], [], []

    def input(self, shape, name=None, dtype=np.float32):
        name = name or f"input_{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def weights(self, *shape):
        return (self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    def conv(self, x, inputs, outputs, kernel=3, stride=1, group=1, **attributes):
        window = {"pads": [kernel // 2] * 4, "strides": [stride] * 2, "group": group}
        weights = self.weights(outputs, inputs // group, kernel, kernel)
        return self.Conv(x, weights, self.weights(outputs) / 4, **window, **attributes)

    def __getattr__(self, kind):
        def append(*inputs, results=1, **attributes):
            outputs = [f"{kind.lower()}_{len(self.nodes)}_{place}" for place in range(results)]
            self.nodes.append(helper.make_node(kind, [self._name(each) for each in inputs], outputs, **attributes))
            return outputs[0] if results == 1 else outputs

        return append

    def _name(self, value):
        if isinstance(value, str):
            return value
        array = np.float32(value) if isinstance(value, float) else value
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.constants)
        domains = [helper.make_opsetid(domain, 1) for domain in {node.domain for node in self.nodes} - {""}]
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset), *domains], ir_version=9)

    def save(self, path, *outputs, **options):
        onnx.save(self.model(*outputs), path, format="protobuf", **options)
        return path


def small_classifier(path, size=8, **options):
    """Three classes, from a free batch of RGB images."""
    b = OnnxBuilder()
    x = b.Relu(b.conv(b.input(["batch", 3, size, size], "images"), 3, 8, stride=2, name="stem"))
    x = b.Flatten(b.Add(x, b.conv(x, 8, 8, name="body")))
    return b.save(path, b.Gemm(x, b.weights(3, 8 * (size // 2) ** 2), transB=1, name="head"), **options)


def run_imported(imported, *inputs, model=None):
    """Real outputs. An input that the import made NHWC is given as NCHW."""
    model, fed = model or imported.model, []
    for tensor, x in zip(model.graph.inputs, inputs, strict=True):
        is_nhwc = any(note.startswith(f"The input {tensor.name} is now NHWC") for note in imported.notes)
        x = x.transpose(0, 2, 3, 1) if is_nhwc else x
        fed.append((tensor.quantise(x) if tensor.quantisation else x.astype(tensor.dtype))[None])
    results = ReferenceRunner(write_model(model)).run(fed)
    return [tensor.dequantise(result[0]) for tensor, result in zip(model.graph.outputs, results, strict=True)]


def kinds(model):
    return Counter(operator.kind for operator in model.graph.operators)
