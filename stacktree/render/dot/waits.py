"""The wait-for graph in the picture: an arrow from those who wait to those they wait for."""

from __future__ import annotations

from collections import Counter

from stacktree.model.ranks import Members
from stacktree.model.report import Report, WaitEdge
from stacktree.render import words
from stacktree.render.dot.markup import ALARM, GREY, RULE, Font, cell, key, nested, panel, statement, table, tooltip
from stacktree.render.palette import INK, WHITE, Swatch
from stacktree.render.wait_order import (
    decisive_waits,
    links_to_the_rest,
    nodes_of,
    operation_lines,
    suspect_nodes,
    waits_from_the_root,
)
from stacktree.util.words import count

# The most waits in a row, and the most waiters side by side, that stay legible on a page.
ROOM_BESIDE_TREE = (4, 3)
ROOM_ALONE = (8, 7)


def wait_graph(report: Report, colours: dict[int, Swatch], beside_tree: bool) -> list[str]:
    if not report.waits:
        return []
    waits = waits_from_the_root(report)
    shown = _those_that_fit(waits, *(ROOM_BESIDE_TREE if beside_tree else ROOM_ALONE))
    roots = set(suspect_nodes(report))
    decisive = decisive_waits(report)
    names = {node: f"w{number}" for number, node in enumerate(nodes_of(shown))}
    operations = operation_lines(waits)
    body = []
    for node, name in names.items():
        keys = _keys(node, report, colours)
        body.append(_box(name, node, keys, operations.get(node, []), is_root=node in roots))
    body += [_edge(wait, names, wait in decisive) for wait in shown]
    body += _rest(shown, waits[len(shown) :], names)
    return panel("waits", words.waits_title(report.waits), body)


def _those_that_fit(waits: list[WaitEdge], longest_chain: int, widest_level: int) -> list[WaitEdge]:
    """Return the first waits. A waiter's level is its distance from the root."""
    levels: dict[Members, int] = {}
    widths: Counter[int] = Counter()
    # The last wait always fits: it takes no more room than the box that would stand for it.
    for number, wait in enumerate(waits[:-1]):
        level = levels.setdefault(wait.awaited, 0) + 1
        if wait.waiter not in levels:
            levels[wait.waiter] = level
            widths[level] += 1
        too_large = levels[wait.waiter] > longest_chain or widths[level] > widest_level
        too_many = number >= longest_chain * widest_level
        if too_large or too_many:
            return waits[:number]
    return waits


def _keys(node: Members, report: Report, colours: dict[int, Swatch]) -> str:
    """Return the cells with the letters of the classes that these ranks are in."""
    keys = []
    for index, swatch in colours.items():
        if node.ranks & report.classes[index].members.ranks:
            keys.append(key(swatch, fixedsize="true", width=22, height=22))
    return "".join(keys)


def _box(name: str, node: Members, keys: str, operation: list[str], is_root: bool) -> str:
    title = cell(words.who(node, 24), Font(colour=WHITE if is_root else INK, bold=True), 40, align="center")
    rows = [nested(table([keys + title]), align="center")]
    rows += [cell(line, Font(9, WHITE if is_root else GREY), align="center") for line in operation]
    return statement(
        name,
        label=f"<{table(rows, cellpadding=0)}>",
        shape="box",
        style='"rounded,filled"',
        height=0.35,
        margin=0.07,
        color=f'"{ALARM if is_root else RULE}"',
        fillcolor=f'"{ALARM}"' if is_root else '"#f7f8fa"',
        tooltip=tooltip([words.who(node, 8000)]),
    )


def _edge(wait: WaitEdge, names: dict[Members, str], stands_out: bool) -> str:
    tip = tooltip([f"{words.who(wait.waiter)} waiting for {words.who(wait.awaited)}", wait.operation])
    return statement(
        f"{names[wait.waiter]} -> {names[wait.awaited]}",
        color=f'"{ALARM if stands_out else GREY}"',
        penwidth=3 if stands_out else 1.2,
        label='" "',  # for the room that the tree's arrows have
        tooltip=tip,
    )


def _rest(shown: list[WaitEdge], hidden: list[WaitEdge], names: dict[Members, str]) -> list[str]:
    """Return one dashed box that stands for the waits left out, and its arrows."""
    if not hidden:
        return []
    box = table([cell(f"... {count(len(hidden), 'more wait')}", Font())], border=1, color=RULE, style="dashed")
    heads, tails = links_to_the_rest(shown, hidden)
    links = [f"w_more -> {names[head]}" for head in heads]
    links += [f"{names[tail]} -> w_more" for tail in tails]
    arrows = [statement(link, style="dashed", color=f'"{GREY}"') for link in links]
    return [statement("w_more", label=f"<{box}>", tooltip='"report.html shows all waits"'), *arrows]
