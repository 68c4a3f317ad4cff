"""`check collectives` under srun, on nodes whose network is really slowed or cut."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import STACKTREE, require, wait_for

pytestmark = [pytest.mark.live, pytest.mark.lab]


@pytest.fixture
def folder(lab):
    path = Path(tempfile.mkdtemp(dir=lab.home))
    path.chmod(0o777)
    return path


def submit(lab, folder, options, env):
    settings = " ".join(f"{name}='{value}'" for name, value in env.items())
    check = f"{STACKTREE} check collectives -o out {options}"
    return lab.submit(f"cd {folder}; {settings} srun {check}; echo exit $?", "--nodelist=node[1-3]", "--nodes=3")


def result_in(folder):
    wait_for((folder / "out" / "check.json").exists, "the check's result")
    return json.loads((folder / "out" / "check.json").read_text())


@contextmanager
def slowed(lab, node):
    require("tc")
    lab.output("sh", "-c", "tc qdisc add dev eth0 root tbf rate 2mbit burst 2kb latency 1s", user="root", host=node)
    try:
        yield
    finally:
        lab.output("tc", "qdisc", "del", "dev", "eth0", "root", user="root", host=node)


def test_a_slow_node_is_named(lab, folder):
    with slowed(lab, "node2"):
        job = submit(lab, folder, "--max-size 8K", {})
        lab.wait_for_log(job, "exit ")
    [problem] = result_in(folder)["problems"]
    assert (problem["kind"], problem["ranks"], problem["hosts"]) == ("slow", "1", "node2")
    assert "Host node2 (rank 1) is slow" in lab.log(job)
    assert "exit 3" in lab.log(job)


def test_a_node_that_is_cut_off_is_named(lab, folder, fault):
    submit(lab, folder, "--max-size 1K --timeout 4", fault("pauses 2", LINE_UP=3))
    wait_for((folder / "paused").exists, "rank 2 to reach its first collective")
    with lab.cut("node3"):
        (folder / "paused").unlink()
        document = result_in(folder)
    problem = document["problems"][0]
    assert (problem["kind"], problem["ranks"], problem["hosts"]) == ("missing-rank", "2", "node3")
    assert document["verdict"]["hosts"] == "node3"
