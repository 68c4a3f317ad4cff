import io
import os
import pty
import re
import subprocess
import sys
import termios

import msgspec
import pytest
from rich.cells import cell_len

from stacktree import render
from stacktree.model.steps import ShellCommand
from stacktree.model.tree import Location, TreeOptions
from stacktree.render.text import show
from tests.render import reports
from tests.support import ROOT, STACKTREE, environment

SNAPSHOT = ROOT / "tests/corpus/hangs/dataloader_worker/snapshot.json.gz"
SHAPES = {
    "straggler": reports.straggler,
    "ring": lambda: reports.deadlock(40),
    "chain": reports.chain,
    "absent": reports.absent,
    "deep": lambda: reports.deep(2000),
    "comb": lambda: reports.comb(300),
    "different": lambda: reports.all_different(1000),
    "strided": lambda: reports.strided(10_000),
    "hostile": reports.hostile,
    "empty": reports.empty,
}


def text(report, **options):
    return render(msgspec.structs.replace(report, options=TreeOptions(**options)), "text").decode()


def shown(report):
    stream = io.StringIO()
    show(report, stream, "stacktree-4242")
    return stream.getvalue()


def in_terminal(columns, **env):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns)) if sys.version_info >= (3, 11) else env.update(COLUMNS=columns)
    command = [STACKTREE, "report", SNAPSHOT]
    with subprocess.Popen(command, stdout=theirs, env=environment({"TERM": "xterm", "LC_ALL": "C.UTF-8"} | env)):
        os.close(theirs)
        return b"".join(until_closed(ours)).decode()


def until_closed(terminal):
    try:
        while chunk := os.read(terminal, 4096):
            yield chunk
    except OSError:  # Linux's way to say that the other side has closed
        return
    finally:
        os.close(terminal)


def test_the_first_screen_and_the_tree(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("LC_ALL", raising=False)
    assert shown(reports.straggler()).splitlines() == [
        "HUNG  job 4242, 512 of 512 ranks on 64 nodes; nothing moved in 3 samples over 2 s",
        "",
        "Look at rank 137 on gpu018 (pid 15102). Confidence: high.",
        "It is the only rank not waiting for a peer.",
        "",
        "> 137            data loading  train.py:53 main            batch = next(batches)",
        "                 worker pid 15146 is blocked reading a pipe",
        "                               data.py:36 Images.decode    data = os.read(source, 1)  index=13",
        "  0-136,138-511  all_reduce    train.py:43 sync_gradients  dist.all_reduce(grad)",
        "",
        f"Next: {reports.COMMAND}",
        "Saved in stacktree-4242/",
        "",
        "Call tree, 3 samples merged",
        "ranks 0-511",
        "│ train.py:80 <module>           main()",
        "├─ rank 137",
        "│    train.py:53 main            batch = next(batches)",
        "│    ... 3 library frames in torch, multiprocessing",
        "│    selectors.py:415 select",
        "│    └▸ data loading (suspect)",
        "└─ ranks 0-136,138-511 (511)",
        "     train.py:55 main            sync_gradients(model)",
        "     train.py:43 sync_gradients  dist.all_reduce(grad)",
        "     c10d_logger.py:83 wrapper",
        "     distributed_c10d.py:3007 all_reduce",
        "     └▸ all_reduce",
    ]


@pytest.mark.parametrize("shape", SHAPES)
def test_only_commands_are_wider_than_the_terminal(shape, monkeypatch):
    report = SHAPES[shape]()
    for columns in (40, 60, 80, 120):
        monkeypatch.setenv("COLUMNS", str(columns))
        lines = [line for line in shown(report).splitlines() if not line.startswith("Next: ")]
        assert max(map(cell_len, lines)) <= columns


def test_a_command_stays_whole_and_a_sentence_wraps(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    steps = (
        "Read the end of that rank's log, and then the kernel's.",
        ShellCommand(f"NCCL_DEBUG=INFO {reports.COMMAND} ."),
    )
    lines = shown(reports.report_of([], verdict={"steps": steps})).splitlines()
    assert "Next: Read the end of that rank's log," in lines
    assert f"      {steps[1]}" in lines


def test_a_local_is_left_out_before_it_is_cut(monkeypatch):
    values = "step=1200 epoch=345678 micro_batch=901234 index=567890"
    report = reports.report_of([reports.rank_class("0", "all_reduce", reports.ALL_REDUCE, locals=values)])
    for columns in range(50, 130, 3):
        monkeypatch.setenv("COLUMNS", str(columns))
        found = re.findall(r"\w+=\S*", shown(report))
        assert found and found == values.split()[: len(found)]


def test_ten_thousand_classes_take_one_screen_that_counts_the_rest():
    output = text(reports.all_different(10_000))
    assert output.count("\n") <= 40
    assert "9,994 more classes" in output
    folded = sum(int(number.replace(",", "")) for number in re.findall(r"([\d,]+) more stacks", output))
    assert folded + output.count("└▸") == 10_000
    assert "task9999" in output, "the one rank that is no suspect must not be buried"


def test_a_long_cycle_shows_how_it_closes():
    output = text(reports.deadlock(40))
    assert re.search(r"rank 0 waits for rank 1 .*34 more waits.*rank 39 waits for rank 0 ", output, re.DOTALL)


def test_a_long_chain_shows_its_cause():
    assert "rank 11 waits for rank 12 in recv" in text(reports.chain(12))


def test_classes_that_end_together_show_their_ranks():
    output = text(reports.absent())
    assert "└▸ dead (suspect): rank 21" in output
    assert "└▸ unreached: ranks 8-15" in output
    assert "! gpu002: no answer in 15 s" in output


def test_an_earlier_stack_is_not_named_after_the_latest():
    output = text(reports.moving())
    assert re.search(r"select\n.*└▸ in an earlier sample", output)
    assert output.count("└▸ all_reduce") == 1


def test_frames_that_were_asked_for_are_not_folded():
    report = reports.deep(60)
    assert "Block40.forward" not in text(report)
    assert "Block40.forward" in text(report, focus="Block40")
    assert text(report, full_stacks=True).count("_call_impl") == 45


def test_the_way_into_native_code_is_not_folded():
    names = ("c10d::Work::wait", "std::condition_variable::wait", "futex_wait", "syscall")
    native = [Location(name, "libtorch.so", path="libtorch.so", library=True, kind="native") for name in names]
    output = text(reports.report_of([reports.rank_class("0", "all_reduce", (*reports.ALL_REDUCE, *native))]))
    assert [name for name in names if name in output] == ["c10d::Work::wait", "syscall"]


def test_a_job_with_no_code_of_its_own_shows_its_libraries():
    assert "_next_data" in text(reports.report_of([reports.rank_class("0", "data loading", reports.LOADING[2:])]))


def test_hostile_text_cannot_steer_the_terminal():
    output = text(reports.hostile())
    assert output.replace("\n", "").isprintable()
    assert r"\x1b[2J" in output
    assert "[bold]" in output


def test_a_stream_that_cannot_encode_gets_ascii():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    show(reports.hostile(), stream)
    assert rb"\u8a13\u7df4" in stream.buffer.getvalue()
    assert b"|- rank 0" in stream.buffer.getvalue()


def test_a_terminal_gets_colour_and_its_own_width():
    output = in_terminal(70)
    assert "\x1b[1;31mHUNG" in output
    assert max(map(len, re.sub(r"\x1b\[[\d;]*m", "", output).splitlines())) <= 70


def test_no_color_and_the_c_locale():
    output = in_terminal(80, NO_COLOR="1", LC_ALL="C")
    assert output.startswith("HUNG")
    assert "\x1b" not in output
    assert output.isascii()


def test_a_pipe_gets_no_colour_and_loads_no_drawing_library(stacktree):
    result = stacktree("report", SNAPSHOT, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.stdout.startswith("HUNG")
    assert "\x1b" not in result.stdout
    assert not re.search(r"\| +(pygraphviz|rich\.style)$", result.stderr, re.MULTILINE)
