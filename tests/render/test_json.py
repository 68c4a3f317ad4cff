import json

from stacktree import render
from tests.render import reports


def test_the_contract():
    document = json.loads(render(reports.straggler(), "json"))
    assert (document["format_version"], document["world_size"], document["ranks_seen"]) == (1, 512, "0-511")
    assert document["verdict"] == {
        "status": "hung",
        "kind": "straggler",
        "suspects": "137",
        "hosts": "gpu018",
        "confidence": "high",
        "processes": [{"rank": 137, "host": "gpu018", "pid": 15102, "label": "python train.py"}],
        "summary": "Rank 137 on gpu018 is waiting for a DataLoader worker; the others wait for it in all_reduce.",
        "evidence": ["It is the only rank not waiting for a peer."],
        "next_steps": [reports.COMMAND],
        "waited_seconds": None,
        "exclude": "",
    }
    waiting = document["classes"][1]
    assert (waiting["ranks"], waiting["state"], waiting["suspect"]) == ("0-136,138-511", "collective", False)
    assert waiting["frames"][0] == {"function": "<module>", "file": "/home/a/train.py", "line": 80}
    assert len(waiting["frames"]) == len(reports.ALL_REDUCE)


def test_a_report_without_ranks():
    document = json.loads(render(reports.empty(), "json"))
    assert (document["world_size"], document["ranks_seen"], document["classes"]) == (None, "", [])
    assert document["problems"] == [{"ranks": "", "hosts": "gpu001", "reason": "no answer in 15 s"}]


def test_nothing_is_folded():
    assert len(json.loads(render(reports.all_different(500), "json"))["classes"]) == 500
    waits = json.loads(render(reports.deadlock(40), "json"))["waits"]
    assert len(waits) == 41
    assert {"ranks": "39", "waits_for": "0", "operation": "recv", "in_cycle": True} in waits


def test_hostile_text_comes_back_as_it_went_in():
    output = render(reports.hostile(reports.HOSTILE + "\x7f\U0001f600"), "json")
    assert output.decode("ascii").replace("\n", "").isprintable()
    name = json.loads(output)["classes"][0]["frames"][-1]["function"]
    assert name == reports.HOSTILE.replace("\udc80", "?") + "\x7f\U0001f600"
