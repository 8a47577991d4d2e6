"""From a trained model in any supported format to a fully quantised .tflite model."""

from npu_core.quantise.quantiser import Quantised, quantise_model
from npu_core.quantise.request import Precision, Training

__all__ = ["Precision", "Quantised", "Training", "quantise_model"]
