"""What each tool really printed. record.py makes these files."""

import pytest

import stacktree
from stacktree.model import snapshot_file
from stacktree.readers.formats import faulthandler
from stacktree.readers.formats.native import native_frame
from tests.readers.samples import RECORDED, functions, gist, prefixed, processes, ranks

ONE = sorted((RECORDED / "one").iterdir())
NATIVE_ONLY = ("gdb", "eu-stack")


def only_process(snapshot):
    [process] = processes(snapshot)
    assert (process.rank, len(process.samples), snapshot.notes) == (None, 1, ())
    return process


@pytest.mark.parametrize("path", ONE, ids=lambda path: path.name)
def test_every_tool_gives_the_same_threads(path):
    process = only_process(stacktree.load(path))
    threads = process.samples[0].view.threads
    assert [thread.main for thread in threads] == ([True] if path.stem == "traceback" else [True, False])
    if path.name.startswith(NATIVE_ONLY):
        names = [frame.function for frame in threads[0].frames]
        assert names[0] == "_start"
        assert names.index("Py_RunMain") < names.index("PyThread_acquire_lock_timed")
    else:
        assert functions(process)[-4:] == ["test_train", "load_batch", "wait", "wait"]
        assert path.stem == "traceback" or functions(process, 1)[-3:] == ["heartbeat", "wait", "wait"]


@pytest.mark.parametrize("path", [path for path in ONE if path.suffix == ".txt"], ids=lambda path: path.name)
@pytest.mark.parametrize("prefix", ["[rank3]: ", "2026-01-05T10:00:00.1234567Z  3: "])
def test_prefixes_change_nothing_but_the_rank(path, prefix, read):
    [process] = processes(read(prefixed(prefix, path.read_text())))
    assert process.rank == 3
    assert process.samples == only_process(stacktree.load(path)).samples


@pytest.mark.parametrize("path", ONE, ids=lambda path: path.name)
def test_lost_indentation_keeps_the_frames(path, read):
    text = "".join(line.lstrip(" ") for line in path.read_text().splitlines(keepends=True))
    stacks = [
        [thread.frames for thread in only_process(snapshot).samples[0].view.threads]
        for snapshot in (read(text), stacktree.load(path))
    ]
    assert stacks[0] == stacks[1]


@pytest.mark.parametrize("name", ["py-spy-locals.txt", "py-spy-native-locals.json", "pystack-locals.txt"])
def test_locals_keep_numbers_and_never_strings(name):
    snapshot = stacktree.load(RECORDED / "one" / name)
    assert only_process(snapshot).samples[0].locals_of(0)[2, "step"] == 3
    assert b"hunter2" not in snapshot_file.encode(snapshot)


@pytest.mark.parametrize("name", ["traceback", "pystack", "pytest-timeout-thread", "pytest-timeout-signal"])
def test_source_lines(name):
    sources = stacktree.load(RECORDED / "one" / f"{name}.txt").sources
    statements = {line: text for file in sources if file.endswith("stuck.py") for line, text in sources[file].items()}
    assert (statements[18], statements[24]) == ("threading.Event().wait()", "load_batch(step=3)")


@pytest.mark.parametrize("tool", ["py-spy", "gdb", "eu-stack"])
def test_native_frames_tell_a_gloo_wait_from_a_sleep(tool):
    assert gist(stacktree.load(RECORDED / "native" / tool)) == ("straggler", "2", "medium")


@pytest.mark.parametrize("name", ["py-spy.json", "py-spy.txt", "faulthandler.txt", "gdb.txt", "pystack.txt"])
def test_dumps_in_a_row_are_samples(name, read):
    [process] = processes(read({"rank5.txt": (RECORDED / "one" / name).read_text() * 2}))
    assert (process.rank, len(process.samples)) == (5, 2)
    assert process.samples[0] == process.samples[1]


def test_srun_label():
    snapshot = stacktree.load(RECORDED / "logs" / "srun-label.log")
    assert sorted(ranks(snapshot)) == list(range(12))
    assert {len(process.samples) for process in processes(snapshot)} == {2}
    assert gist(snapshot)[:2] == ("straggler", "1")


def test_torchrun_tee():
    snapshot = stacktree.load(RECORDED / "logs" / "torchrun-late.log")
    assert ranks(snapshot) == [0, 1, 2, 3]
    assert gist(snapshot)[:2] == ("straggler", "2")


def test_faulthandler_text_alone():
    path = RECORDED / "one" / "faulthandler.txt"
    assert faulthandler.threads(path.read_text()) == only_process(stacktree.load(path)).samples[0].view.threads


def test_gdb_with_wrapped_lines_and_a_pager(read):
    text = """#0  0x00007f01 in sched_yield () from /lib/libc.so.6
#1  0x00007f02 in ncclAllReduce (sendbuff=0x7f00, count=8,
    password=0x55 "hunter2") at collectives.cc:90
---Type <return> to continue, or q <return> to quit---
#2  0x00007f03 in c10d::ProcessGroupNCCL::allreduce(std::vector<at::Tensor>&) ()
   from /opt/lib/libtorch_cuda.so
#3 Frame 0x7f04, for file /srv/train.py, line 20, in step (token='hunter2')
"""
    frames = only_process(read(text)).samples[0].view.threads[0].frames
    assert [(frame.function, frame.file) for frame in frames] == [
        ("step", "/srv/train.py"),
        ("c10d::ProcessGroupNCCL::allreduce", "/opt/lib/libtorch_cuda.so"),
        ("ncclAllReduce", "collectives.cc"),
        ("sched_yield", "/lib/libc.so.6"),
    ]


def test_gdb_py_bt_is_leaf_first(read):
    text = 'Traceback (most recent call first):\n  File "a.py", line 2, in f\n  File "a.py", line 9, in <module>\n'
    assert functions(only_process(read(text))) == ["<module>", "f"]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
        ("0x7f9ba3169d71", "??"),
        ("void at::launch<std::pair<int, long> >(int) [clone .isra.1] ()", "at::launch"),
        ("c10d::(anonymous namespace)::wait(bool)", "c10d::wait"),
        ("ncclDevKernel_AllGather_RING_LL(Args<4096ul>)<<<(16,1,1),(512,1,1)>>> ()", "ncclDevKernel_AllGather_RING_LL"),
    ],
)
def test_native_names(symbol, name):
    assert native_frame(symbol).function == name


def test_chained_exceptions_give_the_first_stack(read):
    first = (RECORDED / "one" / "traceback.txt").read_text()
    second = 'Traceback (most recent call last):\n  File "a.py", line 1, in cleanup\nKeyboardInterrupt\n'
    text = f"^C{first}\nDuring handling of the above exception, another exception occurred:\n\n{second}"
    assert functions(only_process(read(text)))[-1] == "wait"
