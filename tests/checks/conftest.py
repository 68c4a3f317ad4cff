from pathlib import Path

import pytest

from tests.support import free_port
from tests.support.commands import environment

HERE = Path(__file__).parent


@pytest.fixture
def fault():
    """The environment in which a check's processes suffer a fault of faults/sitecustomize.py."""
    return lambda words="", **more: {"PYTHONPATH": HERE / "faults", "FAULT": words, **more}


@pytest.fixture
def start_ranks(start_job):
    """Start some or all ranks of a job, as a launcher would, but let each come to its own end."""

    def start(command, world_size, ranks=None, env=None):
        shared = {"WORLD_SIZE": world_size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), **(env or {})}
        return [start_job(*command, env={"RANK": n, "LOCAL_RANK": n, **shared}) for n in ranks or range(world_size)]

    return start


@pytest.fixture
def nvidia_smi(tmp_path):
    """A stand-in that answers with the given tables. Returns a PATH."""

    def install(gpus="", users=""):
        program = tmp_path / "bin" / "nvidia-smi"
        program.parent.mkdir()
        answers = {"--query-gpu=*": gpus, "--query-compute-apps=*": users, "topo": "GPU0 X NV18", "*": "Driver 580"}
        cases = "".join(f"{pattern}) echo '{answer}';;\n" for pattern, answer in answers.items())
        program.write_text(f'#!/bin/sh\ncase "$1" in\n{cases}esac\n')
        program.chmod(0o755)
        return f"{program.parent}:{environment()['PATH']}"

    return install
