"""The call-prefix tree as a networkx graph."""

from __future__ import annotations

import networkx

from stacktree.model.report import Report


def build_graph(report: Report) -> networkx.DiGraph[int]:
    graph: networkx.DiGraph[int] = networkx.DiGraph()
    nodes = report.tree.nodes
    for index, node in enumerate(nodes):
        graph.add_node(
            index,
            function=node.location.function,
            file=node.location.file,
            line=node.location.line,
            ranks=str(node.members.ranks),
            count=len(node.members),
            suspect=node.suspect,
        )
    for index, node in enumerate(nodes):
        for child in node.children:
            graph.add_edge(index, child, ranks=graph.nodes[child]["ranks"])
    return graph
