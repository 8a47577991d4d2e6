"""What a firmware engineer needs of a build: the arena, the operators, the files and the interface."""

from npu_gate.report.html.markup import Content, Markup, facts, name, section, table, tag
from npu_gate.report.model import Report

_RUNTIMES = {"tflm": "TensorFlow Lite for Microcontrollers", "litert": "LiteRT", "executorch": "ExecuTorch"}


def firmware_section(report: Report) -> Markup:
    memory, target = report.memory, report.target
    operators = ["ethos-u", *dict.fromkeys(layer.kind for layer in report.layers if not layer.on_npu)]
    bundle = [file.removeprefix("firmware/") for file in report.artifacts if file.startswith("firmware/")]
    place = "copied to SRAM at start-up" if target.copies_weights else f"read from {target.constants}"
    pairs: list[tuple[str, Content]] = [
        ("Runtime", _RUNTIMES.get(report.runtime, report.runtime)),
        ("Arena", [tag("b", f"{memory.arena_bytes:,} bytes"), f" in {target.arena.upper()}"]),
        ("NPU's cache", f"{memory.cache_bytes:,} bytes in SRAM" if memory.cache_bytes else ""),
        ("Model", [tag("code", report.file), f", {report.figures.flash_bytes:,} bytes, {place}"]),
        ("Booted", report.boot.summary if report.boot else ""),
        ("Operators to register", _names(operators)),
        (
            "Bundle",
            ["In ", tag("code", "firmware/"), ": ", _names(bundle)]
            if bundle
            else "It is written only on a pass." * (not report.passed),
        ),
    ]
    changes = report.quantisation.interface_changes if report.quantisation else ()
    pairs += [("Changed interface", tag("b", change)) for change in changes]
    return section("For the firmware", facts(pairs), _interface(report))


def _names(names: list[str]) -> Content:
    return [(tag("code", text), ", " * (text != names[-1])) for text in names]


def _interface(report: Report) -> Markup:
    rows = [
        [
            f"{side} {index}",
            name(edge.name),
            f"{edge.dtype}{list(edge.shape)}",
            "" if edge.scale is None else f"{edge.scale:.9g}",
            "" if edge.zero_point is None else str(edge.zero_point),
            "" if edge.arena_offset is None else f"{edge.arena_offset:,}",
        ]
        for side, edges in (("input", report.inputs), ("output", report.outputs))
        for index, edge in enumerate(edges)
    ]
    head = ["", "Name", "Type", "Scale", "Zero point", "Arena offset"]
    return table(head, rows, "<<<>>>")
