"""The report on one screen. Plain text with a few colours: a table library would add a tenth to a quick run."""

import os
import shutil
import sys
import textwrap
from collections.abc import Sequence

from npu_gate.report import wording
from npu_gate.report.model import Report, Stage
from npu_gate.report.wording import counted, printable, rounded, short_name

SCREEN_LINES = 24
_BAR_CELLS = 10
_COLOURS = {"met": "32", "close": "33", "failed": "1;31", "free": "0", "quiet": "2"}
_WITHOUT_UNICODE = str.maketrans("█░…−×–", "#.~-x-")


def print_summary(report: Report) -> None:
    show(render_summary(report, screen_width(), colour=sys.stdout.isatty() and not os.environ.get("NO_COLOR")))


def show(text: str) -> None:
    """Print, whatever the terminal's encoding."""
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.translate(_WITHOUT_UNICODE)
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def screen_width() -> int:
    return max(min(shutil.get_terminal_size((120, SCREEN_LINES)).columns, 140), 60)


def render_summary(report: Report, width: int = 120, *, colour: bool = False) -> str:
    """The verdict, every figure, violation and waiver; then as much of the rest as one screen holds."""

    def paint(text: str, state: str) -> str:
        return f"\x1b[{_COLOURS[state]}m{text}\x1b[0m" if colour else text

    source, target = report.provenance.source, report.target
    verdict = paint("PASSED", "met") if report.passed else paint("FAILED", "failed")
    lines = [f"{verdict}  {short_name(source.name, 40)} on {printable(f'{target.name} ({target.memory_mode})')}", ""]
    rows = wording.figure_rows(report)
    cells = [(row.title, row.value, _bar(row.used), row.limit, row.remark) for row in rows]
    lines += [paint(f"  {line}", row.state) for line, row in zip(columns(cells, "<><<<"), rows, strict=True)]
    lines.append("")
    reasons = [[paint(line, "failed") for line in wrapped(v.message, width, "x ")] for v in report.violations]
    facts = [wrapped(fact, width) for fact in _facts(report)]
    musts = [paint(line, "close") for text in wording.waivers(report) for line in wrapped(text, width, "! ")]
    if report.compression and report.compression.shortfall:
        musts += wrapped(report.compression.shortfall, width, "> ")
    room = SCREEN_LINES - 1 - len(lines) - sum(map(len, reasons)) - len(musts)
    advice = _fitting([wrapped(item.text, width, "> ") for item in report.advice[:3]], room // 2)
    room -= len(advice)
    blamed = max(min(3, room // 2 // max(len(reasons), 1)), 0)
    for violation, reason in zip(report.violations, reasons, strict=True):
        culprits = [f"    {short_name(b.name, 36)}: {printable(b.detail)}" for b in violation.blame[:blamed]]
        lines += reason + [line if len(line) <= width else f"{line[: width - 1]}…" for line in culprits]
        room -= len(culprits)
    lines += musts + advice + [paint(line, "quiet") for line in _fitting(facts, room)]
    return "\n".join(lines).rstrip()


def _fitting(paragraphs: list[list[str]], room: int) -> list[str]:
    lines: list[str] = []
    for paragraph in paragraphs:
        if len(lines) + len(paragraph) <= room:
            lines += paragraph
    return lines


def _facts(report: Report) -> list[str]:
    facts = []
    if gain := wording.gain_on_stock(report):
        facts.append(gain)
    if report.accuracy:
        facts.append(report.accuracy.sentence())
    elif report.fidelity:
        facts.append(report.fidelity.sentence())
    if (baseline := report.baseline) and baseline.version:
        moved = [(c.figure, wording.change(c.before, c.after)) for c in baseline.changes]
        changes = ", ".join(f"{wording.TITLES.get(name, name)} {amount}" for name, amount in moved if amount)
        facts.append(
            " ".join((f"Against version {baseline.version[:12]}: {changes or 'no change'}.", *baseline.differences))
        )
    facts += [report.verification.summary, wording.estimate_sentence(report.estimate)]
    return [*facts, *report.notes]


def _bar(used: float | None) -> str:
    if used is None:
        return ""
    full = min(round(used * _BAR_CELLS), _BAR_CELLS)
    return "█" * full + "░" * (_BAR_CELLS - full)


def wrapped(text: str, width: int, bullet: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text), width, initial_indent=bullet, subsequent_indent=" " * len(bullet), break_on_hyphens=False
    )


def columns(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """`alignments` has a "<" or a ">" for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(f"{cell:{side}{size}}" for cell, side, size in zip(row, alignments, widths, strict=True)).rstrip()
        for row in cells
    ]


def render_stages(stages: Sequence[Stage], notes: Sequence[str] = ()) -> str:
    """What a command that stops before the gate did."""
    width, lines = screen_width(), []
    for stage in stages:
        lines += wrapped(stage.description, width, f"{printable(stage.name):<10}")
        if figures := stage.figures:
            shown = [f"{wording.TITLES[n]} {rounded(n, getattr(figures, n))}" for n in ("sram_bytes", "flash_bytes")]
            shown += [] if figures.cycles is None else [f"about {counted(figures.cycles, 'cycle')}"]
            shown += [] if figures.accuracy is None else [f"accuracy {rounded('accuracy', figures.accuracy)}"]
            lines += wrapped(", ".join(shown), width, " " * 10)
    return "\n".join([*lines, *(line for note in notes for line in wrapped(note, width, "note      "))])
