"""The page's wait graph: boxes and arrows, with positions in pixels. Graphviz sees only sizes, never text."""

from __future__ import annotations

from contextlib import suppress
from itertools import product
from typing import Literal, NamedTuple

import msgspec

from stacktree.model.errors import StacktreeError
from stacktree.model.ranks import Members
from stacktree.model.report import Report, WaitEdge
from stacktree.render import graphviz, words
from stacktree.render.safe import cells
from stacktree.render.wait_order import (
    decisive_waits,
    links_to_the_rest,
    nodes_of,
    operation_lines,
    short_lines,
    suspect_nodes,
    waits_from_the_root,
)
from stacktree.util.words import count

WAIT_LIMITS = (40, 28, 20, 12, 8)  # tried in turn; the list under the graph has all waits
ROOM_WIDTH, ROOM_HEIGHT = 930, 820  # about one screen of a laptop, which may scale it down a little
LETTER_WIDTH, SMALL_LETTER_WIDTH = 7.3, 6.7
PADDING = 6
POINTS_PER_INCH = 72  # one of Graphviz's points is one pixel here

Point = tuple[float, float]
ArrowStyle = Literal["plain", "decisive", "rest"]


class Box(msgspec.Struct):
    members: Members
    title: str
    doing: list[str]  # lines
    root: bool = False
    rest: bool = False  # stands for the waits that are not drawn
    x: float = 0
    y: float = 0

    @property
    def width(self) -> int:
        widths = [cells(line) * SMALL_LETTER_WIDTH for line in self.doing]
        return round(max([cells(self.title) * LETTER_WIDTH, *widths])) + 18

    @property
    def height(self) -> int:
        return 28 + 15 * len(self.doing)


class BoxLink(NamedTuple):
    tail: int  # indices of boxes
    head: int
    style: ArrowStyle


class Arrow(msgspec.Struct):
    curve: list[Point]  # of a Bézier spline
    tip: Point
    style: ArrowStyle


class Drawing(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    arrows: list[Arrow]


def draw_waits(report: Report) -> Drawing:
    """Return as much of the graph as fits, with its root at the left or else at the top."""
    drawing = Drawing(0, 0, [], [])
    if not report.waits:
        return drawing
    waits = waits_from_the_root(report)
    with suppress(StacktreeError):  # without Graphviz, the page lists the waits
        for limit, direction in product(WAIT_LIMITS, ("LR", "TB")):
            drawing = _lay_out(*_graph(report, waits, limit), direction)
            if drawing.width <= ROOM_WIDTH and drawing.height <= ROOM_HEIGHT:
                break
    return drawing


def _graph(report: Report, waits: list[WaitEdge], limit: int) -> tuple[list[Box], list[BoxLink]]:
    shown, hidden = waits[:limit], waits[limit:]
    nodes = nodes_of(shown)
    boxes = _boxes(report, waits, nodes)
    index = {node: number for number, node in enumerate(nodes)}
    decisive = decisive_waits(report)
    links = []
    for wait in shown:
        style: ArrowStyle = "decisive" if wait in decisive else "plain"
        links.append(BoxLink(index[wait.waiter], index[wait.awaited], style))
    if hidden:
        rest = len(boxes)
        boxes.append(_box_for_the_rest(hidden))
        heads, tails = links_to_the_rest(shown, hidden)
        links += [BoxLink(rest, index[head], "rest") for head in heads]
        links += [BoxLink(index[tail], rest, "rest") for tail in tails]
    return boxes, list(dict.fromkeys(links))


def _boxes(report: Report, waits: list[WaitEdge], nodes: list[Members]) -> list[Box]:
    roots = set(suspect_nodes(report))
    operations = operation_lines(waits)
    boxes = []
    for node in nodes:
        doing = operations[node] if node in operations else short_lines(_class_labels(node, report))
        if node in roots and not doing:
            doing = ["suspect"]
        boxes.append(Box(node, words.who(node, 20), doing, root=node in roots))
    return boxes


def _box_for_the_rest(hidden: list[WaitEdge]) -> Box:
    waiters = Members.union(wait.waiter for wait in hidden)
    return Box(waiters, count(len(hidden), "more wait"), [words.who(waiters, 20)], rest=True)


def _class_labels(node: Members, report: Report) -> str:
    """Return what these ranks do, if they have stacks."""
    labels = (rank_class.label for rank_class in report.classes if rank_class.members.ranks & node.ranks)
    return ", ".join(dict.fromkeys(labels))


class _PlacedNode(msgspec.Struct):
    name: str
    pos: str  # of its centre: "x,y"


class _PlacedEdge(msgspec.Struct):
    id: str
    pos: str  # "s,x,y x,y x,y...": the arrow's tip, then the spline that starts there


class _PlacedGraph(msgspec.Struct):
    bb: str  # "0,0,width,height"
    objects: list[_PlacedNode]
    edges: list[_PlacedEdge]


def _lay_out(boxes: list[Box], links: list[BoxLink], direction: str) -> Drawing:
    source = _dot(boxes, links, direction)
    placed = msgspec.json.decode(graphviz.draw(source.encode(), "json0"), type=_PlacedGraph)
    _, _, width, height = map(float, placed.bb.split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(",")[-2:])
        return round(x + PADDING, 1), round(height - y + PADDING, 1)  # Graphviz's y goes up

    placed_boxes = []
    for node in placed.objects:
        box = boxes[int(node.name)]
        x, y = point(node.pos)
        placed_boxes.append(msgspec.structs.replace(box, x=x - box.width / 2, y=y - box.height / 2))
    arrows = []
    for edge in placed.edges:
        tip, *curve = map(point, edge.pos.split())
        arrows.append(Arrow(curve[::-1], tip, links[int(edge.id)].style))
    return Drawing(width + 2 * PADDING, height + 2 * PADDING, placed_boxes, arrows)


def _dot(boxes: list[Box], links: list[BoxLink], direction: str) -> str:
    """Return the graph in DOT. Its edges start at the awaited ranks, so that Graphviz puts the root first."""
    deep = len(links) > 8 and direction == "TB"
    lines = [
        f"graph [rankdir={direction}, nodesep=0.16, ranksep={0.28 if deep else 0.5}]",
        'node [shape=box, fixedsize=true, label=""]',
        "edge [dir=back, arrowsize=0.8]",
    ]
    for number, box in enumerate(boxes):
        lines.append(f"{number} [width={box.width / POINTS_PER_INCH}, height={box.height / POINTS_PER_INCH}]")
    lines += [f"{link.head} -> {link.tail} [id={number}]" for number, link in enumerate(links)]
    return "digraph {\n" + "\n".join(lines) + "\n}"
