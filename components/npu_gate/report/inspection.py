"""What `npu-gate inspect` prints."""

from collections import defaultdict

from npu_gate.report import wording
from npu_gate.report.model import Layer, Report
from npu_gate.report.terminal import columns, wrapped
from npu_gate.report.wording import TITLES, change, counted, rounded, short_name
from npu_gate.units import format_bytes

MOST_LAYERS = 80
_OTHER_COLUMNS = 80


def render_inspection(report: Report, compressed: Report | None, width: int, *, every_layer: bool = False) -> str:
    """The long tables come first, so that the totals and the advice stay on the screen."""
    shown, target = _shown(report, every_layer), report.target
    room = max(width - _OTHER_COLUMNS, 24)
    rows = [[short_name(layer.name, room), *wording.layer_cells(layer, target.npu)] for layer in shown]
    layers = columns([["Layer", *wording.LAYER_HEAD], *rows], "<<<>>>>>") if rows else []
    if len(shown) < len(report.layers):
        layers.append(f"These are the slowest {len(shown)} of {len(report.layers):,} layers. --all lists every one.")
    title = f"{report.provenance.source.name} on {target.name} ({target.system_config}, {target.memory_mode})"
    figures = [[row.title, row.value, row.limit, row.remark] for row in wording.figure_rows(report)]
    remarks = [*(violation.message for violation in report.violations), wording.estimate_sentence(report.estimate)]
    blocks = [
        layers,
        _operators(report),
        _refusals(shown, width),
        _memory(report, room),
        [*wrapped(title, width), *(f"  {line}" for line in columns(figures, "<><<"))],
        [line for text in (*remarks, *report.notes) for line in wrapped(text, width)],
        [line for advice in report.advice for line in wrapped(advice.text, width, "> ")],
        *(_side_by_side(report, compressed, shown, room, width) if compressed else ()),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _shown(report: Report, every_layer: bool) -> list[Layer]:
    """In the model's order. CPU layers are the last to be left out."""
    ranked = sorted(enumerate(report.layers), key=lambda item: (item[1].on_npu, -(item[1].cycles or 0)))
    return [layer for _, layer in sorted(ranked[: None if every_layer else MOST_LAYERS], key=lambda item: item[0])]


def _operators(report: Report) -> list[str]:
    by_kind: defaultdict[str, list[Layer]] = defaultdict(list)
    for layer in report.layers:
        by_kind[layer.kind].append(layer)
    cycles = {kind: sum(layer.cycles or 0 for layer in layers) for kind, layers in by_kind.items()}
    rows = []
    for kind in sorted(by_kind, key=lambda kind: -cycles[kind]):
        on_npu = sum(layer.on_npu for layer in by_kind[kind])
        counts = [str(count or "") for count in (on_npu, len(by_kind[kind]) - on_npu)]
        rows.append([kind, *counts, f"{cycles[kind]:,}", f"{cycles[kind] / (sum(cycles.values()) or 1):.0%}"])
    return columns([["Operator", "NPU", "CPU", "Cycles", "Share"], *rows], "<>>>>") if rows else []


def _refusals(layers: list[Layer], width: int) -> list[str]:
    reasons = [f"{x.kind} {short_name(x.name, 40)}: {x.cpu_reason}" for x in layers if not x.on_npu]
    return ["On the CPU", *(line for reason in reasons for line in wrapped(reason, width, "- "))] if reasons else []


def _memory(report: Report, room: int) -> list[str]:
    memory, target = report.memory, report.target
    rows = [
        (f"Tensors, in {target.arena}", memory.tensor_bytes),
        (f"the runtime's own share, in {target.arena}", memory.reserve_bytes),
        ("Cache, in Sram", memory.cache_bytes),
        (f"Constants, in {target.constants}", memory.constant_bytes),
        (f"Commands, in {target.constants}", memory.command_stream_bytes),
        *((f"Alive at the peak: {short_name(t.name, room)}", t.size_bytes) for t in memory.peak_tensors[:3]),
    ]
    return columns([["Memory", "Size"], *([what, format_bytes(size)] for what, size in rows if size)], "<>")


def _side_by_side(before: Report, after: Report, shown: list[Layer], room: int, width: int) -> list[list[str]]:
    twins = {layer.name: layer for layer in after.layers}
    zeros = {layer.name: layer.sparsity for layer in after.compression.layers} if after.compression else {}
    layers = [
        [
            short_name(layer.name, room),
            *(f"{wording.bits_per_weight(side) or 0:.1f}" for side in (layer, twin)),
            f"{zeros[layer.name]:.0%}" if layer.name in zeros else "",
            *(rounded("cycles", side.cycles) for side in (layer, twin)),
            change(layer.cycles, twin.cycles),
        ]
        for layer in shown
        if layer.weights and (twin := twins.get(layer.name))
    ]
    head = ["Layer", "Bits/weight", "after", "Zeros", "Cycles", "after", "Change"]
    pairs = {name: [getattr(side.figures, name, None) for side in (before, after)] for name in TITLES}
    totals = [
        [
            TITLES[name],
            rounded(name, old),
            rounded(name, new),
            f"{new - old:+.2f}" if name == "accuracy" else change(old, new),
        ]
        for name, (old, new) in pairs.items()
        if old is not None and new is not None and (old or new)
    ]
    totals.append(
        ["Budgets", *("met" if side.passed else counted(len(side.violations), "fault") for side in (before, after)), ""]
    )
    methods = wording.listed(list(after.compression.methods)) if after.compression else "compressed"
    notes = [note for note in after.notes if note not in before.notes]
    notes += [] if after.accuracy else ["Give --evaluation to see what it costs in accuracy."]
    return [
        columns([head, *layers], "<>>>>>>") if layers else [],
        columns([["", "As it is", methods.capitalize(), "Change"], *totals], "<>>>"),
        [line for note in notes for line in wrapped(note, width)],
    ]
