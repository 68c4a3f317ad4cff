"""summary.md, junit.xml and the examples in launchers/."""

import re
import shlex
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import stacktree
from stacktree.cli.commands.run import command
from stacktree.model.snapshot import Job, Node, Process, Snapshot
from stacktree.model.stacks import Frame, Sample, Thread, View
from stacktree.render import junit, markdown
from tests.support import ROOT, require
from tests.watch import JOBS, PYTHON

HOSTILE = "\n```\n</details><script>[a](http://b) ]]> `\x00\x1b\ufffe\ud800"


@pytest.fixture
def report():
    sample = Sample(View((Thread((Frame(HOSTILE, f"{HOSTILE}.py", 1),), main=True),)))
    return stacktree.analyze(Snapshot(Job(name=HOSTILE), (Node(HOSTILE, (Process(0, 1, (sample,) * 2),)),)))


def test_text_from_the_job_stays_text_in_markdown(report):
    html = MarkdownIt("commonmark").render(markdown.render(report, HOSTILE).decode())
    assert set(re.findall(r"<(\w+)", html)) == {"h3", "p", "strong", "code", "pre", "details", "summary"}
    assert html.count("</details>") == 1


@pytest.mark.parametrize(("failed", "tag"), [(True, "failure"), (False, "system-out")])
def test_text_from_the_job_stays_text_in_xml(report, failed, tag):
    suites = ElementTree.fromstring(junit.render(report, HOSTILE, failed))
    assert [element.tag for element in suites.iter()] == ["testsuites", "testsuite", "testcase", tag]
    assert suites.get("failures") == str(int(failed))
    assert "<script>" in suites.find(f".//{tag}").text


@pytest.mark.parametrize("name", ["github-actions.yml", "gitlab-ci.yml"])
def test_the_ci_examples_keep_the_folder_that_they_write(name):
    example = (ROOT / "launchers" / name).read_text()
    options = command.make_context("run", shlex.split(re.search("stacktree run (.*)", example)[1])).params
    assert re.search(rf"paths?:\s+(- )?{options['output']}\n", example)
    assert options["timeout"] < 60 * int(re.search(r"timeout(?:-minutes)?: (\d+)", example)[1])


@pytest.mark.live
def test_the_mpiexec_wrapper(start_job, tmp_path):
    require("mpiexec")
    (tmp_path / "hang").touch()
    env = {"STALL": "2", "REPORTS": "my reports"}
    job = start_job("sh", ROOT / "launchers/watched-mpiexec", "-n", "2", PYTHON, JOBS / "mpi_steps.py", env=env)
    assert job.wait() == 124
    assert "Look at rank 1" in (tmp_path / "my reports/report.txt").read_text()
    assert not job.pids()
