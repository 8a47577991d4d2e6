"""Column and scatter charts as inline SVG, with the browser's own tooltips.

Positions across are shares of the width, and positions down are pixels, so text keeps its size on any screen.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from npu_gate.report.html.markup import Markup, tag

MAX_COLUMNS = 240
_TOP, _BELOW = 24, 36
_NEAR = 1.6  # a limit further than this from the data would flatten the chart, so it is left off


@dataclass(frozen=True)
class Axis:
    """What one side of a chart measures."""

    title: str
    binary: bool = False
    """Whether it counts bytes."""


@dataclass(frozen=True)
class Column:
    """One stacked bar."""

    parts: Mapping[str, float]
    """Heights from the bottom up, by CSS class."""
    tip: str

    @property
    def height(self) -> float:
        return sum(self.parts.values())


@dataclass(frozen=True)
class Dot:
    """One point of a scatter chart."""

    x: float
    y: float
    style: str
    tip: str
    label: str = ""


@dataclass(frozen=True)
class Rule:
    """A line across a chart, such as a limit."""

    value: float
    label: str
    style: str = "limit"


class _Scale:
    """Round ticks that span `low` to `high`, and the position of each value."""

    def __init__(self, axis: Axis, low: float, high: float, start: float, end: float) -> None:
        units = {"MiB": 2**20, "KiB": 2**10, "B": 1} if axis.binary else {"M": 10**6, "k": 10**3, "": 1}
        self.suffix, self.unit = next((name, size) for name, size in units.items() if high >= 2 * size or size == 1)
        rough = ((high - low) or abs(high) or 1) / self.unit / 4
        power = 10 ** math.floor(math.log10(rough))
        step = self.unit * power * next(n for n in (1, 2, 5, 10) if n * power >= rough)
        first = math.floor(low / step)
        self.ticks: list[float] = [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
        self.axis, self.start, self.end = axis, start, end

    def __call__(self, value: float) -> float:
        return self.start + (self.end - self.start) * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def label(self, tick: float) -> str:
        return f"{tick / self.unit:,g}{' ' * self.axis.binary}{self.suffix}" if tick else "0"


def column_chart(columns: Sequence[Column], across: str, up: Axis, rules: Sequence[Rule] = ()) -> Markup:
    """A bar chart. With more columns than can be seen, each stands for the tallest of its neighbours."""
    height, group = 230, math.ceil(len(columns) / MAX_COLUMNS)
    shown = [max(columns[at : at + group], key=lambda c: c.height) for at in range(0, len(columns), group)]
    tallest = max(column.height for column in shown)
    rules = [rule for rule in rules if rule.value <= _NEAR * tallest]
    y = _Scale(up, 0, max([tallest, *(rule.value for rule in rules)]), height - _BELOW, _TOP)
    pitch = 1 / len(shown)
    width = min(pitch * 0.82, 0.08) if len(shown) < 100 else pitch * 1.1
    marks = []
    for index, column in enumerate(shown):
        left, base, parts = _across(max(pitch * index + (pitch - width) / 2, 0)), 0.0, []
        for style, size in column.parts.items():
            if size > 0:
                parts.append(
                    tag(f"rect.{style}", x=left, y=y(base + size), width=_across(width), height=y(0) - y(size))
                )
                base += size
        target = tag("rect.hover", x=_across(pitch * index), y=_TOP, width=_across(pitch), height=y(0) - _TOP)
        marks.append(tag("g", tag("title", column.tip), parts, target))
    across += f", largest of each {group}" if group > 1 else ""
    caption = tag("text.middle", across, x=_across(0.5), y=height - 14)
    return _svg(height, f"{up.title} by {across}", _grid(y), marks, _level_rules(rules, y), caption)


def scatter_chart(
    dots: Sequence[Dot], across: Axis, up: Axis, x_rules: Sequence[Rule] = (), y_rules: Sequence[Rule] = ()
) -> Markup:
    height = 300
    x, x_rules = _fitted(across, [dot.x for dot in dots], x_rules, 0, 1)
    y, y_rules = _fitted(up, [dot.y for dot in dots], y_rules, height - _BELOW - 4, _TOP + 8)
    floor = y(y.ticks[0])
    ticks = [tag("text.middle", x.label(tick), x=_across(x(tick)), y=floor + 16) for tick in x.ticks]
    caption = tag("text.middle", across.title, x=_across(0.5), y=height - 4)
    uprights = [
        (
            tag(f"line.{rule.style}", x1=_across(x(rule.value)), x2=_across(x(rule.value)), y1=_TOP, y2=floor),
            _beside(f"text.{rule.style}", rule.label, x(rule.value), _TOP + 4 + 14 * index, 5),
        )
        for index, rule in enumerate(x_rules)
    ]
    marks = [
        tag(
            f"circle.{dot.style}",
            tag("title", dot.tip),
            cx=_across(x(dot.x)),
            cy=y(dot.y),
            r=7 if dot.style == "chosen" else 5,
        )
        for dot in sorted(dots, key=lambda dot: (dot.style == "chosen", bool(dot.label)))
    ]
    labels = [
        _beside("text.label", dot.label, x(dot.x), y(dot.y) + (18 if dot.style == "chosen" else -8), 6)
        for dot in dots
        if dot.label
    ]
    title = f"{up.title} against {across.title}"
    return _svg(height, title, _grid(y), ticks, caption, uprights, _level_rules(y_rules, y), marks, labels)


def legend(entries: Mapping[str, str]) -> Markup:
    """The key to a chart. `entries` gives the meaning of each CSS class."""
    return tag("p.legend", (tag("span", tag(f"i.{style}"), meaning) for style, meaning in entries.items()))


def _fitted(
    axis: Axis, values: list[float], rules: Sequence[Rule], start: float, end: float
) -> tuple[_Scale, list[Rule]]:
    near = [rule for rule in rules if rule.value <= _NEAR * max(values)]
    low, high = (pick([*values, *(rule.value for rule in near)]) for pick in (min, max))
    margin = 0.08 * (high - low) or 0.05 * high
    return _Scale(axis, max(low - margin, 0), high + margin, start, end), near


def _across(share: float) -> str:
    return f"{share:.2%}"


def _beside(element: str, text: str, x: float, y: float, gap: float) -> Markup:
    on_left = x > 0.5
    return tag(f"{element}.end" if on_left else element, text, x=_across(x), dx=-gap if on_left else gap, y=y)


def _grid(y: _Scale) -> list[Markup]:
    lines = [tag("line.grid", x1=0, x2="100%", y1=y(tick), y2=y(tick)) for tick in y.ticks]
    labels = [tag("text.end", y.label(tick), dx=-6, y=y(tick) + 4) for tick in y.ticks]
    return [*lines, *labels, tag("text", y.axis.title, dx=-50, y=12)]


def _level_rules(rules: Sequence[Rule], y: Callable[[float], float]) -> list[Markup]:
    lines = [tag(f"line.{r.style}", x1=0, x2="100%", y1=y(r.value), y2=y(r.value)) for r in rules]
    # At alternate ends, since two limits may lie close together.
    return lines + [
        _beside(f"text.{rule.style}", rule.label, 1 - index % 2, y(rule.value) - 4, 2)
        for index, rule in enumerate(rule for rule in rules if rule.label)
    ]


def _svg(height: int, title: str, *content: Markup | Sequence[Markup | Sequence[Markup]]) -> Markup:
    return tag("div.chart", tag("svg", content, height=height, role="img", aria_label=title))
