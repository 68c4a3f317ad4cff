"""What a new user does first."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, require, run, running
from tests.support.commands import STACKTREE

pytestmark = pytest.mark.live


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_git_url_installs_and_the_demo_runs_with_no_torch_and_no_graphviz(tmp_path):
    """pip builds a wheel from the clone, so this covers the wheel's contents too."""
    git = [require("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-C", tmp_path / "clone"]
    shutil.copytree(ROOT / "stacktree", tmp_path / "clone" / "stacktree")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path / "clone")
    for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
        succeed(*git, *step)
    scripts = tmp_path / "env" / "bin"
    succeed(sys.executable, "-m", "venv", "--without-pip", scripts.parent)
    requirement = f"stacktree[demo] @ git+{(tmp_path / 'clone').as_uri()}"
    pip = [sys.executable, "-m", "pip", "--python", scripts / "python"]
    succeed(*pip, "install", "--no-compile", requirement, timeout=600)
    shutil.rmtree(tmp_path / "clone")

    screen = succeed(scripts / "stacktree", "demo", "-o", "out", cwd=tmp_path, env={"PATH": scripts})
    assert "Look at rank 2" in screen
    assert "allreduce" in screen
    assert "load_batch" in (tmp_path / "out" / "tree.svg").read_text()
    assert (
        succeed(scripts / "stacktree", "launcher", "requeue.sbatch") == (ROOT / "launchers/requeue.sbatch").read_text()
    )


def test_the_demo_with_torch_leaves_only_its_report(tmp_path):
    require("torch")
    with running(STACKTREE, "demo", cwd=tmp_path, env={"TMPDIR": tmp_path}) as demo:
        assert demo.wait() == 0, demo.output()
        assert "Look at rank 2" in demo.output()
        assert "all_reduce" in demo.output()
        assert demo.pids() == []
    assert [Path(path).name.partition("-")[0] for path in tmp_path.iterdir()] == ["stacktree"]
