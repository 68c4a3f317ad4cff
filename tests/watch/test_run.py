"""`stacktree run` around real commands."""

import json
import os
import pty
import signal
import subprocess
from xml.etree import ElementTree

import pytest

from stacktree import load
from stacktree.analysis import load_rules
from stacktree.analysis.stall import JobState, decide
from tests.support import STACKTREE, environment, require, run, state_of, wait_for
from tests.watch import JOBS, PYTHON

pytestmark = pytest.mark.live

# Prints each signal that it gets. SIGTERM makes it save its work and leave with 7, and so does SIGUSR2.
LISTENER = """
import signal, sys
numbers = {signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready", flush=True)
while (number := signal.sigwait(numbers)) not in (signal.SIGTERM, signal.SIGUSR2):
    print(number.name, flush=True)
print("checkpoint saved", flush=True)
sys.exit(7)
"""

# The sleeps are short because Python handles a signal that comes just before one only after it.
PROMPT = """
import os, time
print("got", input(), os.tcgetpgrp(0) == os.getpgrp(), flush=True)
for _ in range(1200):
    time.sleep(0.1)
"""


def verdict_in(folder):
    return json.loads((folder / "report.json").read_text())["verdict"]


def replayed(folder):
    return decide(load(folder / "snapshot.json.gz"), load_rules()).state


def test_a_command_that_ends_well_is_left_alone(stacktree, tmp_path):
    script = 'cat; echo "$@" >&2; exit 42'
    options = ["--timeout", "1h", "--stall", "5m", "-o", "out"]
    result = stacktree("run", *options, "sh", "-c", script, "sh", "--stall", "a b", input="héllo\n")
    assert result == (42, "héllo\n", "--stall a b\n")
    assert not list(tmp_path.iterdir())


def test_it_loads_no_analysis_for_such_a_command():
    imports = run(PYTHON, "-X", "importtime", "-m", "stacktree", "run", "--stall", "5m", "true").stderr
    assert "stacktree.watch.child" in imports
    assert not [name for name in ("stacktree.analysis", "stacktree.fanout", "rich") if name in imports]


def test_open_files_and_ignored_signals_are_inherited():
    probe = "sh -c 'ls /proc/$$/fd; grep -E \"Sig(Blk|Ign)\" /proc/self/status | cut -c 1-7,18-'"
    bare, wrapped = (run("sh", "-c", f"trap '' HUP; {wrap} {probe} 7</dev/null") for wrap in ("", "stacktree run"))
    assert "7" in bare.stdout.split()
    assert wrapped == bare


def test_death_by_a_signal_is_passed_on(stacktree):
    assert stacktree("run", "sh", "-c", "kill -SEGV $$").returncode == -signal.SIGSEGV


@pytest.mark.parametrize(("name", "code"), [("./missing", 127), ("./data", 126), ("./no-shebang", 5)])
def test_odd_commands_exit_as_in_a_shell(stacktree, tmp_path, name, code):
    (tmp_path / "data").touch()
    (tmp_path / "no-shebang").touch(0o755)
    (tmp_path / "no-shebang").write_text("exit 5\n")
    result = stacktree("run", name)
    assert result.returncode == code
    assert ("Cannot run" in result.stderr) == (code != 5)


@pytest.mark.parametrize(("name", "remedy"), [("./missing", "name and PATH"), ("./data", "you may execute")])
def test_a_command_that_cannot_start_gets_the_remedy_for_its_error(stacktree, tmp_path, name, remedy):
    (tmp_path / "data").touch()
    assert remedy in stacktree("run", name).stderr


def test_a_command_that_has_started_is_waited_for_even_with_no_file_to_spare():
    result = run("sh", "-c", 'ulimit -n 6; exec "$@"', "sh", STACKTREE, "run", "sh", "-c", "exit 7")
    assert result == (7, "", "")


@pytest.mark.parametrize(("options", "code"), [(["--timeout", "soon"], 2), (["--rules", "missing.toml"], 1)])
def test_a_bad_option_is_refused_before_the_command_starts(stacktree, tmp_path, options, code):
    result = stacktree("run", *options, "touch", "started")
    assert (result.returncode, "Traceback" in result.stderr, list(tmp_path.iterdir())) == (code, False, [])


def test_each_signal_reaches_the_command_once(start_job):
    job = start_job(STACKTREE, "run", PYTHON, "-c", LISTENER)
    job.wait_for_output("ready")
    for count, send in enumerate((os.kill, os.killpg), 1):
        send(job.pid, signal.SIGUSR1)
        job.wait_for_output("SIGUSR1", count)
        os.kill(job.pid, signal.SIGHUP)  # once this has come through, the wrapper is done with the one before
        job.wait_for_output("SIGHUP", count)
    os.kill(job.pid, signal.SIGUSR2)
    assert job.wait() == 7
    assert job.output().count("SIGUSR1") == 2
    assert not job.pids()


def test_the_command_has_the_terminal_and_gets_ctrl_c():
    ours, theirs = pty.openpty()
    command = [require("setsid"), "--ctty", STACKTREE, "run", PYTHON, "-c", PROMPT]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment()) as process:
        os.close(theirs)
        with open(ours, "r+b", buffering=0) as terminal:
            terminal.write(b"typed\n")
            assert b"got typed True" in next(line for line in terminal if b"got" in line)
            terminal.write(b"\x03")
            assert process.wait(60) == -signal.SIGINT


def test_sigterm_gives_a_snapshot_and_then_the_commands_own_end(start_job, tmp_path):
    job = start_job(STACKTREE, "run", "-o", "out", PYTHON, "-c", LISTENER)
    job.wait_for_output("ready")
    job.process.terminate()
    assert job.wait() == 7
    assert "checkpoint saved" in job.output()
    assert json.loads((tmp_path / "out/report.json").read_text())["classes"][0]["frames"]


def test_a_timeout_ends_even_orphans_that_ignore_sigterm(start_job, tmp_path):
    script = "(trap '' TERM; setsid env -i sleep 600 & echo $! > orphan); sleep 600"
    job = start_job(STACKTREE, "run", "--timeout", "1", "-o", "out", "sh", "-c", script)
    assert job.wait() == 124
    assert state_of(int((tmp_path / "orphan").read_text())) is None
    assert not job.pids()
    assert "no Python process" in job.output()
    assert "did not finish in 1 s" in ElementTree.parse(tmp_path / "out/junit.xml").find(".//failure").get("message")


def test_a_command_without_python_stalls_only_when_it_is_idle(start_job, tmp_path):
    script = "for i in $(seq 20); do echo $i; sleep 0.1; done; exec sleep 600"
    job = start_job(STACKTREE, "run", "--stall", "1", "-o", "out", "sh", "-c", script)
    assert job.wait() == 124
    assert job.output().split()[:20] == [str(number) for number in range(1, 21)]
    assert replayed(tmp_path / "out") is JobState.STALLED


@pytest.mark.parametrize("prompt", [[PYTHON, "-c", "input()"], ["sh", "-c", "read answer"]])
def test_a_prompt_on_a_terminal_is_no_stall(prompt, tmp_path):
    ours, theirs = pty.openpty()
    command = [STACKTREE, "run", "--stall", "0.5", *prompt]
    with subprocess.Popen(command, stdin=theirs, stderr=subprocess.PIPE, env=environment(), cwd=tmp_path) as process:
        told = process.stderr.readline()
        os.write(ours, b"yes\n")
        assert b"waits for input on the terminal" in told
        assert process.stderr.read() == b""
        assert process.wait(60) == 0
    os.close(ours)
    os.close(theirs)


def test_a_blocked_stderr_does_not_keep_the_command_alive(tmp_path):
    command = [STACKTREE, "run", "--timeout", "1", "-o", "out", "sh", "-c", "echo $$ > pid; exec yes >&2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment(), cwd=tmp_path) as process:
        assert process.wait(120) == 124
    assert state_of(int((tmp_path / "pid").read_text())) is None
    assert (tmp_path / "out/report.txt").exists()


def test_a_warning_to_a_full_disk_does_not_cost_the_report(start_job, tmp_path):
    job = start_job(PYTHON, "-c", "import time; print('ready'); time.sleep(999)")
    job.wait_for_output("ready")
    attach = f"stacktree attach --pid {job.pid} --samples 1 -o /proc/none -f json 2>/dev/full"
    result = run("sh", "-c", attach, env={"TMPDIR": tmp_path})
    assert (result.returncode, len(result.json()["classes"])) == (0, 1)


@pytest.mark.parametrize("processes", [3, 4, 6, 8])
def test_with_too_few_processes_to_look_only_the_timeout_ends_the_command(start_job, tmp_path, processes):
    require("root")  # to become a user that has no other process
    user = 2_000_000 + os.getpid() * 10 + processes
    rights = "+dac_override"  # the installation may be in a private folder
    become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    become += [f"--inh-caps={rights}", f"--ambient-caps={rights}", "prlimit", f"--nproc={processes}"]
    options = ["--stall", "0.5", "--timeout", "3", "-o", "out"]
    job = start_job(*become, STACKTREE, "run", *options, PYTHON, "-c", "import time; time.sleep(999)")
    assert job.wait() == 124
    assert "did not finish in 3 s" in job.output()
    assert "Traceback" not in job.output()
    assert job.output().count("Not ending") <= 1
    assert not job.pids()


def test_a_hung_torchrun_job(start_job, tmp_path):
    torchrun = [require("torchrun"), "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    options = ["--stall", "4", "--detect-anomaly", "-o", "out"]
    (tmp_path / "step.md").write_text("earlier\n")
    env = {"GITHUB_STEP_SUMMARY": tmp_path / "step.md"}
    job = start_job(STACKTREE, "run", *options, "--", *torchrun, JOBS / "gloo_hang.py", env=env)
    assert job.wait() == 124
    assert not job.pids()
    out = tmp_path / "out"
    verdict = verdict_in(out)
    assert (verdict["status"], verdict["suspects"]) == ("hung", "1")
    assert replayed(out) is JobState.STALLED
    assert "Look at rank 1" in job.output()
    assert not [step for step in verdict["next_steps"] if "--pid" in step]
    assert (tmp_path / "step.md").read_text() == "earlier\n\n" + (out / "summary.md").read_text()
    assert verdict["summary"] in ElementTree.parse(out / "junit.xml").find(".//failure").get("message")
    assert sorted(os.listdir(out / "flight-recorder")) == ["fr_trace_rank_0", "fr_trace_rank_1"]
    assert job.output().count("anomaly detection: True") == 2


@pytest.mark.parametrize("denial", ["seccomp", "not dumpable"])
def test_stacks_come_from_the_hook_where_ptrace_is_denied(start_job, tmp_path, denial):
    (tmp_path / "hang").touch()
    (tmp_path / "tmp").mkdir()
    confined, env = [PYTHON, JOBS / "deny_ptrace.py"], {"TMPDIR": tmp_path / "tmp"}
    if denial == "not dumpable":  # which closes /proc/PID too, even to a root without CAP_SYS_PTRACE
        confined = [require("setpriv"), "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
        hide = "import ctypes, os\nif 'PMI_RANK' in os.environ: ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"
        (tmp_path / "sitecustomize.py").write_text(hide)
        env["PYTHONPATH"] = tmp_path
    ranks = [require("mpiexec"), "-n", "2", PYTHON, JOBS / "mpi_steps.py"]
    job = start_job(*confined, STACKTREE, "run", "--stall", "2", "-o", "out", *ranks, env=env)
    assert job.wait() == 124
    verdict = verdict_in(tmp_path / "out")
    assert (verdict["status"], verdict["suspects"]) == ("hung", "1")
    assert "allreduce" in verdict["summary"]
    assert "step=" not in job.output()  # py-spy would have read the locals
    assert not list(tmp_path.glob("tmp/stacktree*"))


def test_only_a_process_that_announced_the_hook_is_signalled(start_job, tmp_path):
    script = (
        "import signal, time; signal.signal(signal.SIGURG, lambda *_: print('URG')); print('ready'); time.sleep(99)"
    )
    job = start_job(PYTHON, JOBS / "deny_ptrace.py", STACKTREE, "run", "-o", "out", PYTHON, "-Iuc", script)
    job.wait_for_output("ready")
    job.process.terminate()
    wait_for((tmp_path / "out/junit.xml").exists)
    assert job.wait() == -signal.SIGTERM
    assert "ptrace refused" in job.output()
    assert "URG" not in job.output()


def test_trace_keeps_the_users_own_settings(stacktree):
    result = stacktree("run", "--trace", "env", env={"NCCL_DEBUG": "WARN", "TORCH_NCCL_TRACE_BUFFER_SIZE": "9"})
    env = dict(line.split("=", 1) for line in result.stdout.splitlines() if "=" in line)
    assert (env["NCCL_DEBUG"], env["TORCH_DISTRIBUTED_DEBUG"]) == ("WARN", "DETAIL")
    assert "TORCH_FR_BUFFER_SIZE" not in env
    sets, keeps = result.stderr.splitlines()
    assert "CUDA_LAUNCH_BLOCKING=1" in sets
    assert "NCCL_DEBUG=WARN" in keeps


def test_the_flight_recorder_is_turned_on(stacktree):
    assert stacktree("run", "printenv", "TORCH_FR_BUFFER_SIZE").stdout == "2000\n"


def test_rules_are_read_once(stacktree, tmp_path):
    (tmp_path / "rules.toml").touch()
    result = stacktree("run", "--rules", "rules.toml", "--timeout", "0.5", "sh", "-c", "rm rules.toml; sleep 600")
    assert result.returncode == 124, result.stderr
