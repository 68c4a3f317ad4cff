"""The public Python API, as docs/api.md describes it."""

import json
import sys

import networkx
import pytest

import stacktree
from tests.corpus.cases import recording


def test_the_exported_names_are_these():
    functions = {"analyze", "attach", "enable", "load", "render", "tree_graph"}
    assert set(stacktree.__all__) == functions | {"StacktreeError", "UsageError", "checks"}
    assert all(callable(getattr(stacktree, name)) for name in functions)


def test_a_verdict_has_the_documented_fields():
    report = stacktree.analyze(stacktree.load(recording("majority_stuck")))
    verdict = report.verdict
    assert (list(verdict.suspects), len(verdict.suspects), 0 in verdict.suspects) == ([1, 2, 3], 3, False)
    saved = json.loads(stacktree.render(report, "json"))["verdict"]
    for name in ("status", "kind", "confidence", "suspects", "hosts", "summary"):
        assert str(getattr(verdict, name)) == saved[name]
    assert (list(verdict.evidence), list(verdict.next_steps)) == (saved["evidence"], saved["next_steps"])


def test_the_tree_as_a_graph():
    graph = stacktree.tree_graph(stacktree.analyze(stacktree.load(recording("sleep_straggler"))))
    assert networkx.is_arborescence(graph)
    assert graph.nodes[0]["ranks"] == "0-3"
    leaves = [graph.nodes[node] for node in graph if not graph.out_degree(node)]
    assert [(node["function"], node["ranks"], node["count"], node["suspect"]) for node in leaves] == [
        ("load_batch", "2", 1, True),
        ("all_reduce", "0-1,3", 3, False),
    ]
    assert {ranks for _, _, ranks in graph.edges(data="ranks")} == {"0-3", "2", "0-1,3"}


@pytest.mark.live
def test_attach_returns_a_snapshot_and_writes_nothing(start_job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "import stacktree, time\nstacktree.enable()\ndef nap(): print('ready'); time.sleep(999)\nnap()"
    job = start_job(sys.executable, "-c", script, env={"RANK": 0, "WORLD_SIZE": 1})
    job.wait_for_output("ready")
    report = stacktree.analyze(stacktree.attach(pids=[job.pid], samples=1))
    assert b"nap" in stacktree.render(report, "folded")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("settings", [{"samples": 0}, {"interval": -1}, {"timeout": float("nan")}])
def test_attach_refuses_an_impossible_window(settings):
    with pytest.raises(stacktree.UsageError):
        stacktree.attach(pids=[999_999_999], **settings)
