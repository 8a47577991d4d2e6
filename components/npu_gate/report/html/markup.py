"""Elements in which a plain string is always text. A template engine would spend longer compiling than this runs."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import TypeAlias

from npu_gate.report.wording import printable, short_name


class Markup(str):
    """HTML that was made here, and so is not escaped again."""

    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"


def join(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(escape(printable(content)))
    return Markup("".join(map(join, content or ())))


def tag(element: str, /, *content: Content, **attributes: str | float | None) -> Markup:
    """An element, which may carry classes, as in "td.n". An underscore in an attribute's name stands for a hyphen."""
    name, *classes = element.split(".")
    written = f' class="{" ".join(classes)}"' if classes else ""
    for key, value in attributes.items():
        if value is not None:
            written += f' {key.replace("_", "-")}="{join(value) if isinstance(value, str) else round(value, 1)}"'
    return Markup(f"<{name}{written}>{join(content)}</{name}>")


def page(title: str, *parts: Content) -> str:
    """A whole document, with the style sheet in it."""
    metadata = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        """content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">"""
    )
    style = Markup(Path(__file__).with_name("style.css").read_text(encoding="utf-8"))
    head = tag("head", metadata, tag("title", title), tag("style", style))
    body = tag("body", tag("main", ((part, Markup("\n")) for part in parts)))
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def table(head: Sequence[str], rows: Iterable[Sequence[Content]], alignments: str) -> Markup:
    """A table. `alignments` has a "<" or a ">" for each column."""
    styles = [".n" if side == ">" else "" for side in alignments]

    def line(cell: str, contents: Sequence[Content]) -> Markup:
        return tag("tr", (tag(cell + style, content) for style, content in zip(styles, contents, strict=True)))

    body = tag("tbody", (line("td", row) for row in rows))
    return tag("div.scroll", tag("table", tag("thead", line("th", head)), body))


def facts(pairs: Iterable[tuple[str, Content]]) -> Markup:
    return tag("dl", ((tag("dt", term), tag("dd", value)) for term, value in pairs if value))


def section(title: str, *content: Content) -> Markup:
    return tag("section", tag("h2", title), content)


def folded(summary: str, *content: Content) -> Markup:
    return tag("details", tag("summary", summary), content)


def name(text: str) -> Markup:
    """A layer's or a tensor's name, which shows in full on hovering."""
    short = short_name(text)
    return tag("code", short, title=None if short == text else text[:1000])


def with_names(text: str) -> Markup:
    """Text in which layers' names stand between single quotes."""
    parts = re.split(r"(?<!\w)'(.+?)'(?!\w)", text)
    return join(name(part) if index % 2 else part for index, part in enumerate(parts))


def sentence(text: str) -> Markup:
    """Text in which options and commands stand between backticks."""
    parts = text.split("`")
    return join(tag("code", part) if i % 2 else part for i, part in enumerate(parts)) if len(parts) % 2 else join(text)
