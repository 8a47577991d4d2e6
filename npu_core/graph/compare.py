"""Whether two models are the same function."""

from collections.abc import Sequence

import numpy as np

from npu_core.graph.model import Array, Graph, Tensor
from npu_core.graph.read import read_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.integers import ceil_div

_GRAINS = (1, 4, 16, 2, 8)


def probe_inputs(tensors: Sequence[Tensor], count: int = 3, seed: int = 0) -> list[Array]:
    """Seeded inputs for comparing two programs; never for calibration or accuracy.

    Each sample has another grain, because deep networks answer alike to all white noise.
    """
    random = np.random.default_rng(seed)
    return [np.stack([_noise(t, _GRAINS[i % len(_GRAINS)], random) for i in range(count)]) for t in tensors]


def _noise(tensor: Tensor, grain: int, random: np.random.Generator) -> Array:
    inner = range(1, len(tensor.shape) - 1)
    coarse = tuple(ceil_div(size, grain) if axis in inner else size for axis, size in enumerate(tensor.shape))
    noise: Array
    if tensor.dtype.kind in "iu" and (tensor.quantisation or tensor.dtype.itemsize == 1):
        limits = np.iinfo(tensor.dtype)
        noise = random.integers(limits.min, limits.max, coarse, tensor.dtype, endpoint=True)
    elif tensor.dtype.kind == "f":
        noise = 2 * random.random(coarse, np.float32) - 1
    else:
        noise = random.integers(0, 2, coarse, np.uint8)  # may be an index or a flag
    for axis in inner if grain > 1 else ():
        noise = noise.take(np.arange(tensor.shape[axis]) // grain, axis)
    return np.asarray(noise).astype(tensor.dtype, copy=False)


def probes_for(graph: Graph, count: int = 3, seed: int = 0) -> list[Array]:
    """`probe_inputs` for a graph. A float input that is only quantised gets values across the quantised range."""
    readers = graph.consumers()
    edges = [
        readers[t][0].output if t.dtype.kind == "f" and [op.kind for op in readers[t]] == ["QUANTIZE"] else t
        for t in graph.inputs
    ]
    probes = zip(graph.inputs, edges, probe_inputs(edges, count, seed), strict=True)
    return [probe if edge is tensor else edge.dequantise(probe).astype(tensor.dtype) for tensor, edge, probe in probes]


def same_outputs(first: bytes, second: bytes, count: int = 3, seed: int = 0) -> bool:
    inputs = probes_for(read_model(first).graph, count, seed)
    one, other = ReferenceRunner(first).run(inputs), ReferenceRunner(second).run(inputs)
    return len(one) == len(other) and all(
        a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()
        for a, b in zip(one, other, strict=True)
    )


def interface_difference(first: Graph, second: Graph) -> str | None:
    """How the inputs and outputs of two graphs differ in number, shape, type or quantisation, if they do."""
    for side, ours, theirs in (("input", first.inputs, second.inputs), ("output", first.outputs, second.outputs)):
        if len(ours) != len(theirs):
            return f"{len(ours)} {side}s became {len(theirs)}"
        for position, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            if (a.shape, a.dtype) != (b.shape, b.dtype):
                return f"{side} {position} was {a.dtype}{list(a.shape)} and is {b.dtype}{list(b.shape)}"
            if a.dtype.kind != "f" and a.quantisation != b.quantisation:
                return f"{side} {position} has another scale or zero point"
    return None
