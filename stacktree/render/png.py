"""The picture as PNG, for chats and trackers that show no SVG."""

from stacktree.model.errors import StacktreeError
from stacktree.model.report import Report
from stacktree.render import dot
from stacktree.render.graphviz import draw, has_fonts


def render(report: Report) -> bytes:
    if not has_fonts():
        raise StacktreeError(
            "Cannot draw a PNG: this machine has no fonts.",
            "Use --format svg, which needs none, or put a .ttf file in ~/.local/share/fonts.",
        )
    return draw(dot.render(report), "png", dpi=144)
