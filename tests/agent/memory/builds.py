"""The Pythons, each with its torch, that the memory reads are tested on: ours, and those of tests/install-torch."""

import os
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

JOBS = Path(__file__).with_name("jobs")
INSTALLED = {
    folder.name: str(folder / "bin" / "python")
    for folder in sorted((ROOT / ".tools" / "torch").glob("*"))
    if (folder / ".complete").exists()
}
# `make test` names one, so that it stays quick after `make torch-matrix` has installed them all.
WANTED = os.environ.get("TORCH_BUILDS", "").split() or list(INSTALLED)
BUILDS = {"own": sys.executable} | {name: INSTALLED[name] for name in WANTED if name in INSTALLED}

every_python = pytest.mark.parametrize("python", BUILDS.values(), ids=BUILDS.keys())


def variables(process, sample=-1, thread=0):
    """By function and name."""
    found = process.samples[sample]
    frames = found.view.threads[thread].frames
    return {(frames[depth].function, name): value for (depth, name), value in found.locals_of(thread).items()}


def processes(snapshot):
    return [process for _, process in snapshot.processes()]
