"""Refusals of ptrace, and `stacktree check access`."""

import pytest

from stacktree.agent.sample.access import Circumstances, explain
from tests.agent.ranks import parked, python
from tests.support import STACKTREE, require, run


@pytest.mark.parametrize(
    ("facts", "cause", "remedy"),
    [
        (Circumstances(yama_scope=1), "ptrace_scope is 1", "kernel.yama.ptrace_scope=0"),
        (Circumstances(yama_scope=2), "ptrace_scope is 2", "sudo"),
        (Circumstances(yama_scope=3, capable=True), "ptrace_scope is 3", "reboot"),
        (Circumstances(other_user=12, yama_scope=1), "another user (uid 12)", "as that user"),
        (Circumstances(dumpable=False), "not dumpable", "as root"),
        (Circumstances(confined=True), "lacks CAP_SYS_PTRACE", "--cap-add SYS_PTRACE"),
        (Circumstances(capable=True, yama_scope=1), "security policy", "administrator"),
    ],
)
def test_a_refusal_has_a_cause_and_a_remedy(facts, cause, remedy):
    told_cause, told_remedy = explain(facts).split("; ")
    assert cause in told_cause
    assert remedy in told_remedy


@pytest.mark.live
def test_with_no_job_a_test_process_is_read(stacktree):
    result = stacktree("check", "access", "--format", "json")
    assert (result.returncode, result.json()["passed"]) == (0, True), result.stdout


@pytest.mark.live
@pytest.mark.parametrize(("scope", "cause"), [(0, "lacks CAP_SYS_PTRACE"), (1, "Yama ptrace_scope is 1")])
def test_a_refusal_fails_the_check(start_job, tmp_path, scope, cause):
    """The kernel refuses because the job has a capability that we lack. A file of ours stands in for Yama's setting."""
    require("root")
    require("bwrap")
    job = start_job(*python("launcher.py", ""))
    parked(job, 1)
    (tmp_path / "yama").mkdir()
    (tmp_path / "yama" / "ptrace_scope").write_text(f"{scope}\n")
    walls = ["--dev-bind", "/", "/", "--bind", tmp_path, "/proc/sys/kernel", "--cap-drop", "CAP_SYS_PTRACE"]
    result = run("bwrap", *walls, STACKTREE, "check", "access", "--pid", job.pid)
    assert result.returncode == 3, result
    assert result.stdout.startswith(f"FAILED  pid {job.pid}")
    assert cause in " ".join(result.stdout.split())
