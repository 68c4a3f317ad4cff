"""The lab itself, where other tests rely on it."""

import sys

import pytest

from tests.support import run
from tests.support.lab import NODES, Lab

pytestmark = [pytest.mark.live, pytest.mark.lab]


def test_its_users_run_this_installation_on_every_node(lab):
    job = lab.submit(f"srun {sys.executable} -c 'import stacktree, os; print(os.uname()[1], \"ok\")'; sleep 600", "-N4")
    lab.wait_for_log(job, "ok", len(NODES))
    assert sorted(lab.log(job).splitlines()) == [f"{node} ok" for node in NODES]


def test_a_shared_folder_is_reached_below_a_private_one(cluster, tmp_path):
    shared = tmp_path / "my clone"
    shared.mkdir(mode=0o700)
    (shared / "file").write_text("readable")
    (tmp_path / "secret").write_text("hidden")
    lab = Lab(cluster.folder.with_name(f"{cluster.folder.name}-small"))
    try:
        assert run(*lab.control("up", "1"), env={"SLURM_LAB_SHARE": shared}).returncode == 0
        assert lab.output("cat", shared / "file", host="node1") == "readable"
        assert lab.run("cat", tmp_path / "secret", host="node1").returncode != 0
    finally:
        run(*lab.control("down"))
