"""Make tests/readers/recorded/ again with the real tools: python -m tests.readers.record [PART...]

Needs root, the packages of tests/system-packages.txt, and `pip install pystack pytest-timeout`.
"""

import os
import re
import shutil
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

from tests.support import BIN, free_port, run, running
from tests.support.lab import started_lab

HERE = Path(__file__).parent
RECORDED = HERE / "recorded"
FAULTS = ("group", "late", "chain", "operation", "size", "dtype")
SETTLE = 2  # seconds for a rank to get from its last output into its wait
PY_SPY = [BIN / "py-spy", "dump"]
PYSTACK = [sys.executable, "-m", "pystack", "remote"]
TOOLS = {
    "py-spy.txt": [*PY_SPY, "--pid"],
    "py-spy-locals.txt": [*PY_SPY, "--locals", "--pid"],
    "py-spy-native.txt": [*PY_SPY, "--native", "--pid"],
    "py-spy.json": [*PY_SPY, "--json", "--pid"],
    "py-spy-native-locals.json": [*PY_SPY, "--json", "--native", "--locals", "--pid"],
    "pystack.txt": PYSTACK,
    "pystack-locals.txt": [*PYSTACK, "--locals"],
    "pystack-native.txt": [*PYSTACK, "--native"],
    "gdb.txt": ["gdb", "-nx", "-batch", "-ex", "info threads", "-ex", "thread apply all bt", "-p"],
    "eu-stack.txt": ["eu-stack", "-p"],
    "eu-stack-verbose.txt": ["eu-stack", "-v", "-p"],
}


def scrub(data, work):
    """Each path keeps its length, which a pickle has written before it."""
    for path, neutral in ((str(work), "/srv/job"), (sys.prefix, "/opt/venv"), (socket.gethostname(), "node")):
        data = data.replace(path.encode(), neutral.ljust(len(path), "0")[: len(path)].encode())
    return data


def keep(name, data, work):
    (RECORDED / name).parent.mkdir(parents=True, exist_ok=True)
    (RECORDED / name).write_bytes(scrub(data if isinstance(data, bytes) else data.encode(), work))


def one_process(work):
    with running(sys.executable, "stuck.py", cwd=work) as job:
        job.wait_for_output("ready")
        time.sleep(SETTLE)
        for name, command in TOOLS.items():
            keep(f"one/{name}", run(*command, job.pid).stdout, work)
        os.kill(job.pid, signal.SIGUSR1)
        job.wait_for_output("<module>")
        keep("one/faulthandler.txt", before := job.output(), work)
        os.kill(job.pid, signal.SIGINT)
        job.wait()
        keep("one/traceback.txt", job.output().removeprefix(before), work)
    for method in ("thread", "signal"):
        flags = ["-pno:faulthandler", "-pno:cacheprovider", "--no-header", "--timeout=2", f"--timeout-method={method}"]
        output = run(sys.executable, "-m", "pytest", "-s", *flags, "stuck.py", cwd=work).stdout
        keep(f"one/pytest-timeout-{method}.txt", output, work)


def garbled(work):
    """Processes that share a log dump at the same moment, until their pieces mix."""
    with running("bash", "-c", f"for n in 1 2 3 4; do {sys.executable} stuck.py & done; wait", cwd=work) as job:
        job.wait_for_output("ready", 4)
        text = ""
        while not re.search(r"File +File", text):
            before = job.output()
            for pid in set(job.pids()) - {job.pid}:
                os.kill(pid, signal.SIGUSR1)
            time.sleep(0.2)
            text = job.output().removeprefix(before)
        keep("logs/garbled.log", text, work)


def torchrun(fault, work):
    (work / "dump").unlink(missing_ok=True)
    scripts = ["recorder.py", "collectives.py", fault]
    flags = ["--nproc-per-node=4", "--tee=3", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return running(BIN / "torchrun", *flags, *scripts, cwd=work, env={"GLOO_SOCKET_IFNAME": "lo"})


def gloo(work):
    for fault in FAULTS:
        with torchrun(fault, work) as job:
            job.wait_for_output("ready", 4)
            time.sleep(SETTLE)
            (work / "dump").touch()
            job.wait_for_output("dumped", 4)
            for trace in work.glob("trace_rank_*"):
                if not trace.suffix or fault == "group":
                    keep(f"flight/{fault}{trace.suffix.replace('.', '-')}/{trace.name}", trace.read_bytes(), work)
            if fault in ("late", "group"):
                keep(f"logs/torchrun-{fault}.log", job.output(), work)
            if fault == "late":
                native(dict(re.findall(r"ready\D*(\d)\D+(\d+)", job.output())), work)
    for fault in ("exception", "memory", "killed", "timeout"):
        with torchrun(fault, work) as job:
            job.wait()
            keep(f"logs/torchrun-{fault}.log", job.output(), work)


def native(pids, work):
    commands = {"py-spy": TOOLS["py-spy-native.txt"], "eu-stack": TOOLS["eu-stack.txt"]}
    for tool, command in (commands | {"gdb": ["gdb", "-nx", "-batch", "-ex", "bt", "-p"]}).items():
        for rank in "12":
            keep(f"native/{tool}/rank{rank}.txt", run(*command, pids[rank]).stdout, work)


def slurm(work):
    """Each task prints two py-spy dumps of its own child."""
    with started_lab() as lab:
        shutil.copy(work / "stuck.py", lab.home)
        dump = f"sleep {SETTLE}; {BIN}/py-spy dump --pid $!"
        task = f"{sys.executable} stuck.py & sleep {SETTLE}; {dump}; {dump}; kill $!"
        keep("logs/srun-label.log", lab.output("srun", "--label", "-N4", "-n12", "bash", "-c", task) + "\n", lab.home)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(HERE / "jobs", folder, dirs_exist_ok=True)
        for part in (one_process, garbled, gloo, slurm):
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part(Path(folder))
