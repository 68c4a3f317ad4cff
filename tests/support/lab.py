"""A real Slurm cluster on this machine: `head` and `node1` to `node4`, with ssh. See tests/lab/slurm-lab."""

import os
import re
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.commands import ROOT, STACKTREE, run
from tests.support.components import require
from tests.support.waiting import wait_for

SCRIPT = ROOT / "tests" / "lab" / "slurm-lab"
NODES = ("node1", "node2", "node3", "node4")


class Lab:
    """Commands run as `alice` on `head`, in her home, unless told otherwise. No host sees another's processes."""

    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home" / "alice"
        self._jobs = []

    def control(self, *arguments):
        return ["env", f"SLURM_LAB_DIR={self.folder}", "bash", str(SCRIPT), *arguments]

    def command(self, *command, user="alice", host="head", cwd=None):
        """A command line that runs `command` in the lab, for `running` or `start_job`."""
        cwd = cwd or ("/" if user == "root" else self.folder / "home" / user)
        inside = self.control("exec", "-u", user, "-n", host, "env", "-u", "TMPDIR", *map(str, command))
        return ["env", "-C", str(cwd), f"PWD={cwd}", *inside]

    def run(self, *command, user="alice", host="head", cwd=None, **options):
        return run(*self.command(*command, user=user, host=host, cwd=cwd), **options)

    def output(self, *command, **options):
        """Of a command that must succeed."""
        result = self.run(*command, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def stacktree(self, *arguments, **options):
        return self.run(STACKTREE, *arguments, **options)

    def submit(self, script, *flags, user="alice"):
        """Submit the text of a batch script, and return the job's id. The `lab` fixture cancels it after the test."""
        script = script if script.startswith("#!") else f"#!/bin/bash\nexport PYTHONUNBUFFERED=1\n{script}\n"
        logs = [f"--output={self.folder}/home/{user}/slurm-%A.out", "--open-mode=append", "--no-requeue"]
        self._jobs.append(self.output("sbatch", "--parsable", *logs, *flags, input=script, user=user))
        return self._jobs[-1]

    def log(self, job):
        return "".join(path.read_text(errors="replace") for path in self.folder.glob(f"home/*/slurm-{job}.out"))

    def wait_for_log(self, job, text, count=1):
        wait_for(lambda: self.log(job).count(text) >= count, lambda: f"{count} x {text!r} in:\n{self.log(job)}")

    def steps(self, job):
        """The names of the job's running steps."""
        return self.output("squeue", "--noheader", "--steps", f"--jobs={job}", "--format=%j").split()

    def cancel(self, *jobs):
        def gone():
            listed = self.output("squeue", "--noheader", "--format=%i", user="root")
            return set(jobs).isdisjoint(re.findall(r"^\d+", listed, re.MULTILINE))

        self.run("scancel", *jobs, user="root")
        wait_for(gone, f"the end of jobs {jobs}")

    @contextmanager
    def scope(self):
        """Cancels the jobs that are submitted inside it."""
        first = len(self._jobs)
        try:
            yield self
        finally:
            jobs, self._jobs = self._jobs[first:], self._jobs[:first]
            if jobs:
                self.cancel(*jobs)

    def frozen(self, node):
        """A context in which every process of the node is stopped."""
        return self._broken(node, "freeze", "thaw")

    def cut(self, node):
        """A context in which the node has no network."""
        return self._broken(node, "cut", "mend")

    @contextmanager
    def _broken(self, node, harm, heal):
        try:
            assert run(*self.control(harm, node)).returncode == 0
            yield
        finally:
            run(*self.control(heal, node))
            self.run("ip", "neigh", "flush", "all", user="root")  # or the node stays unreachable for a while


@contextmanager
def started_lab(nodes=None, accounting=False):
    for component in ("root", "slurmctld", "slurmd", "srun", "munged", "sshd", "ssh", "ip", "nsenter"):
        require(component)
    require("the right to create namespaces", run("unshare", "-nuimp", "--fork", "true").returncode == 0)
    flags = ["--ssh"]
    if accounting:
        require("slurmdbd")
        require("mariadbd")
        flags.append("--accounting")
    lab = Lab(Path(tempfile.mkdtemp(prefix="lab-", dir="/tmp")))
    try:
        started = run(*lab.control("up", str(nodes or len(NODES)), *flags), env={"SLURM_LAB_SHARE": _needed_folders()})
        assert started.returncode == 0, started.stderr
        yield lab
    finally:
        run(*lab.control("down"))


def _needed_folders():
    """The checkout and our Python, which may lie below a private folder."""
    folders = [ROOT, sys.prefix, sys.base_prefix, os.path.dirname(os.path.realpath(sys.executable))]
    return ":".join(sorted({name for folder in folders for name in (str(folder), os.path.realpath(folder))}))
