"""The largest inputs that are accepted, all far above what an Ethos-U system runs, and the cores to use."""

import os

from npu_core.support.cgroup import cpu_quota
from npu_core.support.errors import InputError

MAX_MODEL_BYTES = 512 * 2**20
MAX_OPERATORS = 50_000
MAX_TENSORS = 200_000
MAX_TENSOR_BYTES = 128 * 2**20
MAX_RANK = 8
_MOST_JOBS = 8


def jobs() -> int:
    """How many processes may work at once: `NPU_GATE_JOBS`, or the cores that this process may use, up to 8."""
    text = os.environ.get("NPU_GATE_JOBS")
    if text is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return min(cores or 1, cpu_quota() or _MOST_JOBS, _MOST_JOBS)
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"NPU_GATE_JOBS must be a whole number above zero, not {text!r}.")
    return int(text)
