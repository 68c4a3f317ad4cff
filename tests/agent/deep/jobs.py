"""Where the stand-ins are, and snapshots with evidence added to their nodes."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

from msgspec.structs import replace

from stacktree.model.stacks import View
from tests.analysis.build import job, thread
from tests.support import ROOT, require

STAND_INS = Path(__file__).parent / "stand_ins"
SOURCES = {30: "total = loss.item()", 31: "y = model(x)"}


def real_cuda_gdb():
    path = shutil.which("cuda-gdb", path=first_on_path(ROOT / ".tools/cuda-gdb/bin")["PATH"])
    require("cuda-gdb, which tests/install-cuda-gdb installs", available=bool(path))
    return Path(path)


def first_on_path(folder):
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def install_cuda_gdb(folder, script):
    (folder / "cuda-gdb").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "cuda-gdb").chmod(0o755)
    return first_on_path(folder)


def with_kernels(folder, kernels):
    """Installs stand_ins/cuda_gdb.py, which gives each pid these kernels."""
    (folder / "kernels.json").write_text(json.dumps(kernels))
    command = shlex.join(map(str, [sys.executable, STAND_INS / "cuda_gdb.py", folder, real_cuda_gdb()]))
    return install_cuda_gdb(folder, f'exec {command} "$@"')


def at_line(line):
    return View((thread(f"train.py:main:{line}"),))


def gpu_job(views, **settings):
    return job(views, **{"per_node": 4, "gpu": True, "sources": SOURCES} | settings)


def with_nodes(snapshot, **fields):
    """Each field is a function of the node."""
    nodes = (replace(node, **{name: make(node) for name, make in fields.items()}) for node in snapshot.nodes)
    return replace(snapshot, nodes=tuple(nodes))
