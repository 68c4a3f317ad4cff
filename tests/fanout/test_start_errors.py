"""A program that cannot be started: the remedy must fit the cause."""

import errno
import os
import subprocess

import pytest

import stacktree


@pytest.mark.parametrize(
    ("target", "program", "if_missing"),
    [
        ({"job": 1}, "squeue", "where Slurm's commands work"),
        ({"pods": "a=b"}, "kubectl", "PATH"),
        ({"hosts": "a", "exec": "enter {host}"}, "enter", "PATH"),
    ],
)
def test_a_limit_is_not_taken_for_a_missing_program(monkeypatch, target, program, if_missing):
    def error_for(number):
        def refuse(*args, **kwargs):
            raise OSError(number, os.strerror(number))

        monkeypatch.setattr(subprocess, "Popen", refuse)
        with pytest.raises(stacktree.StacktreeError, match=f"Cannot run {program}") as caught:
            stacktree.attach(**target)
        return caught.value

    assert if_missing in error_for(errno.ENOENT).remedy
    assert error_for(errno.EMFILE).remedy == "Raise `ulimit -n`."
    assert "`ulimit -u`" in error_for(errno.EAGAIN).remedy
