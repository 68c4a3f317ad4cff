"""Where the stand-ins are, and snapshots with evidence added to their nodes."""

from pathlib import Path

from msgspec.structs import replace

from stacktree.model.stacks import View
from tests.verdict.build import job, thread

STAND_INS = Path(__file__).parent / "stand_ins"
SOURCES = {30: "total = loss.item()", 31: "y = model(x)"}


def at_line(line):
    return View((thread(f"train.py:main:{line}"),))


def gpu_job(views, **settings):
    return job(views, **{"per_node": 4, "gpu": True, "sources": SOURCES} | settings)


def with_nodes(snapshot, **fields):
    """Each field is a function of the node."""
    nodes = (replace(node, **{name: make(node) for name, make in fields.items()}) for node in snapshot.nodes)
    return replace(snapshot, nodes=tuple(nodes))
