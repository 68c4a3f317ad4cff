"""Where ranks come from, and where they must not."""

import pytest

from stacktree.readers import inputs
from tests.readers.samples import (
    LOADING,
    RECORDED,
    WAITING,
    functions,
    gist,
    job,
    prefixed,
    processes,
    py_spy,
    ranks,
    traceback,
    verdict,
)

RIGHT = ("straggler", "1", "medium")
PREFIXES = [
    "{:2}: ",
    "[rank{}]: ",
    "[default{}]:",
    "[{}]:",
    "[trainer{0}|{0}]:",
    "[rank0]:[rank{}]:",
    "[{}]<stderr>:",
    "[1,{}]<stdout>:",
    "[{}] ",
    "[prterun-gpu1-77@1,{}]<stderr>: ",
    "[1,mpirank:{},algo-1]<stderr>:",
    "[Rank {}] ",
    "[rank: {}] ",
    "rank{}: ",
    "2026-01-05 10:00:00,123 - INFO - [rank {}/3] ",
    "[pod/trainer-0/pytorch] [rank{}]: ",
    "(EngineCore_DP0 pid=95) (Worker_TP{0} pid=10{0}) ",
    "0: [rank{}]: ",
    "gpu7: [rank{}]: ",
    "> [rank{}]: ",
    "    [rank{}]: ",
    "(RayTrainWorker pid=22, ip=10.0.0.1) [rank{}]: ",
    "\x1b[1;36m(VllmWorker rank={0} pid=10{0})\x1b[0;0m ",
    "(Worker_TP{0} pid=10{0}) ERROR 12-20 20:13:01 [core.py:868] ",
    "service-1  | [rank{}]: ",
    "2025-10-09T04:12:14.2996491Z [rank{}]: ",
    "2025-10-09T04:12:14.299649Z 01E [rank{}]: ",
    "Nov 14 18:00:25 [rank{}]: ",
    "[  192s] [rank{}]: ",
    "2026-09-17 13:40:02 [rank{}]:",
    "stderr: [rank{}]: ",
    "job.host [stderr] [rank{}]: ",
]
TITLES = [
    "rank {}:",
    "rank{}",
    "========rank{}====",
    "**Rank {}**",
    "### Rank {} (pid 7)",
    "<details><summary>rank {}</summary>\n\n```text",
    "Here is what py-spy says about rank {}:",
    "Rank {} is waiting in all_reduce:",
    "=== host=n1 RANK={} LOCAL_RANK=0 WORLD_SIZE=3 ===",
    "--- [node1] rank {} of 3 ---",
    "me@gpu1:~$ py-spy dump --pid 7  # rank {}",
    "==> logs/rank{}.txt <==",
    "Process {} timed out with traceback:",
    "[2026-01-05 10:00:00 TP{0}] Pyspy dump for PID 10{0}:",
]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_prefixes(prefix, read):
    snapshot = read(job(lambda rank, dump: prefixed(prefix.format(rank), dump)))
    assert (ranks(snapshot), gist(snapshot), snapshot.notes) == ([0, 1, 2], RIGHT, ())


@pytest.mark.parametrize("title", TITLES)
def test_titles(title, read):
    snapshot = read(job(lambda rank, dump: f"{title.format(rank)}\n{dump}\n"))
    assert (ranks(snapshot), gist(snapshot), snapshot.notes) == ([0, 1, 2], RIGHT, ())


@pytest.mark.parametrize(
    "name", ["rank{}.txt", "hang-RANK_0{}.log", "local_rank0_rank{}", "rank.{}/stderr", "attempt_0/{}/stderr.log"]
)
def test_file_names(name, read):
    assert gist(read({name.format(rank): py_spy(LOADING if rank == 1 else WAITING) for rank in range(3)})) == RIGHT


@pytest.mark.parametrize("program", ["VLLM::Worker_TP{0}_EP{0}", "sglang::scheduler_TP{}"])
def test_process_titles(program, read):
    assert gist(read(job(lambda rank, dump: dump.replace("python train.py", program.format(rank))))) == RIGHT


def test_interleaved_ranks_among_other_output(read):
    dumps = [prefixed(f"{rank}: ", py_spy(LOADING if rank == 1 else WAITING, 7)).splitlines() for rank in range(3)]
    lines = [f"{dump[at]}\n{at % 3}: loss 0.{at}\nnoise\n" for at in range(8) for dump in dumps if at < len(dump)]
    snapshot = read("".join(lines))
    assert gist(snapshot) == RIGHT
    assert [len(functions(process)) for process in processes(snapshot)] == [3, 4, 3]


@pytest.mark.parametrize("title", ["ranks 1-7", "Ranks 1, 2 and 3 to 7", "rank1~rank7"])
def test_a_title_for_several_ranks(title, read):
    snapshot = read(f"rank 0:\n{py_spy(LOADING)}\n{title}:\n{py_spy(pid=101)}")
    assert (len(ranks(snapshot)), gist(snapshot)[1]) == (8, "0")


@pytest.mark.parametrize(
    "content",
    [
        {"lora_rank16.log": py_spy()},
        {"node_rank1.log": py_spy()},
        {"4242.txt": py_spy()},
        "rank 3 finished step 5\n" + py_spy(),
        "The others wait for rank 3:\n" + py_spy(),
        "local rank 3:\n" + py_spy(),
        "rank 3:\n" + "some other output\n" * 5 + py_spy(),
        "[rank2]: starting\n" + py_spy(),
        py_spy(program="sglang::scheduler_DP1_TP3"),
        prefixed("(RayTrainWorker pid=22) ", py_spy()),
        prefixed("host1: ", py_spy()),
        prefixed("1: [default3]:", py_spy()),
        "0: [rank0]: hello\n1: [rank8]: hello\n" + prefixed("1: ", py_spy()),
        "".join(f"[{800 + number}] {line}\n" for number, line in enumerate(py_spy().splitlines())),
    ],
)
def test_no_rank_is_invented(content, read):
    [process] = processes(read(content))
    assert (process.rank, functions(process)) == (None, ["<module>", "step", "all_reduce"])


def test_a_title_names_only_its_own_process(read):
    snapshot = read(f"rank 0:\n{py_spy(LOADING)}{py_spy(LOADING)}\nand another:\n{py_spy(pid=101)}")
    assert [(process.rank, len(process.samples)) for process in processes(snapshot)] == [(0, 2), (None, 1)]


def test_a_task_with_several_processes_is_a_node(read):
    snapshot = read(prefixed("0: ", py_spy(pid=1) + py_spy(pid=2)) + prefixed("1: ", py_spy(pid=1)))
    assert ranks(snapshot) == [None] * 3
    assert "not taken for a rank" in snapshot.notes[0]


def test_a_local_rank_gets_the_global_one_that_torch_printed(read):
    snapshot = read("[default3]:[rank11]:[W101 00:00:00.1 a.cpp:1] careful\n" + prefixed("[default3]:", py_spy()))
    assert [(process.rank, process.local_rank) for process in processes(snapshot)] == [(11, 3)]


def test_a_restarted_rank_is_not_a_moving_one(read):
    snapshot = read(prefixed("[rank0]: ", py_spy(pid=1) + py_spy(LOADING, pid=2)))
    assert [(process.pid, len(process.samples)) for process in processes(snapshot)] == [(2, 1)]
    assert "restart" in snapshot.notes[0]


def test_one_pid_in_two_files_is_two_processes(read):
    snapshot = read({"pod-a.txt": py_spy(), "pod-b.txt": py_spy(LOADING)})
    assert [process.label for process in processes(snapshot)] == [f"the stack in pod-{x}.txt (pid 100)" for x in "ab"]


def test_launchers_and_loader_workers_are_not_ranks(read):
    launcher = py_spy(["sleep (a.py:1)", "main (torch/distributed/run.py:9)", "<module> (torchrun.py:8)"], pid=99)
    worker = py_spy(["_worker_loop (torch/utils/data/_utils/worker.py:3)", *WAITING[1:]], pid=101)
    [process] = processes(read({"rank4.txt": launcher + py_spy() + worker}))
    assert (process.rank, process.pid, [child.pid for child in process.children]) == (4, 100, [101])


def test_dumps_over_time_show_a_hang(read):
    def at(minute):
        return job(lambda rank, dump: prefixed(f"2026-01-05 10:0{minute}:00 {rank}: ", dump))

    found = verdict(read(at(0) + at(5)))
    assert (found.status, found.confidence, found.window) == ("hung", "high", "nothing moved in 2 samples over 5 min")


LABELLED = job(lambda rank, dump: prefixed(f"[default{rank}]:", dump))
PRINTED = prefixed("[rank0]: ", "Stack" + traceback("warned").removeprefix("Traceback"))


@pytest.mark.parametrize(
    ("content", "samples"),
    [
        ({"job.log": LABELLED, "copy.log": LABELLED}, 1),
        ({"job.log": LABELLED * 2, "paste.log": LABELLED}, 2),
        ({"ci.log": prefixed("2026-01-05T10:00:00Z ", LABELLED), "attempt_0/0/stderr.log": py_spy()}, 1),
        (prefixed("2026-01-05T10:00:00Z ", LABELLED) * 2, 1),
        (PRINTED * 2, 1),
        ({"a.log": prefixed("Jan  5 10:00:00 ", LABELLED), "b.log": prefixed("Jan  5 10:01:00 ", LABELLED)}, 2),
        ({"look1.log": LABELLED, "look2.log": LABELLED}, 2),
    ],
)
def test_a_repeat_is_a_sample_only_if_time_has_passed(content, samples, read):
    assert {len(process.samples) for process in processes(read(content))} == {samples}


def test_only_the_last_samples_count(read):
    moving = [py_spy([f"step (train.py:{line})", WAITING[-1]]) for line in range(20)]
    [process] = processes(read({f"{number}/rank0.txt": dump for number, dump in enumerate(moving)}))
    assert [sample.view.threads[0].frames[-1].line for sample in process.samples] == [17, 18, 19]


def test_two_tools_are_not_two_samples(read):
    tools = ("gdb.txt", "py-spy.txt", "faulthandler.txt", "traceback.txt")
    [process] = processes(read({f"rank0-{name}": (RECORDED / "one" / name).read_text() for name in tools}))
    assert [sample.view.threads[0].name for sample in process.samples] == ["MainThread"]


def test_a_rank_absent_from_a_paste_is_not_missing(read):
    found = verdict(read({f"rank{rank}.txt": py_spy() for rank in (0, 1, 3)}))
    assert (found.kind, str(found.suspects)) == ("all-waiting", "")


def test_a_stray_traceback_is_no_suspect(read):
    snapshot = read(traceback("ImportError: no apex") + job(lambda rank, dump: prefixed(f"{rank}: ", dump)))
    assert (ranks(snapshot), gist(snapshot)) == ([0, 1, 2], RIGHT)


@pytest.mark.parametrize("size", [7, 64, 300])
def test_the_ends_of_blocks_change_nothing(size, read, monkeypatch):
    text = job(lambda rank, dump: "a long and quiet stretch é\n" * 40 + f"rank {rank}:\n{dump}").replace("\n", "\r\n")
    whole = read(text)
    monkeypatch.setattr(inputs, "CHUNK", size)
    assert read(text) == whole
    assert ranks(whole) == [0, 1, 2]
