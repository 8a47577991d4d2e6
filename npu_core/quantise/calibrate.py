"""Post-training quantisation of a float .tflite model, with LiteRT's quantiser, which needs no TensorFlow."""

import copy
from collections.abc import Iterable, Sequence

import numpy as np

from npu_core.data import Dataset
from npu_core.evaluate import Evaluator
from npu_core.graph import Array, Graph, Model, read_model, schema, write_model
from npu_core.graph.edges import drop_float_edges
from npu_core.quantise.bias import correct_biases
from npu_core.quantise.clusters import restore_clusters
from npu_core.quantise.observe import Observations, calibration_subset, observe, one_by_one, thinned
from npu_core.quantise.prepare import name_edges_like
from npu_core.quantise.request import Precision
from npu_core.support.errors import InputError

#: The types of activations and biases.
_TYPES = {"int8": ("int8", "int32"), "int16x8": ("int16", "int64")}
#: Narrow ranges hold all of this share of the samples; the few that reach further are clipped at their peaks.
_NARROW_SHARE = 0.98
#: In a smaller tensor, such as logits, the peak is the signal.
_LEAST_CLIPPED_VALUES = 500
_FEW_SAMPLES = 100


def missing_calibration(name: object) -> InputError:
    return InputError(
        f"{name} is a float model, and an Ethos-U runs only quantised ones. Supply a few hundred real input samples "
        "with --calibration (.npz, .npy, TFRecord or a folder of images), or give a fully quantised .tflite model."
    )


def calibrate_and_quantise(
    float_model: bytes, calibration: Dataset, precision: Precision, clustered_kernels: Sequence[Array]
) -> tuple[bytes, list[str]]:
    """The quantised model and notes. Operators that have no integer kernel stay in float, for the gate to count."""
    original = read_model(float_model)
    samples = calibration_subset(calibration, original.graph.inputs)
    seen = observe(float_model, original.graph, samples)
    if len(original.subgraphs) > 1 or any(tensor.is_variable for tensor in original.graph.tensors()):
        # Only LiteRT's own calibrator sees inside loops and an LSTM's gates.
        candidates = [_quantise(float_model, precision, one_by_one(samples, original.graph.inputs))]
    else:
        shares = (1.0, _NARROW_SHARE) if precision == "int8" and len(samples) >= _FEW_SAMPLES else (1.0,)
        candidates = [_quantise(_with_ranges(original, seen, share), precision) for share in shares]
    for candidate in candidates:
        name_edges_like(candidate.graph, original.graph)
        cluster_notes = restore_clusters(candidate.graph, clustered_kernels)
        correct_biases(candidate.graph, original.graph, seen.means)
    best = candidates[0] if len(candidates) == 1 else _closest(candidates, original.graph, samples, seen)
    notes = [f"Quantised to {precision}, with ranges from {len(samples)} calibration samples."]
    if len(samples) < _FEW_SAMPLES:
        notes.append(f"Fewer than {_FEW_SAMPLES} calibration samples may miss part of each range. Supply more.")
    return write_model(best), notes + cluster_notes


def _with_ranges(model: Model, seen: Observations, share: float) -> bytes:
    edges = {*model.graph.inputs, *model.graph.outputs}
    for tensor in seen.lows:
        kept = 1.0 if tensor in edges or tensor.size < _LEAST_CLIPPED_VALUES else share
        tensor.stored = copy.copy(tensor.stored)
        tensor.stored.quantization = ranges = schema.QuantizationParametersT()
        ranges.min = np.quantile(seen.lows[tensor], [1 - kept]).astype(np.float32)
        ranges.max = np.quantile(seen.highs[tensor], [kept]).astype(np.float32)
    return write_model(model)


def _quantise(model: bytes, precision: Precision, samples: Iterable[list[Array]] = ()) -> Model:
    """Ranges come from `samples`, or without them from the model's own tensors."""
    from ai_edge_litert import _pywrap_tensorflow_lite_calibration_wrapper as litert

    activations, biases = (np.dtype(name).num for name in _TYPES[precision])
    # Asked for integer edges, LiteRT refuses a model that ends in a float operator.
    edges, allow_float, per_tensor = np.dtype(np.float32).num, True, False
    try:
        model = litert.AddIntermediateTensors(model)  # the calibrator borrows these bytes, so they need a name
        calibrator = litert.CalibrationWrapper(model, [], [])
        calibrator.Prepare()
        for sample in samples:
            calibrator.FeedTensor(sample)
        result = calibrator.QuantizeModel(edges, edges, allow_float, activations, biases, per_tensor, per_tensor)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"LiteRT cannot quantise the model to {precision}: {str(error).strip()}") from error
    quantised = read_model(bytes(result))
    drop_float_edges(quantised.graph)
    return quantised


def _closest(candidates: Sequence[Model], original: Graph, samples: Dataset, seen: Observations) -> Model:
    """The one whose outputs differ least from the float model's, each output counted against its own variance."""
    evaluators, errors, done = [Evaluator(model) for model in candidates], np.zeros(len(candidates)), 0
    variances = [max(float(output.var()), 1e-20) for output in seen.outputs]
    for batch in samples.batches(original.inputs, 32):
        for index, evaluator in enumerate(evaluators):
            graph = evaluator.model.graph
            inputs = [t.quantise(x) if t.dtype != x.dtype else x for t, x in zip(graph.inputs, batch, strict=True)]
            outputs = zip(graph.outputs, evaluator.run(inputs), seen.outputs, variances, strict=True)
            for tensor, stored, expected, variance in outputs:
                error = thinned(tensor.dequantise(stored)) - expected[done : done + len(stored)]
                errors[index] += (error**2).mean(axis=1).sum() / variance
        done += len(batch[0])
    return candidates[int(errors.argmin())]
