"""Column and scatter charts as inline SVG, with the browser's own tooltips."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from npu_gate.report.html.markup import Markup, tag

MAX_COLUMNS = 240
_WIDTH, _LEFT, _RIGHT, _TOP, _BELOW = 640, 62, 12, 16, 36
_NEAR = 1.6  # a limit further than this from the data would flatten the chart, so it is left off


@dataclass(frozen=True)
class Axis:
    title: str
    binary: bool = False
    """Whether it counts bytes."""


@dataclass(frozen=True)
class Column:
    parts: Mapping[str, float]
    """Heights from the bottom up, by CSS class."""
    tip: str

    @property
    def height(self) -> float:
        return sum(self.parts.values())


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    style: str
    tip: str
    label: str = ""


@dataclass(frozen=True)
class Rule:
    value: float
    label: str
    style: str = "limit"


class _Scale:
    """Round ticks that span `low` to `high`, and the pixel of each value."""

    def __init__(self, axis: Axis, low: float, high: float, start: float, end: float) -> None:
        units = {"MiB": 2**20, "KiB": 2**10, "B": 1} if axis.binary else {"M": 10**6, "k": 10**3, "": 1}
        self.suffix, self.unit = next((name, size) for name, size in units.items() if high >= 2 * size or size == 1)
        rough = ((high - low) or abs(high) or 1) / self.unit / 5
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
    """With more columns than can be seen, each stands for the tallest of its neighbours, so no peak is lost."""
    height, group = 230, math.ceil(len(columns) / MAX_COLUMNS)
    shown = [max(columns[at : at + group], key=lambda c: c.height) for at in range(0, len(columns), group)]
    tallest = max(column.height for column in shown)
    rules = [rule for rule in rules if rule.value <= _NEAR * tallest]
    y = _Scale(up, 0, max([tallest, *(rule.value for rule in rules)]), height - _BELOW, _TOP)
    pitch = (_WIDTH - _LEFT - _RIGHT) / len(shown)
    width = min(pitch * 0.82, 44) if pitch > 5 else pitch + 0.3
    marks = []
    for index, column in enumerate(shown):
        left, base, parts = _LEFT + pitch * index + (pitch - width) / 2, 0.0, []
        for style, size in column.parts.items():
            if size > 0:
                parts.append(tag(f"rect.{style}", x=left, y=y(base + size), width=width, height=y(0) - y(size)))
                base += size
        target = tag("rect.hover", x=_LEFT + pitch * index, y=_TOP, width=pitch, height=y(0) - _TOP)
        marks.append(tag("g", tag("title", column.tip), parts, target))
    across += f" (each column is the largest of {group})" if group > 1 else ""
    caption = tag("text.middle", across, x=(_LEFT + _WIDTH) / 2, y=height - 14)
    return _svg(height, f"{up.title} by {across}", _grid(y), marks, _level_rules(rules, y), caption)


def scatter_chart(
    dots: Sequence[Dot], across: Axis, up: Axis, x_rules: Sequence[Rule] = (), y_rules: Sequence[Rule] = ()
) -> Markup:
    height = 300
    x, x_rules = _fitted(across, [dot.x for dot in dots], x_rules, _LEFT, _WIDTH - _RIGHT - 20)
    y, y_rules = _fitted(up, [dot.y for dot in dots], y_rules, height - _BELOW - 4, _TOP + 8)
    floor = y(y.ticks[0])
    ticks = [tag("text.middle", x.label(tick), x=x(tick), y=floor + 16) for tick in x.ticks]
    titles = tag("text.middle", across.title, x=(_LEFT + _WIDTH) / 2, y=height - 4), tag("text", up.title, x=4, y=11)
    uprights = [
        (
            tag(f"line.{rule.style}", x1=x(rule.value), x2=x(rule.value), y1=_TOP, y2=floor),
            _beside(f"text.{rule.style}", rule.label, x(rule.value), _TOP + 4 + 14 * index, 5),
        )
        for index, rule in enumerate(x_rules)
    ]
    marks = [
        tag(f"circle.{dot.style}", tag("title", dot.tip), cx=x(dot.x), cy=y(dot.y), r=7 if dot.label else 4.5)
        for dot in sorted(dots, key=lambda dot: bool(dot.label))
    ]
    labels = [
        _beside("text.label", dot.label, x(dot.x), y(dot.y) + (18 if dot.style == "chosen" else -10), 8)
        for dot in dots
        if dot.label
    ]
    title = f"{up.title} against {across.title}"
    return _svg(height, title, _grid(y), ticks, titles, uprights, _level_rules(y_rules, y), marks, labels)


def legend(entries: Mapping[str, str]) -> Markup:
    """`entries` gives the meaning of each CSS class."""
    return tag("p.legend", (tag("span", tag(f"i.{style}"), meaning) for style, meaning in entries.items()))


def _fitted(
    axis: Axis, values: list[float], rules: Sequence[Rule], start: float, end: float
) -> tuple[_Scale, list[Rule]]:
    near = [rule for rule in rules if rule.value <= _NEAR * max(values)]
    low, high = (pick([*values, *(rule.value for rule in near)]) for pick in (min, max))
    margin = 0.08 * (high - low) or 0.05 * high
    return _Scale(axis, max(low - margin, 0), high + margin, start, end), near


def _beside(element: str, text: str, x: float, y: float, gap: float) -> Markup:
    on_left = x > 0.7 * _WIDTH
    return tag(f"{element}.end" if on_left else element, text, x=x - gap if on_left else x + gap, y=y)


def _grid(y: _Scale) -> list[Markup]:
    lines = [tag("line.grid", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y(tick), y2=y(tick)) for tick in y.ticks]
    return lines + [tag("text.end", y.label(tick), x=_LEFT - 6, y=y(tick) + 4) for tick in y.ticks]


def _level_rules(rules: Sequence[Rule], y: Callable[[float], float]) -> list[Markup]:
    right = _WIDTH - _RIGHT
    lines = [tag(f"line.{r.style}", x1=_LEFT, x2=right, y1=y(r.value), y2=y(r.value)) for r in rules]
    # Staggered, since two limits may lie close together.
    return lines + [
        tag(f"text.end.{rule.style}", rule.label, x=right - 190 * index, y=y(rule.value) - 4)
        for index, rule in enumerate(rule for rule in rules if rule.label)
    ]


def _svg(height: int, title: str, *content: Markup | Sequence[Markup | Sequence[Markup]]) -> Markup:
    return tag("svg", content, viewBox=f"0 0 {_WIDTH} {height}", role="img", aria_label=title)
