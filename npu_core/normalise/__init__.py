"""Turns a converter's default export, float or quantised, into the static graph that a board runs.

Every pass is exact: the result gives the same outputs on the reference kernels. Each kind has a file of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from npu_core.graph import Model, read_model, write_model
from npu_core.graph.compare import probes_for
from npu_core.graph.reference import ReferenceRunner
from npu_core.graph.validate import validate
from npu_core.normalise.constant_outputs import compute_constant_outputs
from npu_core.normalise.detection import complete_postprocessing
from npu_core.normalise.dilation import merge_dilations
from npu_core.normalise.folding import check_input_shapes
from npu_core.normalise.loops import Inliner
from npu_core.normalise.operands import narrow_concatenations, narrow_indices
from npu_core.normalise.signatures import drop_unused_subgraphs, select_signature
from npu_core.normalise.tensor_lists import simplify_lists
from npu_core.support.errors import InputError, ToolError

__all__ = ["Normalised", "normalise"]


@dataclass(frozen=True)
class Normalised:
    """A static model, and a sentence for each kind of change that made it one."""

    data: bytes = field(repr=False)
    changes: tuple[str, ...] = ()


def normalise(data: bytes, signature: str | None = None, *, check: bool = False) -> Normalised:
    """The same bytes if there is nothing to change. `signature` chooses among several.

    It runs single operators on LiteRT, so a file from outside must pass `smoke_test` first. With `check`, the result
    is also run beside the model that it came from.
    """
    model = read_model(data)
    chosen = select_signature(model, signature)
    validate(model)
    check_input_shapes(model.graph)
    before = write_model(model) if chosen else data
    changes = tuple(_passes(model))
    after = write_model(model) if changes else before
    if check and changes:
        _check_outputs(before, after)
    return Normalised(after, (chosen, *changes) if chosen else changes)


def _check_outputs(before: bytes, after: bytes) -> None:
    inputs = probes_for(read_model(after).graph, count=1)
    try:
        expected = ReferenceRunner(before).run(inputs)
    except InputError:
        return  # a custom operator, for instance
    for index, (old, new) in enumerate(zip(expected, ReferenceRunner(after).run(inputs), strict=True)):
        if old.tobytes() != new.tobytes() and not np.array_equal(old.ravel(), new.ravel(), equal_nan=True):
            raise ToolError(f"Making the model static changed its output {index}. That is a fault of npu-gate's.")


def _passes(model: Model) -> Iterator[str]:
    graph, unused = model.graph, drop_unused_subgraphs(model)
    if unused:
        yield "Subgraphs that nothing calls were removed."
    if complete_postprocessing(graph):
        yield "The detection post-processing was given float inputs and fixed output shapes."
    inliner = Inliner(model)
    inliner.run()
    if inliner.inlined:
        simplify_lists(graph, inliner.folder.dynamic, set(inliner.loop_lengths))
        drop_unused_subgraphs(model)
        yield from (f"A loop of {turns} steps was unrolled." for turns in dict.fromkeys(inliner.loop_lengths))
    if inliner.inlined > len(inliner.loop_lengths):
        yield "Fixed branches and composite operators were replaced by their contents."
    if inliner.folder.folded or inliner.folder.resized:
        graph.remove_dead_operators()
        yield "Shapes and constants were worked out in advance."
    if merge_dilations(graph):
        yield "Convolutions between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND became dilated convolutions."
    if compute_constant_outputs(graph):
        yield "Constant outputs are written by an operator, since Vela would drop them."
    if narrow_indices(graph):
        yield "Constant 64-bit indices became 32-bit ones."
    if narrow_concatenations(graph):
        yield "Concatenations of more than ten parts were rewritten, since the CPU's kernel takes no more."
    for tensor in graph.tensors():
        if tensor not in inliner.folder.dynamic:
            tensor.shape_signature = None
