"""Calibration and evaluation data, streamed from files into a model's own input types."""

from npu_core.data.dataset import Dataset, open_dataset
from npu_core.data.options import DataOptions
from npu_core.data.preprocessing import Preprocessing

__all__ = ["DataOptions", "Dataset", "Preprocessing", "open_dataset"]
