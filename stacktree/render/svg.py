"""The picture as SVG. Its text is set by the viewer, so the machine that makes it needs no fonts."""

from stacktree.model.report import Report
from stacktree.render import dot
from stacktree.render.graphviz import draw


def render(report: Report) -> bytes:
    return draw(dot.render(report), "svg")
