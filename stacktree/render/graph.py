"""The call-prefix tree as a networkx graph."""

from __future__ import annotations

import networkx

from stacktree.model.report import Report


def build_graph(report: Report) -> networkx.DiGraph[int]:
    graph: networkx.DiGraph[int] = networkx.DiGraph()
    nodes = report.tree.nodes
    for index, node in enumerate(nodes):
        place = {"function": node.location.function, "file": node.location.file, "line": node.location.line}
        graph.add_node(index, **place, ranks=str(node.members.ranks), count=len(node.members), suspect=node.suspect)
    for index, node in enumerate(nodes):
        graph.add_edges_from((index, child, {"ranks": graph.nodes[child]["ranks"]}) for child in node.children)
    return graph
