"""Where the memory, the cycles and the flash go."""

from collections.abc import Sequence
from itertools import groupby

from npu_gate.report import wording
from npu_gate.report.html.charts import Axis, Column, Rule, column_chart, legend
from npu_gate.report.html.markup import Content, Markup, facts, folded, name, section, table, tag
from npu_gate.report.model import Layer, Report
from npu_gate.report.wording import bits_per_weight, counted, short_name
from npu_gate.units import format_bytes

_LISTED, _RANKED = 7, 200


def limit_rules(report: Report, figure: str) -> list[Rule]:
    """The tightest limit on a figure, if it has one."""
    limits = [budget.limit for budget in report.budgets if budget.budget == figure]
    tightest = (max if figure == "accuracy" else min)(limits, default=None)
    return [] if tightest is None else [Rule(tightest, f"limit {wording.rounded_limit(figure, tightest)}")]


def memory_section(report: Report) -> Markup:
    memory, target, total = report.memory, report.target, report.figures.sram_bytes
    parts = {"the arena's tensors": memory.tensor_bytes, "the runtime": memory.reserve_bytes}
    parts = parts if target.arena == "Sram" else {"the NPU's cache": memory.cache_bytes}
    if target.constants == "Sram":
        parts["the compiled file"] = report.figures.flash_bytes
    shares = wording.listed([f"{format_bytes(size)} for {what}" for what, size in parts.items()])
    lead = tag("p", f"{total:,} bytes: {shares}.")
    peak = max((moment.sram_bytes for moment in memory.timeline), default=0)
    if not peak:
        return section("SRAM", lead)
    # One layer may be dozens of steps in a row, as a softmax is.
    runs = groupby(memory.timeline, key=lambda moment: moment.layer)
    moments = [max(run, key=lambda moment: moment.sram_bytes) for _, run in runs]
    columns = [
        Column(
            {"peak" if moment.sram_bytes == peak else "compute": moment.sram_bytes},
            f"{short_name(moment.layer)}: {format_bytes(moment.sram_bytes)}",
        )
        for moment in moments
    ]
    rules = [*limit_rules(report, "sram_bytes"), Rule(total, "", "level")]
    chart = column_chart(columns, "layer or tile, in the order run", Axis("SRAM", binary=True), rules)
    alive, others = memory.peak_tensors[:_LISTED], memory.peak_tensors[_LISTED:]
    rows: list[list[Content]] = [[name(t.name), t.layout, format_bytes(t.size_bytes)] for t in alive]
    if others:
        rows.append([counted(len(others), "other"), "", format_bytes(sum(t.size_bytes for t in others))])
    key = legend({"compute": "tensors alive", "peak": "the peak", "level": "needed in all"})
    at_peak = tag("p", "The peak is at ", name(memory.peak_layer or ""), ".")
    listing = table(["Alive at the peak", "Layout", "Size"], rows, "<<>")
    return section("SRAM over time", lead, tag("div.split", tag("div", chart, key), tag("div", at_peak, listing)))


def _split(layer: Layer) -> dict[str, int]:
    cycles = layer.cycles or 0
    compute = min(layer.compute_cycles or 0, cycles)
    return {"compute": compute, "waiting": cycles - compute} if layer.on_npu else {"cpu": cycles}


def cycles_section(report: Report) -> Markup | None:
    timed = [layer for layer in report.layers if layer.cycles]
    if not any(layer.on_npu for layer in timed):
        return None
    meanings = {"compute": "computing", "waiting": "waiting for memory", "cpu": "on the CPU"}
    splits = [_split(layer) for layer in timed]
    sums = {style: sum(split.get(style, 0) for split in splits) for style in meanings}
    total = sum(sums.values())
    columns = [
        Column(split, f"{short_name(layer.name)} ({layer.kind}): " + ", ".join(_parts(split, meanings)))
        for layer, split in zip(timed, splits, strict=True)
    ]
    chart = column_chart(columns, "layer", Axis("Cycles"))
    key = legend({style: f"{meanings[style]} {cycles / total:.0%}" for style, cycles in sums.items() if cycles})
    rows = [
        [name(layer.name), f"{layer.cycles:,}", f"{(layer.cycles or 0) / total:.0%}"]
        for layer in sorted(timed, key=lambda layer: -(layer.cycles or 0))[:_LISTED]
    ]
    return section(
        "Cycles per layer",
        tag("p", wording.estimate_sentence(report.estimate)),
        tag("div.split", tag("div", chart, key), table(["Slowest", "Cycles", "Share"], rows, "<>>")),
    )


def _parts(split: dict[str, int], meanings: dict[str, str]) -> list[str]:
    return [f"{cycles:,} {meanings[style]}" for style, cycles in split.items() if cycles]


def weights_section(report: Report) -> Markup | None:
    weighted = [(layer, bits) for layer in report.layers if (bits := bits_per_weight(layer))]
    if not weighted:
        return None
    count, size = sum(layer.weights for layer, _ in weighted), sum(layer.weight_bytes for layer, _ in weighted)
    memory = report.memory
    lead = (
        f"{count:,} weights take {format_bytes(size)}, or {8 * size / count:.2f} bits each. The file has "
        f"{report.figures.flash_bytes:,} bytes: {format_bytes(memory.constant_bytes)} of constants and "
        f"{format_bytes(memory.command_stream_bytes)} of commands."
    )
    # A tiny layer's padding can come to hundreds of bits for each weight, which would flatten the rest.
    columns = [
        Column({"compute": min(bits, 16)}, f"{short_name(layer.name)}: {bits:.2f} bits × {layer.weights:,} weights")
        for layer, bits in weighted
    ]
    chart = column_chart(columns, "layer with weights", Axis("Bits per weight"), [Rule(8, "", "level")])
    chart = tag("div", chart, legend({"compute": "as encoded", "level": "as int8"}))
    rows = [
        [name(layer.name), format_bytes(layer.weight_bytes), f"{bits:.2f}"]
        for layer, bits in sorted(weighted, key=lambda pair: -pair[0].weight_bytes)[:_LISTED]
    ]
    return section(
        "Bits per weight", tag("p", lead), tag("div.split", chart, table(["Largest", "Size", "Bits"], rows, "<>>"))
    )


def layers_section(report: Report) -> Markup | None:
    if not report.layers:
        return None
    on_cpu = [[name(layer.name), layer.kind, layer.cpu_reason] for layer in report.layers if not layer.on_npu]
    refused = table(["On the CPU", "Operator", "Why"], on_cpu, "<<<") if on_cpu else None
    costliest = sorted((layer for layer in report.layers if layer.cycles), key=lambda layer: -(layer.cycles or 0))
    return section(
        "Layers",
        folded(f"{counted(len(on_cpu), 'layer')} on the CPU", refused) if len(on_cpu) > _LISTED else refused,
        folded("By cost, the slowest first", _layer_table(report, costliest[:_RANKED])) if costliest else None,
        folded(f"{counted(len(report.layers), 'layer')}, in the model's order", _layer_table(report, report.layers)),
        folded("What the columns mean", facts([*wording.LAYER_TERMS.items(), ("Share", "Of the model's cycles.")])),
    )


def _layer_table(report: Report, layers: Sequence[Layer]) -> Markup:
    total = sum(layer.cycles or 0 for layer in report.layers)
    rows = (
        [
            name(layer.name),
            *wording.layer_cells(layer, report.target.npu),
            f"{layer.cycles / total:.1%}" if layer.cycles else "",
        ]
        for layer in layers
    )
    return table(["Layer", *wording.LAYER_HEAD, "Share"], rows, "<<<>>>>>>")
