"""The picture as PNG, for chats and trackers that show no SVG."""

from stacktree.model.report import Report
from stacktree.render import dot
from stacktree.render.graphviz import draw, has_fonts


def render(report: Report) -> bytes:
    if has_fonts():
        return draw(dot.render(report), "png", dpi=144)
    return draw(dot.render(report), "png:gd")  # GD has bitmap letters built in
