"""The plugin, in a pytest run of its own."""

import json
from xml.etree import ElementTree

import pytest

from tests.support import require, run
from tests.watch import JOBS, PYTHON

pytestmark = pytest.mark.live

SUITE = """
import os, subprocess, time
from multiprocessing import resource_tracker
import pytest

@pytest.fixture(scope="session")
def server():
    process = subprocess.Popen(["sleep", "600"])
    yield process
    process.kill()

@pytest.mark.stacktree_timeout(None)
def test_exempt():
    assert "STACKTREE_TRACER" not in os.environ

def test_itself_hangs(server):
    resource_tracker.ensure_running()
    subprocess.run("sleep 600 & echo $! > orphan", shell=True)
    while True:
        time.sleep(600)

@pytest.mark.stacktree_timeout("10m")
@pytest.mark.filterwarnings("error:resource_tracker")
def test_the_run_goes_on(server):
    resource_tracker.ensure_running()
    assert server.poll() is None
    stat = f"/proc/{open('orphan').read().strip()}/stat"
    assert not os.path.exists(stat) or ") Z" in open(stat).read()
"""

# No limit suits every machine, so the look at the job is put off until both of its ranks are up.
TORCH_SUITE = """
import subprocess, threading
import pytest
from stacktree.watch.command import WatchedCommand

started, look = threading.Event(), WatchedCommand.look
WatchedCommand.look = lambda *arguments: started.wait() and look(*arguments)

@pytest.mark.stacktree_timeout(1)
def test_training():
    job = subprocess.Popen({command!r}, stdout=subprocess.PIPE)
    job.stdout.readline(), job.stdout.readline(), started.set()
    job.wait()

def test_next():
    pass
"""


def outcomes(path):
    cases = ElementTree.parse(path).iter("testcase")
    return {case.get("name"): "".join(problem.text for problem in case) for case in cases}


def pytest_in(start_job, folder, suite, *options):
    (folder / "test_suite.py").write_text(suite)
    return start_job(PYTHON, "-m", "pytest", "-p", "no:hypothesispytest", "--junitxml=results.xml", *options)


def test_a_hung_test_fails_and_spares_the_fixtures_of_others(start_job, tmp_path):
    job = pytest_in(start_job, tmp_path, SUITE, "--stacktree-timeout=1", "--strict-markers")
    assert job.wait() == 1
    results = outcomes(tmp_path / "results.xml")
    assert [name for name, failure in results.items() if failure] == ["test_itself_hangs"], job.output()
    assert "time.sleep(600)" in results["test_itself_hangs"]
    assert len(results) == 3
    assert "stacktree timer" not in (tmp_path / "results.xml").read_text()


def test_a_hung_torchrun_job_fails_with_the_verdict(start_job, tmp_path):
    torchrun = [require("torchrun"), "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    job = pytest_in(start_job, tmp_path, TORCH_SUITE.format(command=[*torchrun, str(JOBS / "gloo_hang.py")]))
    assert job.wait() == 1
    assert not job.pids()
    results = outcomes(tmp_path / "results.xml")
    assert results["test_training"].startswith("Rank 1 ")
    assert results["test_next"] == ""
    (report,) = tmp_path.glob("stacktree-reports/*/report.json")
    assert json.loads(report.read_text())["verdict"]["status"] == "hung"


def test_it_is_inert_unless_asked(start_job, tmp_path):
    suite = """
import os, sys, threading
def test_nothing():
    assert "stacktree.watch.pytest_plugin" in sys.modules
    assert not {"stacktree.watch.pytest_timer", "msgspec", "click"} & sys.modules.keys()
    assert threading.active_count() == 1 and "STACKTREE_TRACER" not in os.environ
"""
    job = pytest_in(start_job, tmp_path, suite)
    assert job.wait() == 0, job.output()


def test_a_bad_time_is_a_usage_error(tmp_path):
    (tmp_path / "test_suite.py").write_text("import pytest\n@pytest.mark.stacktree_timeout('soon')\ndef test_a(): pass")
    result = run(PYTHON, "-m", "pytest", cwd=tmp_path)
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "test_suite.py::test_a: 'soon' is not a time" in result.stderr
