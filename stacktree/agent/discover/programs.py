"""What a process runs, as far as its command line, libraries and environment tell."""

from __future__ import annotations

import re
from os.path import basename
from typing import NamedTuple

from stacktree.agent import MARK, proc
from stacktree.agent.discover import environment
from stacktree.agent.discover.ray import RayRole, role_of
from stacktree.agent.memory import numbering
from stacktree.agent.memory.groups import RankInWorld

_PYTHON_NAME = re.compile(r"(platform-)?python[\d.]*[a-z]?( \(deleted\))?$")
_PYTHON_LIBRARY = re.compile(r"/libpython\d|\.cpython-\d")
_GPU_LIBRARIES = ("/libcuda.so", "/libamdhip64", "/libhsa-runtime64", "/libze_loader", "/libtpu", "/libSynapse")
_COMMUNICATION_LIBRARIES = ("/libtorch", "/libmpi", "/libnccl", "/librccl", "/jaxlib/")
_LAUNCHERS = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|deepspeed(\.launcher\.\w+)?|accelerate(-launch|\.commands\.\w+)?"
)
_HELPERS = re.compile(r"from multiprocessing\.(resource_tracker|forkserver) import|loky\.backend\.resource_tracker")
_FLAGS_WITH_VALUE = ("-W", "-X", "--check-hash-based-pycs")


class Program(NamedTuple):
    stat: proc.Stat
    argv: tuple[str, ...] = ()
    python: bool = False
    env: dict[str, str] = {}  # noqa: RUF012
    gpu_runtime: bool | None = None
    communicates: bool = False  # it has loaded a library that ranks talk through
    standing: RankInWorld | None = None  # in torch.distributed's default group, or in JAX
    ray: RayRole | None = None

    @property
    def pid(self) -> int:
        return self.stat.pid

    @property
    def actor(self) -> str:
        """A Ray worker's class or task; otherwise empty."""
        return self.ray.actor if self.ray else ""

    @property
    def script(self) -> str:
        """The file or module that a Python command line runs."""
        words = iter(self.argv[1:] if self.python else ())
        for word in words:
            if word in _FLAGS_WITH_VALUE:
                next(words, "")
            elif not word.startswith("-"):
                return basename(word)
            elif option := re.match(r"-[bBdEiIOPqsSuvx]*([cm])(.*)", word):
                letter, module = option.groups()
                if letter == "c":
                    return ""
                return module or next(words, "")
        return ""

    @property
    def label(self) -> str:
        """The program and its script, without arguments, which can hold secrets."""
        words = self.argv[0].split() if self.argv else []  # a rewritten title has the arguments in its first word too
        name = basename(words[0]) if words else self.stat.name
        return f"{name} {self.script}".strip()[:100]

    @property
    def launcher(self) -> bool:
        return bool(_LAUNCHERS.fullmatch(self.script))

    @property
    def spawned(self) -> bool:
        return "--multiprocessing-fork" in self.argv

    @property
    def helper(self) -> bool:
        """Whether it is a service of `multiprocessing` itself. The fork server's children share its command line."""
        return not self.stat.forked and any(map(_HELPERS.search, self.argv))

    @property
    def loader(self) -> bool:
        return self.stat.name == "pt_data_worker"

    @property
    def agent(self) -> bool:
        return any(f" {MARK} " in f" {word} " for word in self.argv)

    @property
    def front_end(self) -> bool:
        return self.script == "stacktree" and "collectives" not in self.argv  # that check is a rank itself


def inspect(stat: proc.Stat, read_tables: bool = False) -> Program:
    """Return all that can be told of a process. `read_tables`: also read its rank from torch's or JAX's memory."""
    pid = stat.pid
    argv, maps = proc.command_line(pid), proc.read(f"/proc/{pid}/maps")
    python = _is_python(pid, argv) or bool(_PYTHON_LIBRARY.search(maps))
    return Program(
        stat,
        argv,
        python,
        env=environment.current(pid, maps) if python else environment.initial(pid),
        gpu_runtime=any(name in maps for name in _GPU_LIBRARIES) if maps else None,
        communicates=any(name in maps for name in _COMMUNICATION_LIBRARIES),
        standing=numbering.standing_of(pid, maps) if read_tables and python else None,
        ray=role_of(stat, argv, "/_raylet.so" in maps),
    )


def inspect_briefly(stat: proc.Stat) -> Program:
    """Return what its command line and first environment tell. That is cheap enough for every process of a host."""
    argv = proc.command_line(stat.pid)
    return Program(stat, argv, _is_python(stat.pid, argv), environment.initial(stat.pid))


def guess(stat: proc.Stat) -> Program:
    """Return what can be told of a process whose memory does not answer."""
    return Program(stat, python=_is_python(stat.pid, (stat.name,)))


def _is_python(pid: int, argv: tuple[str, ...]) -> bool:
    program = proc.link(f"/proc/{pid}/exe") or "".join(argv[:1])
    return bool(_PYTHON_NAME.match(basename(program)))
