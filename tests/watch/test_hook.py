"""The start-up hook, inside real interpreters."""

import ast
import os
from pathlib import Path

import pytest

from stacktree.agent.sample import hooked
from stacktree.watch.environment import for_hook
from stacktree.watch.hook import sitecustomize
from tests.support import STACKTREE, run
from tests.watch import JOBS, PYTHON

pytestmark = pytest.mark.live


def test_an_existing_sitecustomize_still_runs_and_nothing_else_shows(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')\nanswer = 42\n")
    script = "import sitecustomize, sys, os; print(sitecustomize.answer, sys.path, len(os.listdir('/proc/self/task')))"
    env = {"PYTHONPATH": str(tmp_path)}
    bare = run(PYTHON, "-c", script, env=env)
    assert bare.stdout.startswith("theirs\n42")
    assert run(PYTHON, "-c", script, env=for_hook(env)) == bare
    assert run(PYTHON, "-c", script, env=for_hook(for_hook(env))) == bare


def test_a_broken_sitecustomize_is_reported_as_without_us(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import no_such_module\n")
    env = {"PYTHONPATH": str(tmp_path)}
    assert run(PYTHON, "-c", "print(1)", env=for_hook(env)) == run(PYTHON, "-c", "print(1)", env=env)


def test_it_is_one_file_that_old_pythons_can_read():
    path = Path(sitecustomize.__file__)
    assert sorted(file.name for file in path.parent.glob("*.py")) == ["__init__.py", "sitecustomize.py"]
    tree = ast.parse(path.read_text(), feature_version=(3, 6))
    assert not {getattr(node, "module", "") for node in ast.walk(tree)} & {"__future__", "stacktree"}


@pytest.mark.parametrize("prelude", ["", "del os.memfd_create"], ids=["Debian", "conda"])
def test_a_fork_answers_for_itself(start_job, prelude):
    script = f"""
import os, time
{prelude}
def pärent(): print("ready", os.getpid()); time.sleep(99)
def child(): print("ready", os.getpid()); time.sleep(99)
pärent() if os.fork() else child()
"""
    job = start_job(PYTHON, "-c", script, env=for_hook({}))
    job.wait_for_output("ready", 2)
    leaves = {pid == job.pid: hooked.stacks(pid, 60)[0].frames[-1].function for pid in job.pids()}
    assert leaves == {True: "pärent", False: "child"}


def test_the_announcement_does_not_outlive_an_exec(start_job):
    script = "import os; os.execlp('sh', 'sh', '-c', 'trap \"echo URG\" URG; echo ready; sleep 99')"
    job = start_job(PYTHON, "-c", script, env=for_hook({}))
    job.wait_for_output("ready")
    assert not [fd for fd in Path(f"/proc/{job.pid}/fd").iterdir() if "stacktree-" in os.readlink(fd)]
    assert hooked.stacks(job.pid, 1) == []


def test_enable_admits_a_later_attach_that_may_not_ptrace(start_job, tmp_path):
    script = "import stacktree, time\nstacktree.enable()\ndef stuck(): print('ready'); time.sleep(99)\nstuck()"
    job = start_job(PYTHON, "-c", script)
    job.wait_for_output("ready")
    attach = [STACKTREE, "attach", "--pid", job.pid, "--samples=1", "--format=json"]
    report = run(PYTHON, JOBS / "deny_ptrace.py", *attach, cwd=tmp_path).json()
    assert report["classes"][0]["frames"][-1]["function"] == "stuck"


def test_whom_the_hook_admits():
    here = os.uname().nodename
    settings = {"any": sitecustomize.ANYONE, f"12@{here}": 12, "12@elsewhere": 0, "": 0, f"x@{here}": 0}
    assert {text: sitecustomize._tracer(text) for text in settings} == settings
