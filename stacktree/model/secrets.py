"""A snapshot that is safe to pass around."""

from __future__ import annotations

import dataclasses
from functools import lru_cache

from msgspec.structs import asdict, replace

from stacktree.agent.sample.masking import masked, masked_code
from stacktree.model.event_facts import EventFacts
from stacktree.model.recorders import Event
from stacktree.model.snapshot import Job, Node, Snapshot


def without_secrets(snapshot: Snapshot) -> Snapshot:
    """Return the snapshot with masks in its source lines, log lines, messages and target."""
    sources = {}
    for file, lines in snapshot.sources.items():
        sources[file] = {line: masked_code(statement) for line, statement in lines.items()}
    return replace(
        snapshot,
        job=_job(snapshot.job),
        nodes=tuple(map(_node, snapshot.nodes)),
        sources=sources,
        notes=tuple(map(masked, snapshot.notes)),
        events=tuple(map(_event, snapshot.events)),
    )


def _job(job: Job) -> Job:
    target = job.target
    if target is None:
        return job
    target = dataclasses.replace(
        target,
        exec=target.exec and masked(target.exec),
        match=target.match and masked(target.match),
        srun_flags=tuple(map(masked, target.srun_flags)),
    )
    return replace(job, target=target)


def _node(node: Node) -> Node:
    return replace(node, problem=masked(node.problem)) if node.problem else node


def _event(event: Event) -> Event:
    return replace(event, text=masked(event.text), facts=_facts(event.facts))


@lru_cache(maxsize=1024)
def _facts(facts: EventFacts) -> EventFacts:
    texts = {name: masked(value) for name, value in asdict(facts).items() if isinstance(value, str)}
    unparsed = tuple((name, masked(text)) for name, text in facts.unparsed)
    return replace(facts, **texts, unparsed=unparsed)
