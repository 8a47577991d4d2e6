"""Advice on the model itself."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from npu_core.graph import Graph, Operator, layer_name
from npu_core.schedule.layout import BRICK_DEPTH, Layout
from npu_gate.advice.context import WORTHWHILE, AdviceContext, Ranked, remark
from npu_gate.report.model import Layer
from npu_gate.report.wording import counted, listed, short_name
from npu_gate.units import format_bytes

_CONVERSIONS = {"QUANTIZE", "DEQUANTIZE"}
_STATE = {"VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE"}  # bookkeeping, which no NPU does
_BETWEEN_NCHW_AND_NHWC = ([0, 2, 3, 1], [0, 3, 1, 2])
_REFUSALS_SHOWN = 3


def _quoted(name: str) -> str:
    return f"'{short_name(name, 40)}'"


def _cost(case: AdviceContext, layers: list[Layer]) -> str:
    share = case.share_of_cycles(layers)
    return f" (about {share:.0%} of the cycles)" if share >= 0.01 else ""


def _weight(case: AdviceContext, layers: list[Layer]) -> float:
    """How much CPU layers matter: by their cycles, and more if they are what fails the gate."""
    blamed = {blame.name for violation in case.report.violations for blame in violation.blame}
    at_fault = "cpu_operators" in case.exceeded or any(layer.name in blamed for layer in layers)
    return case.share_of_cycles(layers) + 0.5 * at_fault


def padded_channels(case: AdviceContext) -> Iterator[Ranked]:
    """Channels just over a multiple of 16, which the NPU pads to a whole brick."""
    report = case.report
    at_peak = {t.name for t in report.memory.peak_tensors if t.layout == Layout.NHCWB16}
    padded = [
        tensor
        for operator in case.model.graph.operators
        for tensor in operator.outputs
        if len(tensor.shape) == 4
        and layer_name(tensor.name) in at_peak
        and tensor.shape[3] > BRICK_DEPTH
        and 0 < tensor.shape[3] % BRICK_DEPTH <= BRICK_DEPTH // (2 if "sram_bytes" in case.exceeded else 4)
    ]
    if not padded:
        return
    worst = max(padded, key=lambda tensor: tensor.nbytes)
    channels = worst.shape[3]
    fewer = channels // BRICK_DEPTH * BRICK_DEPTH
    fact = (
        f"The {channels} channels of {_quoted(layer_name(worst.name))} are padded to {fewer + BRICK_DEPTH} at the peak."
    )
    after = None
    if case.compiles_left > 0:
        from npu_core.schedule.rewriter.channel_groups import Channels
        from npu_core.schedule.rewriter.rule import Edit, RewriteContext

        scene = RewriteContext((model := case.model.copy()).graph, case.context.target)
        shared = Channels(scene)
        groups = {g for g in shared.groups.values() if g.channels == channels and not g.is_fixed}
        if any(tensor.name == worst.name for group in groups for tensor in group.tensors):
            replacements, _ = shared.select(dict.fromkeys(groups, np.arange(fewer)), {})
            scene.apply(Edit(replacements, fact))
            after = case.compile(model)
    if found := case.gain(f"Training with {fewer} in place of {channels}", after, fact):
        yield found
    elif after is None:
        held = sum(t.size_bytes for t in report.memory.peak_tensors if t.name in {layer_name(p.name) for p in padded})
        brick = held * BRICK_DEPTH // (fewer + BRICK_DEPTH)
        if (share := brick / report.figures.sram_bytes) >= WORTHWHILE:
            yield remark(f"{fact} With {fewer}, the tensors there would take about {format_bytes(brick)} less.", share)


def _without_transposes(case: AdviceContext, fact: str) -> Ranked | None:
    """What the search's exact rewrite of transposes would gain, in a run that did not search."""
    if case.context.settings.search == "full" or case.compiles_left <= 0:
        return None
    from npu_core.schedule.rules import transposes

    rewritten = transposes.RULE.apply(case.model, case.context.target)
    if rewritten is None:
        return None
    return case.gain("`--search full` rewrites that exactly, which", case.compile(rewritten.model), fact)


def _is_layout_change(operator: Operator) -> bool:
    order = operator.optional_input(1) if operator.kind == "TRANSPOSE" else None
    return order is not None and order.is_constant and order.values.tolist() in _BETWEEN_NCHW_AND_NHWC


def _transpose_layers(case: AdviceContext) -> list[Layer]:
    names = {operator.layer for operator in case.model.graph.operators if _is_layout_change(operator)}
    return [layer for layer in case.report.layers if layer.kind == "TRANSPOSE" and layer.name in names]


def _drop_input_transposes(graph: Graph) -> bool:
    readers, dropped = graph.consumers(), []
    for position, tensor in enumerate(graph.inputs):
        if len(readers[tensor]) == 1 and _is_layout_change(readers[tensor][0]) and tensor not in graph.outputs:
            dropped.append(readers[tensor][0])
            graph.inputs[position] = dropped[-1].output
    graph.operators = [operator for operator in graph.operators if operator not in dropped]
    return bool(dropped)


def layout_transposes(case: AdviceContext) -> Iterator[Ranked]:
    layers = _transpose_layers(case)
    if not layers or (all(layer.on_npu for layer in layers) and case.share_of_cycles(layers) < WORTHWHILE):
        return
    fact = f"The model has {counted(len(layers), 'transpose')} between NCHW and NHWC{_cost(case, layers)}."
    found = [_without_transposes(case, fact)]
    if case.compiles_left > 0 and _drop_input_transposes((model := case.model.copy()).graph):
        found.append(case.gain("Exporting it with an NHWC input", case.compile(model), "" if found[0] else fact))
    yield from [item for item in found if item] or [remark(f"{fact} Export it channels-last.", _weight(case, layers))]


def _float_layers(case: AdviceContext) -> list[Layer]:
    in_float = {
        (operator.layer, operator.label)
        for operator in case.model.graph.operators
        if operator.kind not in _CONVERSIONS
        and any(tensor.dtype.kind == "f" for tensor in operator.activations + operator.outputs)
    }
    return [layer for layer in case.on_cpu if (layer.name, layer.kind) in in_float]


def float_islands(case: AdviceContext) -> Iterator[Ranked]:
    if layers := _float_layers(case):
        kinds = [kind if n == 1 else f"{n} × {kind}" for kind, n in Counter(x.kind for x in layers).most_common(4)]
        yield remark(
            f"Part of the graph was left in float and runs on the CPU{_cost(case, layers)}: {listed(kinds)}, from "
            f"{_quoted(layers[0].name)} on. Quantise those layers, or replace them with ones that have an int8 form.",
            _weight(case, layers),
        )


def refused_operators(case: AdviceContext) -> Iterator[Ranked]:
    """The CPU operators that no other advice explains, with Vela's reasons."""
    if case.work.model is None:
        return
    told = {id(layer) for layer in (*_transpose_layers(case), *_float_layers(case))}
    by_kind: defaultdict[str, list[Layer]] = defaultdict(list)
    for layer in case.on_cpu:
        if id(layer) not in told and layer.kind not in _CONVERSIONS | _STATE:
            by_kind[layer.kind].append(layer)
    for kind, layers in sorted(by_kind.items(), key=lambda item: -_weight(case, item[1]))[:_REFUSALS_SHOWN]:
        first = max(layers, key=lambda layer: layer.cycles or 0)
        subject = f"{kind} {_quoted(first.name)}" + (f" and {len(layers) - 1} more are" if layers[1:] else " is")
        reason = (first.cpu_reason or "").removesuffix(".")
        yield remark(f"{subject} on the CPU{_cost(case, layers)}. {reason}.", _weight(case, layers))
