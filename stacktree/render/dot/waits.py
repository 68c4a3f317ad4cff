"""The wait-for graph in the picture: an arrow from those who wait to those they wait for."""

from __future__ import annotations

from collections.abc import Iterator

from stacktree.model.ranks import Members
from stacktree.model.report import Report, Wait
from stacktree.render import words
from stacktree.render.dot.markup import ALARM, GREY, RULE, Font, arrow, cell, key, panel, statement, table, tooltip
from stacktree.render.leading import leading_waits
from stacktree.render.palette import Swatch
from stacktree.render.safe import clip

WAITS, WAITS_OF_MANY = 6, 3


def wait_graph(report: Report, colours: dict[int, Swatch]) -> list[str]:
    if not report.waits:
        return []
    head, tail = leading_waits(report.waits, WAITS if len(report.waits) <= WAITS else WAITS_OF_MANY)
    shown = head + tail
    groups = dict.fromkeys(group for wait in shown for group in (wait.waiter, wait.awaited))
    names = {group: f"w{number}" for number, group in enumerate(groups)}
    body = [
        _group(name, group, _is_suspect(group, report), _keys(group, report, colours)) for group, name in names.items()
    ]
    body += [_edge(wait, names) for wait in shown]
    body += _gap(report.waits, shown, names)
    return panel("waits", words.waits_title(report.waits), body)


def _is_suspect(group: Members, report: Report) -> bool:
    unranked = {name for each in report.classes if each.suspect for name in each.members.unranked}
    return group.ranks <= report.verdict.suspects and unranked.issuperset(group.unranked)


def _keys(group: Members, report: Report, colours: dict[int, Swatch]) -> str:
    """The letters of the classes that these ranks are in."""
    present = (swatch for index, swatch in colours.items() if group.ranks & report.classes[index].members.ranks)
    return "".join(key(swatch, width=18) for swatch in present)


def _group(name: str, group: Members, suspect: bool, keys: str) -> str:
    text = keys + cell(words.who(group, 24), Font(colour=ALARM, bold=True) if suspect else Font(), 40, align="center")
    return statement(
        name,
        label=f"<{table([text])}>",
        shape="box",
        style='"rounded,filled"',
        height=0.35,
        margin=0.07,
        color=f'"{ALARM if suspect else RULE}"',
        fillcolor='"#fff6ef"' if suspect else '"#f7f8fa"',
        penwidth=3 if suspect else 1,
        tooltip=tooltip([words.who(group, 8000)]),
    )


def _edge(wait: Wait, names: dict[Members, str]) -> str:
    tip = tooltip([f"{words.who(wait.waiter)} waiting for {words.who(wait.awaited)}", wait.operation])
    return arrow(names[wait.waiter], names[wait.awaited], clip(wait.operation, 24), tip, wait.in_cycle)


def _gap(waits: tuple[Wait, ...], shown: list[Wait], names: dict[Members, str]) -> Iterator[str]:
    """One dashed box stands for the waits left out, so that a long ring still closes."""
    hidden = [wait for wait in waits if wait not in shown]
    if not hidden:
        return
    box = table([cell(f"... {words.count(len(hidden), 'more wait')}", Font())], border=1, color=RULE, style="dashed")
    yield statement("w_more", label=f"<{box}>", tooltip='"report.json has them all"')
    linked = [wait for wait in hidden if wait.in_cycle] or hidden
    links = [f"{names[wait.waiter]} -> w_more" for wait in linked if wait.waiter in names]
    links += [f"w_more -> {names[wait.awaited]}" for wait in linked if wait.awaited in names]
    yield from (statement(link, style="dashed", color=f'"{GREY}"') for link in dict.fromkeys(links))
