"""The picture, in Graphviz's language: the verdict and a legend on top, then the tree beside the waits."""

from __future__ import annotations

from stacktree.model.report import Report
from stacktree.render.dot.heading import heading
from stacktree.render.dot.markup import MONO, statement, tooltip
from stacktree.render.dot.tree import TreeDrawing
from stacktree.render.dot.waits import wait_graph
from stacktree.render.palette import swatches


def render(report: Report) -> bytes:
    colours = swatches(report.classes)
    tree = TreeDrawing(report, colours)
    lines = [
        "digraph stacktree {",
        statement(
            "graph", rankdir="LR" if tree.sideways else "TB", bgcolor="white", pad=0.25, nodesep=0.3, ranksep=0.25
        ),
        statement("graph", fontname=f'"{MONO}"', labelloc="t", labeljust="l"),
        statement("node", fontname=f'"{MONO}"', shape="plain"),
        statement("edge", fontname=f'"{MONO}"', arrowsize=0.7),
        *tree.statements(),
        *wait_graph(report, colours, beside_tree=bool(report.traces)),
        # Last, or the clusters would inherit them.
        statement("graph", label=f"<{heading(report, colours)}>", tooltip=tooltip([report.verdict.summary])),
        "}\n",
    ]
    return "\n".join(lines).encode()
