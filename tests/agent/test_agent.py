"""The agent as it travels: small, for old Pythons, and discreet."""

import ast
import glob
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import stacktree.agent
from stacktree.agent import proc
from stacktree.agent.sample import sampler
from stacktree.agent.sample.sources import statement
from stacktree.fanout import bundle
from stacktree.fanout.wire import End, RecordReader, Sampled
from stacktree.model import depth
from tests.agent.ranks import look, parked, python
from tests.support import wait_for

MODULES = sorted(Path(stacktree.agent.__file__).parent.rglob("*.py"))
MAX_ARGUMENT = 128 << 10


def oldest_python():
    """Of those that the agent supports and this machine has."""
    for minor in range(9, sys.version_info.minor):
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
        for path in [*glob.glob(f"{pyenv}/versions/3.{minor}.*/bin/python"), shutil.which(f"python3.{minor}")]:
            if path and subprocess.run([path, "-c", ""], capture_output=True).returncode == 0:
                return str(path)
    return sys.executable


def answer(job, interpreter=sys.executable, **orders):
    orders = {"samples": 3, "interval": 0.01, "seconds": 100, "patience": 30, "pids": [job.pid]} | orders
    agent = bundle.on_stdin(orders | {"py_spy": bundle.py_spy_path()})
    command = bundle.with_python(interpreter, agent.arguments)
    return subprocess.run(command, input=agent.stdin, capture_output=True, check=True).stdout


def test_it_fits_in_one_argument_with_room_to_grow():
    plain, deep = (bundle.in_arguments(orders).arguments for orders in ({}, {"deep": {"chosen": []}}))
    assert len("".join(plain)) < len("".join(deep))
    assert sum(map(len, bundle.through_any_shell(deep))) < MAX_ARGUMENT * 0.75


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.stem)
def test_narrow_indentation_keeps_the_code(path):
    source = path.read_text()
    assert ast.dump(ast.parse(bundle._narrowly_indented(source))) == ast.dump(ast.parse(source))


def test_both_ends_name_a_process_that_is_not_python_alike():
    assert sampler.NOT_PYTHON == depth.NOT_PYTHON


def test_no_word_is_too_long_for_csh():
    agent = bundle.in_arguments({"deep": {"chosen": [hash((pid,)) for pid in range(4000)]}})
    assert max(map(len, bundle.with_any_python(agent.arguments))) < 4096


@pytest.mark.live
@pytest.mark.parametrize("harmless", [False, True])
def test_a_tool_ends_with_the_agent(start_job, harmless):
    tool = "['sleep', '3600']"
    job = start_job(
        sys.executable, "-c", f"from stacktree.agent import subprocesses; subprocesses.run({tool}, 3600, {harmless})"
    )
    wait_for(lambda: any(proc.command_line(pid) == ("sleep", "3600") for pid in job.pids()))
    os.kill(job.pid, signal.SIGKILL)
    wait_for(lambda: not job.pids())


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.stem)
def test_it_is_python_39_with_the_standard_library(path):
    nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))))
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    for name in imported:
        assert name.startswith("stacktree.agent") or name.partition(".")[0] in sys.stdlib_module_names


@pytest.mark.live
def test_it_runs_under_the_oldest_python_and_answers_briefly(start_job):
    job = start_job(*python("launcher.py", *[""] * 8))
    parked(job, 8)
    output = answer(job, oldest_python())
    records = RecordReader().feed(output)
    assert records[-1] == End()
    samples = [sample for record in records if isinstance(record, Sampled) for sample in record.samples]
    assert [sample.view.threads[0].frames[-1].function for sample in samples] == ["park"] * 24
    assert len(output) < 8000


@pytest.mark.live
def test_secrets_stay_on_the_node(start_job, tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import sys, time\n"
        "def main(name, step=7, api_key=1234567):\n"
        "    print('ready'); time.sleep(3600)\n"
        "main(sys.argv[1])\n"
    )
    job = start_job(sys.executable, script, "hunter2", env={"RANK": 0, "MY_TOKEN": "hunter3", "MASTER_ADDR": "hunter4"})
    job.wait_for_output("ready")
    snapshot = look(job.pid)
    assert "hunter" not in repr(snapshot) + repr(RecordReader().feed(answer(job)))
    assert snapshot.nodes[0].processes[0].samples[0].locals_of(0) == {(0, "<changes>"): 0, (1, "step"): 7}


@pytest.mark.live
def test_a_source_file_that_has_changed_is_not_quoted(start_job, tmp_path):
    script = tmp_path / "job.py"
    script.write_text("import time\nprint('ready'); time.sleep(3600)\n")
    job = start_job(sys.executable, script)
    job.wait_for_output("ready")
    assert look(job.pid).sources == {str(script): {2: "print('ready'); time.sleep(3600)"}}
    later = script.stat().st_mtime + 600
    os.utime(script, (later, later))
    snapshot = look(job.pid)
    assert (snapshot.sources, len(snapshot.notes)) == ({}, 1)


@pytest.mark.parametrize(
    ("source", "line", "expected"),
    [
        ("def f():\n    comm.Allreduce(  # why\n        a,\n        b,\n    )\n", 3, "comm.Allreduce(a, b)"),
        ("x = '#'  # a comment\n", 1, "x = '#'"),
        ("work.wait(\n", 1, "work.wait("),
        ("x = 1\n", 9, ""),
    ],
)
def test_a_statement_is_quoted_whole(source, line, expected):
    assert statement(source.split("\n"), line) == expected
