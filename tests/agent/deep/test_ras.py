"""--ras against a server of our own on a free port, and RAS reports from files."""

import json
import os
import socket

import pytest
from msgspec.structs import replace

import stacktree as api
from stacktree.agent.deep import ras as client
from stacktree.agent.discover.programs import Program
from stacktree.agent.proc import stat
from stacktree.model.errors import StacktreeError
from stacktree.readers.formats import ras
from tests.agent.deep.jobs import at_line, gpu_job, with_nodes
from tests.support import free_port

FINE = {"init_state": 0, "async_error": 0, "finalize_called": False, "destroy_flag": False, "abort_flag": False}


def communicator(name, peers, counts, missing=None):
    """`peers` are addresses and pids. `missing` gives the status of those that did not answer, by position."""
    rows = [{"rank": n, "host": host, "pid": pid, "cuda_dev": 0, "nvml_dev": 0} for n, (host, pid) in enumerate(peers)]
    missing = missing or {}
    return {
        "hash": name,
        "secondary_hash": "0x1:0x2",
        "size": len(peers),
        "ranks": [
            row | {"status": FINE, "collective_counts": {"Broadcast": 0, "AllReduce": count}}
            for row, count in zip(rows, counts, strict=True)
            if row["rank"] not in missing
        ],
        "missing_ranks": [rows[position] | {"status": status} for position, status in missing.items()],
    }


def answer(*communicators):
    report = {"nccl_version": "2.28.9", "communicators_count": len(communicators), "communicators": communicators}
    return json.dumps(report, indent=2)


def peers(*ranks):
    """Of `gpu_job`."""
    return [(f"10.0.0.{rank // 4}", 1000 + rank) for rank in ranks]


@pytest.fixture
def served(start_ranks, tmp_path):
    """Three ranks on one line, of which the first runs the server."""
    address = {"NCCL_RAS_ADDR": f"127.0.0.1:{free_port()}"}
    return start_ranks(*["item"] * 3, env=lambda rank: address | ({} if rank else {"RAS_ANSWERS": tmp_path}))


@pytest.mark.live
def test_the_rank_that_is_a_collective_behind_is_named(served, attach, tmp_path):
    (tmp_path / "answer").write_text(answer(communicator("0xa", [("10.0.0.1", pid) for pid in served], [8, 8, 7])))
    assert attach(served).json()["verdict"]["suspects"] == ""
    assert not (tmp_path / "commands").exists()
    report = attach(served, "--ras").json()
    assert report["verdict"]["suspects"] == "2"
    assert [(wait["ranks"], wait["waits_for"]) for wait in report["waits"]] == [("0-1", "2")]
    dialogue = ["CLIENT PROTOCOL 2", "TIMEOUT 5", "SET FORMAT json", "VERBOSE STATUS"]
    assert (tmp_path / "commands").read_text().splitlines() == dialogue * 2


@pytest.mark.live
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (lambda pids: answer(communicator("0xa", [("10.0.0.1", 1), ("10.0.0.1", 2)], [8, 7])), "about another job"),
        (lambda pids: answer(communicator("0xa", [("10.0.0.1", pid) for pid in pids], [8, 8, 7]))[:-30], "cut short"),
        (None, "can crash a rank in NCCL 2.26.2 to 2.28.9"),
    ],
    ids=["another job", "cut short", "old release"],
)
def test_a_useless_answer_is_a_problem(served, attach, tmp_path, text, reason):
    if text:
        (tmp_path / "answer").write_text(text(served))
    report = attach(served, "--ras").json()
    assert reason in report["problems"][0]["reason"]
    assert (report["ranks_seen"], report["verdict"]["suspects"]) == ("0-2", "")
    assert ("STATUS" in (tmp_path / "commands").read_text()) == bool(text)


def test_the_default_port_is_used_only_if_a_rank_listens_on_it(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        monkeypatch.setattr(client, "DEFAULT_ADDRESS", "{}:{}".format(*address))
        assert client._address([Program(stat(os.getpid()))]) == address
        with pytest.raises(client.RasError, match="no rank listens"):
            client._address([Program(stat(os.getppid()))])


def test_a_server_that_says_nothing_costs_a_deadline():
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(client.RasError, match="timed out"):
        client.query(listener.getsockname(), 0.05)


@pytest.mark.parametrize(("factor", "service_needs"), [("", 10), ("4", 25), ("2.5", 17.5), ("soon", 10)])
def test_we_wait_longer_than_the_service_does(factor, service_needs):
    rank = Program(stat(os.getpid()), env={"NCCL_RAS_TIMEOUT_FACTOR": factor})
    assert service_needs < client._answer_seconds([rank]) <= service_needs + 5


def test_ranks_within_a_communicator_become_the_jobs():
    first = answer(communicator("0xa", peers(6, 1), [3, 2]), communicator("0xb", peers(2, 7), [5, 5]))
    second = answer(communicator("0xa", peers(6, 1), [3, 2]), communicator("0xb", peers(2, 7), [6, 6]))
    ledger = ras.ledger([first, second], gpu_job([at_line(30)] * 8))
    assert [str(group.members) for group in ledger.groups] == ["1,6", "2,7"]
    rows = [(str(entry.ranks), entry.counts, entry.moved) for entry in ledger.entries]
    assert rows == [("1", (("all_reduce", 2),), 0), ("6", (("all_reduce", 3),), 0), ("2,7", (("all_reduce", 6),), 1)]


def test_where_all_nodes_have_the_same_pids_only_the_world_numbers_the_ranks():
    def same_pids(node):
        return tuple(replace(process, pid=7 + process.local_rank) for process in node.processes)

    snapshot = with_nodes(gpu_job([at_line(30)] * 8), processes=same_pids)
    world = [(f"10.0.0.{rank // 4}", 7 + rank % 4) for rank in range(8)]
    pair = communicator("0xb", [world[5], world[1]], [3, 2])
    ledger = ras.ledger([answer(communicator("0xa", world, [1] * 8), pair)], snapshot)
    assert [(str(entry.ranks), entry.entered) for entry in ledger.entries[-2:]] == [("1", 2), ("5", 3)]
    with pytest.raises(StacktreeError, match="cannot be matched"):
        ras.ledger([answer(pair)], snapshot)


def test_only_a_silent_peer_is_lost_and_its_host_gets_its_name():
    missing = {5: {"unresponsive": True, "considered_dead": True}, 6: {"unresponsive": False, "considered_dead": False}}
    ledger = ras.ledger([answer(communicator("0xa", peers(*range(8)), [4] * 8, missing))], gpu_job([at_line(30)] * 8))
    assert [(peer.rank, peer.host, peer.pid, peer.dead) for peer in ledger.lost] == [(5, "gpu02", 1005, True)]


def test_report_reads_a_saved_answer_with_the_comma_that_nccl_forgets(tmp_path):
    text = answer(communicator("0xa", peers(0, 1, 2), [4] * 3, {1: {"unresponsive": True, "considered_dead": True}}))
    before, _, after = text.rpartition('"nvml_dev": 0,')
    (tmp_path / "status.json").write_text(f'{before}"nvml_dev": 0{after}')
    report = api.analyze(api.load(tmp_path / "status.json"))
    assert (report.world_size, report.verdict.kind, str(report.verdict.suspects)) == (3, "dead-rank", "1")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (answer(communicator("0xa", peers(0, 1), [1, 1]), communicator("0xb", peers(2, 3), [1, 1])), "spans the whole"),
        (answer(communicator("0xa", peers(0, 1), [1, 1]))[:-40], "cut short"),
        (answer({"hash": 7}), "not a RAS report in a known format"),
    ],
    ids=["no world", "cut short", "other layout"],
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, text, reason):
    (tmp_path / "status.json").write_text(text)
    with pytest.raises(StacktreeError, match=reason):
        api.load(tmp_path / "status.json")
