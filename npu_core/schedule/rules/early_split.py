"""A split of the channels, made by the convolution that computes them.

A tensor that is read by parts of its depth leaves its bricks, and a part that goes on to a concatenation is copied.
With a convolution for each part neither happens. C2f and CSP blocks start like this.

                           ┌─ a            ┌─ CONV_2D (first half) ── SiLU ─ a
    x ─ CONV_2D ─ SiLU ─ SPLIT           x ┤
                           └─ b            └─ CONV_2D (second half) ─ SiLU ─ b
"""

from collections.abc import Iterator

import numpy as np

from npu_core.graph import Array, Operator, Tensor
from npu_core.graph.operators import NPU_BINARY, NPU_UNARY, SLICES
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, Refusal, RewriteContext, is_ordinary, require

_SPLITS = SLICES - {"UNPACK"}
_LONGEST_ACTIVATION = 4


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    require(len(operator.activations) == 1, "its bounds are computed at run time")
    (whole,) = operator.activations
    require_images(whole)
    parts = {reader: list(_channels(reader, whole)) for reader in context.readers[whole]}
    taken = np.concatenate([channels for found in parts.values() for _, channels in found])
    require(whole not in context.graph.outputs and len(set(taken)) == len(taken), "some channels have two readers")
    convolution, *activation = _made_by(context, whole)
    x, layer = Convolution.read(context, convolution)
    replacements: dict[Operator, list[Operator]] = {op: [op] for op in (convolution, *activation)}
    for reader, found in parts.items():
        out = Replacement(convolution)
        for part, channels in found:
            copies = {convolution.output: layer.with_channels(channels).emit(out, x, convolution.output.q)}
            for step in activation:
                copies[step.output] = out.repeat(step, [copies.get(t, t) for t in step.inputs], part.shape)
            out.write_to(out.operators[-1].output, part)
        replacements[reader] = out.operators
    return Edit(replacements, f"{whole.shape[3]} channels in {sum(map(len, parts.values()))} parts")


def _channels(reader: Operator, whole: Tensor) -> Iterator[tuple[Tensor, Array]]:
    require(reader.kind in _SPLITS and reader.activations == [whole], "the whole tensor is needed too")
    start = 0
    if reader.kind == "SLICE":
        start = int(reader.inputs[1].values[3])
    elif reader.kind == "STRIDED_SLICE":
        options, (_, begin, _, steps) = reader.options, reader.inputs
        plain = options is not None and not (options.ellipsisMask or options.newAxisMask or options.shrinkAxisMask)
        require(plain and begin.size == 4 and (steps.values == 1).all(), "it is not a plain slice")
        start = 0 if options.beginMask & 8 else slice(int(begin.values[3]), None).indices(whole.shape[3])[0]
    for part in reader.outputs:
        require(part.shape[:-1] == whole.shape[:-1] and part.quantisation == whole.q, "it does not only split channels")
        require(0 < part.size < whole.size, "it takes all or nothing")
        yield part, np.arange(start, start + part.shape[3])
        start += part.shape[3]


def _made_by(context: RewriteContext, whole: Tensor) -> list[Operator]:
    """The convolution, then the operators of its activation."""
    found: set[Operator] = set()
    pending = [whole]
    while pending:
        source = context.source(pending.pop(), "CONV_2D", *NPU_UNARY, *NPU_BINARY)
        if source is None or len(found) > _LONGEST_ACTIVATION:
            raise Refusal("its input is not the activation of one convolution")
        found.add(source)
        if source.kind != "CONV_2D":
            require(all(t.shape == whole.shape or t.size == 1 for t in source.inputs), "an operand is broadcast")
            require(all(t.size == 1 for t in source.inputs if t.is_constant), "its activation differs by channel")
            pending += source.activations
    steps = [operator for operator in context.graph.operators if operator in found]
    require([step.kind for step in steps].count("CONV_2D") == 1 and all(map(is_ordinary, steps)), "it has two sources")
    inner = [step.output for step in steps[:-1]]
    private = all(t not in context.graph.outputs and set(context.readers[t]) <= found for t in inner)
    require(private, "the convolution has other readers")
    return steps


RULE = LocalRule("early_split", "Parts of a tensor are computed apart, and stay in their bricks", _SPLITS, _rewrite)
