"""Graphviz's syntax. Text from a job reaches it only through `cell` and `tooltip`."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import NamedTuple

from stacktree.render.palette import INK, Swatch
from stacktree.render.safe import cells, clip

MONO = "DejaVu Sans Mono,Menlo,Consolas,monospace"
SANS = "DejaVu Sans,Verdana,sans-serif"
GREY, RULE, ALARM = "#5f6670", "#aab1ba", "#b8400b"
TOOLTIP_BYTES = 12_000  # older Graphviz refuses a string of more than 16 KiB


class Font(NamedTuple):
    size: int = 11
    colour: str = INK
    bold: bool = False
    face: str = MONO


def cell(text: str, font: Font, limit: int = 60, **attributes: object) -> str:
    """Return a cell of text with room reserved: the machine that lays it out may lack the reader's fonts."""
    text = clip(text, limit)
    room = {"width": width_of(text, font), "height": round(font.size * 1.5), "align": "left"}
    content = escape(text).replace("\\", "\\\\") or " "  # Graphviz would expand \N and \G even here
    content = f"<b>{content}</b>" if font.bold else f"{content}<b> </b>"  # unstyled text gets another baseline
    styled = f'<font face="{font.face}" point-size="{font.size}" color="{font.colour}">{content}</font>'
    return f"<td{_html_attributes(room | attributes)}>{styled}</td>"


def width_of(text: str, font: Font) -> int:
    """Return the room that the text needs, in points."""
    if font.face == MONO:
        letter_width = 0.61
    elif font.bold:
        letter_width = 0.64
    else:
        letter_width = 0.56
    return round(cells(text) * font.size * letter_width) + 8


def key(swatch: Swatch, **attributes: object) -> str:
    """Return a cell with a class's letter on its colour."""
    font = Font(colour=swatch.ink, bold=True)
    return cell(swatch.letter, font, 1, bgcolor=swatch.colour, align="center", **attributes)


def nested(inner: str, **attributes: object) -> str:
    """Return a cell that holds other markup, such as a table."""
    return f"<td{_html_attributes({'align': 'left'} | attributes)}>{inner}</td>"


def table(rows: Iterable[str], **attributes: object) -> str:
    """Return a table. Each row is its cells, joined."""
    defaults = {"border": 0, "cellborder": 0, "cellspacing": 0, "cellpadding": 2}
    body = "".join(f"\n    <tr>{row}</tr>" for row in rows)
    return f"<table{_html_attributes(defaults | attributes)}>{body}</table>"


def _html_attributes(attributes: dict[str, object]) -> str:
    return "".join(f' {name}="{value}"' for name, value in attributes.items())


def tooltip(lines: Iterable[str]) -> str:
    # Graphviz unescapes tooltips twice or thrice, by version, and passes `&name;` on to the SVG as it is.
    # Look-alikes for the two characters are safe in all of them.
    text = "\n".join(clip(line, TOOLTIP_BYTES) for line in lines)
    text = text.replace("\\", "\N{FULLWIDTH REVERSE SOLIDUS}").replace("&", "\N{FULLWIDTH AMPERSAND}")
    quoted = text.replace('"', '\\"').replace("\n", "\\n").encode()
    if len(quoted) > TOOLTIP_BYTES:
        quoted = quoted[:TOOLTIP_BYTES].rstrip(b"\\") + b"..."
    return f'"{quoted.decode(errors="ignore")}"'


def statement(subject: str, **attributes: object) -> str:
    """Return `subject [name=value];`. The values are already in DOT's syntax."""
    pairs = ", ".join(f"{name}={value}" for name, value in attributes.items())
    return f"  {subject} [{pairs}];"


def arrow(tail: str, head: str, label: str, tip: str, alarming: bool) -> str:
    font = Font(colour=ALARM if alarming else INK, bold=alarming)
    return statement(
        f"{tail} -> {head}",
        label=f"<{table([cell(label, font, 40)], cellpadding=4)}>",
        color=f'"{ALARM if alarming else GREY}"',
        penwidth=3 if alarming else 1.2,
        tooltip=tip,
        labeltooltip=tip,
    )


def panel(name: str, title: str, body: Iterable[str]) -> list[str]:
    label = table([cell(title, Font(colour=GREY, face=SANS), 100)])
    frame = statement(
        "graph", label=f"<{label}>", color='"#dde1e6"', style="rounded", margin=14, tooltip=tooltip([title])
    )
    return [f"  subgraph cluster_{name} {{", frame, *body, "  }"]
