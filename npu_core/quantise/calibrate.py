"""Post-training quantisation of a float .tflite model by LiteRT's calibrator, which needs no TensorFlow."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from npu_core.data import Dataset
from npu_core.errors import InputError
from npu_core.graph import Array, Tensor, read_model
from npu_core.quantise.request import Precision

logger = logging.getLogger(__name__)

#: Ranges are the extremes seen, which settle within a few hundred samples; large inputs get there with fewer.
_MOST_SAMPLES, _LEAST_SAMPLES, _ENOUGH_VALUES = 512, 128, 1 << 24
#: The types of activations and biases.
_TYPES = {"int8": ("int8", "int32"), "int16x8": ("int16", "int64")}


def missing_calibration(name: object) -> InputError:
    return InputError(
        f"{name} is a float model, and an Ethos-U runs only quantised ones. Supply a few hundred real input samples "
        "with --calibration (.npz, .npy, TFRecord or a folder of images), or give a fully quantised .tflite model."
    )


def sample_count(calibration: Dataset, inputs: Sequence[Tensor]) -> int:
    enough = _ENOUGH_VALUES // max(sum(tensor.size for tensor in inputs), 1)
    return min(len(calibration), _MOST_SAMPLES, max(_LEAST_SAMPLES, enough))


def calibration_samples(calibration: Dataset, inputs: Sequence[Tensor]) -> Iterator[list[Array]]:
    count, varies, done = sample_count(calibration, inputs), False, 0
    for batch in calibration.batches(inputs, 32, count):
        varies = varies or any(values.min() < values.max() for values in batch)
        yield from map(list, zip(*batch, strict=True))
        if (done := done + len(batch[0])) % 128 == 0:
            logger.info("Calibrated on %d of %d samples", done, count)
    if not varies:
        raise InputError(f"Every value of {calibration.path} is the same, so it shows no ranges. Supply real samples.")


def calibrate_and_quantise(model: bytes, calibration: Dataset, precision: Precision) -> bytes:
    """Operators that have no integer kernel stay in float, for the gate to count."""
    from ai_edge_litert import _pywrap_tensorflow_lite_calibration_wrapper as litert

    activations, biases = (np.dtype(name).num for name in _TYPES[precision])
    inputs = read_model(model).graph.inputs
    try:
        model = litert.AddIntermediateTensors(model)  # an LSTM's gates need ranges of their own
        calibrator = litert.CalibrationWrapper(model, [], [])
        calibrator.Prepare()
        for sample in calibration_samples(calibration, inputs):
            calibrator.FeedTensor(sample)
        allow_float, per_tensor = True, False
        return bytes(
            calibrator.QuantizeModel(activations, activations, allow_float, activations, biases, per_tensor, per_tensor)
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(f"LiteRT cannot quantise the model to {precision}: {str(error).strip()}") from error
