"""Start one of the jobs, let it hang, and attach to it.

The job gets its own network, PIDs and shared memory, so nothing listens outside and nothing is left behind.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from stacktree.model import snapshot_file
from tests.corpus.cases import HERE, JOBS, folder_of
from tests.support.ray import offline

NAMESPACES = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
if os.geteuid():
    NAMESPACES.append("--map-root-user")


def snapshot_of(name, work, *flags):
    done = _in_namespaces("attach", name, work, flags)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return snapshot_file.load(work / "report" / snapshot_file.FILE_NAME)


def log_under_run(name, work, *flags):
    """Return what the job prints under `stacktree run` with these flags."""
    done = _in_namespaces("run", name, work, flags)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return (work / "job.log").read_text()


def _in_namespaces(action, name, work, flags):
    command = [*NAMESPACES, sys.executable, "-m", "tests.corpus.live", action, name, str(work), *flags]
    return subprocess.run(command, cwd=HERE.parent.parent, capture_output=True, text=True, timeout=400)


def _prepare_namespaces(work):
    socket.sethostname("localhost")
    os.environ["PATH"] = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin", "/sbin"))
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # MPICH names its shared memory after pids, which repeat from one namespace to the next.
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True)
    (work / "nsswitch.conf").write_text("hosts: files\n")  # there is no name server here
    subprocess.run(["mount", "--bind", work / "nsswitch.conf", "/etc/nsswitch.conf"], check=True)


def _run_inside(name, work, flags):
    _start(name, JOBS[name], work, wrapper=["stacktree", "run", *flags, "--"]).wait()


def _attach_inside(name, work, flags):
    case = JOBS[name]
    job = _start(name, case, work)
    marks = [work / "ready" / str(rank) for rank in range(case["ranks"])]
    _until(job, work, lambda: all(mark.exists() and mark.read_text() for mark in marks))
    pids = [int(mark.read_text()) for mark in marks]
    _settle(pids, case["settle"])
    before = set(filter(_runnable, pids))
    attach = ["stacktree", "attach", "--pid", str(job.pid), "--timeout", "60", "-o", str(work / "report"), *flags]
    subprocess.run(attach, check=True, stdout=subprocess.DEVNULL)
    if harmed := {pid for pid in before if not _runnable(pid)}:
        sys.exit(f"pids {sorted(harmed)} were stopped or killed")


def _start(name, case, work, wrapper=()):
    ranks = str(case["ranks"])
    launcher = {
        "torchrun": ["torchrun", "--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1"],
        "mpiexec": ["mpiexec", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-n", ranks, "python"],
        "deepspeed": ["deepspeed", "--num_accelerators", ranks, "--master_addr", "127.0.0.1"],
        "python": ["python"],
    }[case["launch"]]
    shutil.copy(folder_of(name) / "job.py", work / "train.py")
    shutil.copy(HERE / "harness.py", work)
    (work / "ready").mkdir()
    env = {"READY_DIR": str(work / "ready"), "TMPDIR": str(work), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with (work / "job.log").open("w") as log:
        return subprocess.Popen(
            [*wrapper, *launcher, *case.get("args", []), "train.py"],
            cwd=work,
            env=os.environ | offline(work) | env | case.get("env", {}),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )


def _until(job, work, condition):
    deadline = time.monotonic() + 300
    while not condition():
        if job.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"the job did not start: {(work / 'job.log').read_text()[-1500:]}")
        time.sleep(0.1)


def _settle(pids, seconds):
    """A rank marks itself ready just before it blocks. Wait until each sleeps or has had ample CPU to get there."""
    start = time.monotonic()
    used = {pid: _cpu_seconds(pid) for pid in pids}
    while time.monotonic() - start < seconds or any(
        _stat(pid)[0] == "R" and _cpu_seconds(pid) - used[pid] < 0.5 for pid in pids
    ):
        time.sleep(0.1)


def _stat(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return ["Z"]


def _cpu_seconds(pid):
    return sum(map(int, _stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def _runnable(pid):
    return _stat(pid)[0] not in "ZTt"


if __name__ == "__main__":  # as PID 1, so the job ends when this process does
    action, name, folder, *flags = sys.argv[1:]
    _prepare_namespaces(Path(folder))
    {"attach": _attach_inside, "run": _run_inside}[action](name, Path(folder), flags)
