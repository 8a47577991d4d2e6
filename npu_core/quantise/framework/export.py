"""From a TensorFlow function, traced with a batch of 1, to a .tflite file."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from npu_core.graph import read_model
from npu_core.quantise.clusters import clustered_kernels
from npu_core.quantise.framework import blaming_the_model
from npu_core.quantise.framework.keras_file import Description, refuse_code, touches_the_host
from npu_core.quantise.framework.load import load_keras
from npu_core.quantise.observe import calibration_subset, one_by_one
from npu_core.quantise.request import Conversion, Request, missing_calibration
from npu_core.support.errors import InputError


def convert_keras(request: Request, description: Description) -> Conversion:
    if request.training and description.is_keras_3:
        raise InputError(
            f"{request.path} is a Keras 3 model, and tensorflow-model-optimization trains only Keras 2 (tf_keras) "
            "models. Use --sparsity and --clusters, which need no training."
        )
    model = load_keras(request, description)
    with blaming_the_model(f"TensorFlow cannot convert {request.path}"):
        function = _trace_keras(model)
        if request.training is None or request.calibration is None:
            return _export(request, function)
        reference = _converter(function).convert()
    from npu_core.quantise.framework.training import retrain

    with blaming_the_model(f"tensorflow-model-optimization cannot train {request.path}"):
        model, notes = retrain(model, read_model(reference).graph, request.calibration.hold_back()[0], request.training)
        return _export(request, _trace_keras(model), reference, notes)


def convert_saved_model(request: Request) -> Conversion:
    with blaming_the_model(f"TensorFlow cannot load {request.path}"):
        saved = saved_model_pb2.SavedModel.FromString((request.path / "saved_model.pb").read_bytes())
        hazards = sorted(op for meta in saved.meta_graphs for op in _operations(meta.graph_def) if touches_the_host(op))
        if hazards and not request.allow_code:
            raise refuse_code(request, f"the operation {hazards[0]}")
        loaded = tf.saved_model.load(str(request.path))
    keys = ["serving_default"] if "serving_default" in loaded.signatures else list(loaded.signatures)
    if request.signature is not None:
        keys = [request.signature] if request.signature in loaded.signatures else []
    if len(keys) != 1:
        raise InputError(
            f"{request.path} has the signatures {list(loaded.signatures)}. Name the one to run with --signature."
        )
    signature = loaded.signatures[keys[0]]
    specs = [_single_sample(name, spec) for name, spec in sorted(signature.structured_input_signature[1].items())]

    def run(*inputs: Any) -> Any:
        return signature(**{spec.name: value for spec, value in zip(specs, inputs, strict=True)})

    with blaming_the_model(f"TensorFlow cannot convert {request.path}"):
        return _export(request, tf.function(run, autograph=False).get_concrete_function(*specs))


def _single_sample(name: str, tensor: Any, *, has_batch: bool = False) -> Any:
    """The input's spec with a batch of 1. A Keras input always has a batch axis; a signature's fixed sizes stay."""
    shape = tf.TensorShape(tensor.shape)
    if shape.rank is None or not shape[1:].is_fully_defined():
        raise InputError(
            f"The model's input {name} has the shape {shape}, but an Ethos-U needs every size but the batch to be "
            "fixed. Build the model again with a fixed input shape."
        )
    sizes = [1 if size is None or (axis == 0 and has_batch) else size for axis, size in enumerate(shape.as_list())]
    return tf.TensorSpec(sizes, tensor.dtype, name)


def _trace_keras(model: Any) -> Any:
    if not getattr(model, "inputs", None):
        raise InputError("The model does not record its input shape. Build it on keras.Input, or export a SavedModel.")
    specs = [_single_sample(tensor.name.partition(":")[0], tensor, has_batch=True) for tensor in model.inputs]
    for layer in model._flatten_layers():
        if hasattr(layer, "unroll"):  # as a loop, a recurrent layer would stay on the CPU
            layer.unroll = True
            layer._could_use_gpu_kernel = False
    structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", model.inputs[0]))

    def run(*inputs: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, list(inputs)), training=False)

    return tf.function(run).get_concrete_function(*specs)


def _operations(graph: Any) -> set[str]:
    return {node.op for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes}


def _converter(function: Any) -> Any:
    # Without an owner the converter freezes the function. With one it goes through a SavedModel, which takes seconds
    # and is needed only to keep variables that the model writes.
    owner = None
    if any(name.startswith("Assign") for name in _operations(function.graph.as_graph_def())):
        owner = tf.Module()
        owner.state = list(function.variables)
    return tf.lite.TFLiteConverter.from_concrete_functions([function], owner)


def _export(request: Request, function: Any, reference: bytes | None = None, notes: Sequence[str] = ()) -> Conversion:
    is_aware = any(name.startswith("FakeQuant") for name in _operations(function.graph.as_graph_def()))
    if not is_aware and request.calibration is None:
        raise missing_calibration(request.path)
    if is_aware and request.precision != "int8":
        raise InputError(f"{request.path} was trained for int8, and carries those ranges. Use --precision int8.")
    kernels = clustered_kernels(variable.numpy() for variable in function.variables if variable.shape.rank > 1)
    if not is_aware:
        model = _converter(function).convert()
        return Conversion(reference or model, model, False, kernels, tuple(notes))
    reference = reference or _converter(function).convert()
    converter = _converter(function)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if (calibration := request.calibration) is not None:  # for the layers that training left out
        inputs = read_model(reference).graph.inputs
        samples = calibration_subset(calibration.hold_back()[0], inputs)
        converter.representative_dataset = lambda: one_by_one(samples, inputs)
    note = "Quantised to int8, with the ranges from quantisation-aware training."
    return Conversion(reference, converter.convert(), True, kernels, (*notes, note))
