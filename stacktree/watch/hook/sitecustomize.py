"""The start-up hook. Every Python process under `stacktree run` imports it, whatever its version from 3.6.

It answers through open files that are named after its pid and so announce it; agent/sample/hooked.py is the other side.
"""

import atexit
import faulthandler
import os
import sys

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

TRACER = "STACKTREE_TRACER"  # `any`, or `PID@HOST`
ANOMALY = "STACKTREE_DETECT_ANOMALY"
FOLDER = "STACKTREE_HOOK_FOLDER"
ANYONE = -1
_RANK_WORDS = ("RANK", "WORLD_SIZE", "MASTER_PORT", "RUN_ID", "PMI_SIZE", "SLURM_")
_SIGURG = 23  # ignored by default, so it cannot kill a process that has just lost its handler
_PR_SET_PTRACER = 0x59616D61


def install(tracer: int) -> None:
    """`tracer` is the pid to admit with its descendants, `ANYONE`, or 0. A second call only changes the tracer."""
    if not sys.platform.startswith("linux"):
        return
    # This file can be loaded under two names, and from two installations.
    hook = vars(sys).get("_stacktree_hook")
    if hook is None:
        hook = vars(sys)["_stacktree_hook"] = _Hook(tracer)
    else:
        hook.tracer = tracer
        admit(tracer)


def admit(tracer: int) -> None:
    """Under Yama's scope 1, only a process's ancestors may read it, and whom it names here."""
    if tracer and os.path.exists("/proc/sys/kernel/yama"):
        try:
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (tracer, 0, 0, 0)))
        except (ImportError, OSError):
            pass


class _Hook:
    def __init__(self, tracer: int) -> None:
        self.tracer = tracer
        self._files: list[tuple[int, os.stat_result]] = []
        self._finding = False
        self._announce(os.environ.get(FOLDER, ""))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._announce)
        if "torch" in sys.modules:
            self._torch_loaded()
        else:
            sys.meta_path.insert(0, self)

    def _announce(self, folder: str = "") -> None:
        """A fork inherits neither Yama's grant nor our thread, and must not write into its parent's files."""
        admit(self.tracer)
        try:
            self._close_inherited()
            stacks = self._file_in(folder) or self._memory_file("stacks")
            entries = (f"{name}={os.environ[name]}" for name in os.environ if any(map(name.count, _RANK_WORDS)))
            os.write(stacks, os.fsencode("\0".join(entries).replace("\n", " ") + "\n"))
            faulthandler.register(_SIGURG, stacks, all_threads=True)
        except (OSError, AttributeError, ImportError, RuntimeError):
            pass  # the job matters more than our view of it

    def _close_inherited(self) -> None:
        files, self._files = self._files, []
        for number, identity in files:
            path = f"/proc/self/fd/{number}"
            if os.path.exists(path) and os.path.samestat(os.stat(path), identity):  # or the job has reused the number
                os.close(number)

    def _file_in(self, folder: str) -> int:
        """The front end's folder, if this is its host. It can be read even if all of /proc/PID is closed."""
        if not os.path.isdir(folder) or os.lstat(folder).st_uid != os.getuid():
            return 0
        path = f"{folder}/{_name('stacks')}"
        number = self._own(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC, 0o600))
        atexit.register(_remove, path, os.getpid())
        return number

    def _memory_file(self, role: str) -> int:
        first = _memfd(_name(role))
        try:
            return self._own(os.open(f"/proc/self/fd/{first}", os.O_WRONLY | os.O_APPEND))
        finally:
            os.close(first)

    def _own(self, number: int) -> int:
        self._files.append((number, os.fstat(number)))
        return number

    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        """As an import finder: leaves torch to the others, and only arranges to hear when it has been loaded."""
        if name != "torch" or self._finding:
            return None
        from importlib.util import find_spec

        self._finding = True
        try:
            spec = find_spec(name)
        finally:
            self._finding = False
        if spec and spec.loader and getattr(spec.loader, "name", "") == name:  # a loader that serves only torch
            load = spec.loader.exec_module

            def exec_module(module: "ModuleType") -> None:
                load(module)
                self._torch_loaded()

            vars(spec.loader)["exec_module"] = exec_module
        return spec

    def _torch_loaded(self) -> None:
        try:
            if os.environ.get(ANOMALY):
                sys.modules["torch"].autograd.set_detect_anomaly(True)
            self._serve_recorder()
        except (OSError, AttributeError, ImportError, RuntimeError):
            pass

    def _serve_recorder(self) -> None:
        """A thread, because the main one will be stuck in C. It waits with no Python frame, so no stack shows it."""
        from _thread import start_new_thread
        from collections import deque
        from functools import partial

        bell, _ = map(self._own, os.pipe())
        answer = self._memory_file(f"recorder-{bell}")
        rings = iter(partial(os.read, bell, 4096), b"")
        start_new_thread(deque, (map(partial(_save_recorder, answer), rings), 0))


def _name(role: str) -> str:
    return f"stacktree-{role}-{os.getpid()}@{os.uname().nodename}"


def _memfd(name: str) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    import ctypes  # conda builds its Pythons against a C library that is too old to have it

    return int(ctypes.CDLL(None).memfd_create(os.fsencode(name), 1))


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        try:
            os.unlink(path)
        except OSError:
            return


def _save_recorder(file: int, _: bytes) -> None:
    """Each dump follows its length in 8 bytes. A length of 0 ends the answer."""
    library = sys.modules.get("torch._C._distributed_c10d")
    with_stacks = "torch._inductor" in sys.modules  # or torch imports it now: 800 modules, inside a hung job
    with open(file, "ab", closefd=False) as answer:
        for name in ("_dump_fr_trace", "_dump_nccl_trace"):
            try:
                dump = getattr(library, name)(includeStackTraces=with_stacks)
            except Exception:
                continue  # this build has no such recorder
            answer.write(len(dump).to_bytes(8, "big") + dump)
        answer.write(bytes(8))


def _tracer(setting: str) -> int:
    pid, _, host = setting.partition("@")
    return ANYONE if setting == "any" else int(pid) if pid.isdigit() and host == os.uname().nodename else 0


def _hand_over() -> None:
    """Import the sitecustomize that we hide, and leave sys.path as it would be without us."""
    folder, us = os.path.dirname(__file__), sys.modules.pop("sitecustomize")
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", us)


if __name__ == "sitecustomize":
    try:
        install(_tracer(os.environ.get(TRACER, "")))
    finally:
        _hand_over()
