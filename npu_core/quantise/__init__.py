"""From a trained model in any supported format to a fully quantised .tflite model."""

from npu_core.quantise.outcome import Outcome, Precision, QuantiserOptions
from npu_core.quantise.quantiser import Quantised, quantise_model
from npu_core.quantise.request import Training

__all__ = ["Outcome", "Precision", "Quantised", "QuantiserOptions", "Training", "quantise_model"]
