"""The command line, on saved snapshots."""

import os
import subprocess
import sys

import pytest

import stacktree as api
from stacktree.flow.investigate import FILES, Investigation
from tests.corpus.cases import recording
from tests.support import STACKTREE, run

HUNG, HEALTHY = recording("sleep_straggler"), recording("healthy_ddp")


def test_report_writes_only_when_asked_and_its_snapshot_gives_the_same_answer(stacktree, tmp_path):
    first = stacktree("report", HUNG, "--format", "json").json()
    assert not list(tmp_path.iterdir())
    stacktree("report", HUNG, "--no-source", "-o", "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"snapshot.json.gz", *FILES}
    assert stacktree("report", "out/snapshot.json.gz", "--format", "json").json() == first


@pytest.mark.parametrize(("path", "flags", "code"), [(HUNG, [], 0), (HUNG, ["--check"], 3), (HEALTHY, ["--check"], 0)])
def test_check_turns_a_hang_into_an_exit_code(stacktree, path, flags, code):
    assert stacktree("report", path, *flags).returncode == code


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["report", "absent"], 1, "absent"),
        (["report"], 2, "Give a PATH"),
        (["report", HUNG, "--format", "pdf"], 2, "'svg'"),
        (["report", HUNG, "--rules", "absent.toml"], 1, "absent.toml"),
        (["report", HUNG, "--ranks", "3-1"], 2, "rising range"),
        (["report", HUNG, "--focus", "("], 2, "regular expression"),
        (["report", HUNG, "--sample", "4"], 2, "has 3"),
        (["report", HUNG, "-o", HUNG], 2, "is a file"),
        (["attach", "4242"], 2, "Put --job"),
        (["attach", "--pid", "one"], 2, "not a process id"),
        (["attach", "--pid", "999999999", "--samples", "0"], 2, "--samples"),
        (["attach", "--pid", "999999999", "--samples", "2", "--sample", "3"], 2, "no sample 3"),
        (["attach", "--pid", "999999999", "--timeout", "soon"], 2, "90s"),
        (["detach"], 2, "No such command"),
        (["report", "--bye"], 2, "?) See"),
        (["run", "--tracce", "true"], 2, "'--trace'? See"),
        (["launcher"], 2, "Choose from: github-actions.yml, gitlab-ci.yml,"),
    ],
)
def test_bad_input_gets_one_line(stacktree, arguments, code, words):
    result = stacktree(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (code, "", 1), result.stderr
    assert words in result.stderr


def test_only_the_command_that_takes_patience_offers_it(stacktree):
    assert "--patience" in stacktree("attach", "--help").stdout
    assert "--patience" not in stacktree("watch", "--help").stdout


def test_a_closed_pipe_is_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([STACKTREE, "report", HUNG], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


@pytest.mark.parametrize(("arguments", "code"), [(["report", HUNG, "--check"], 3), (["run", "sh", "-c", "exit 7"], 7)])
def test_closed_output_keeps_the_exit_code(arguments, code):
    assert run("sh", "-c", '"$@" >&-', "sh", STACKTREE, *arguments) == (code, "", "")


def test_each_live_report_gets_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = {Investigation(pytest.fail).conclude(api.load(HUNG)).folder for _ in range(2)}
    assert len(folders) == 2
    assert all(folder.name.startswith("stacktree-pid-") and (folder / "tree.svg").exists() for folder in folders)


def test_a_folder_that_cannot_be_written_loses_no_snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "file").touch()
    warnings = []
    outcome = Investigation(warnings.append, tmp_path / "file" / "below").conclude(api.load(HUNG))
    assert "Cannot write" in warnings[0]
    assert api.load(outcome.folder / "snapshot.json.gz") == api.load(HUNG)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], {"msgspec", "rich", "networkx", "pygraphviz"}), (["report", HUNG], {"torch", "networkx"})],
)
def test_a_command_imports_only_what_it_needs(arguments, unwanted):
    log = run(sys.executable, "-X", "importtime", "-m", "stacktree", *arguments).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & unwanted
