"""Calibration and evaluation data, streamed from files into a model's own input types."""

from npu_core.data.dataset import Dataset, open_dataset

__all__ = ["Dataset", "open_dataset"]
