"""The start-up hook. Every Python process under `stacktree run` imports it, whatever its version from 3.6.

It opens files that are named after its pid. They tell the agent that the hook is there, and they take the hook's
answers. agent/sample/hooked.py is the other side.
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
    """Install the hook. A second call only changes the tracer.

    `tracer` says who may read this process: a pid with its descendants, `ANYONE`, or 0 for nobody new.
    """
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
    """Let the tracer read this process. Under Yama's scope 1, only its ancestors may do that otherwise."""
    if not tracer or not os.path.exists("/proc/sys/kernel/yama"):
        return
    try:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (tracer, 0, 0, 0)))
    except (ImportError, OSError):
        return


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
        """Open the file for stacks, write the rank's variables into it, and have SIGURG append the stacks.

        It runs again after a fork: the child does not inherit Yama's grant, and must not write into its parent's files.
        """
        admit(self.tracer)
        try:
            self._close_inherited()
            stacks = self._file_in(folder) or self._memory_file("stacks")
            os.write(stacks, _rank_variables())
            faulthandler.register(_SIGURG, stacks, all_threads=True)
        except (OSError, AttributeError, ImportError, RuntimeError):
            pass  # the job matters more than our view of it

    def _close_inherited(self) -> None:
        files, self._files = self._files, []
        for number, identity in files:
            path = f"/proc/self/fd/{number}"
            # The job may have closed our file and reused its number.
            if os.path.exists(path) and os.path.samestat(os.stat(path), identity):
                os.close(number)

    def _file_in(self, folder: str) -> int:
        """Return a new file in the folder that `run` has made, or 0 if that is not on this host.

        Such a file can be read even if all of /proc/PID is closed.
        """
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
        """Remember that this file is ours, so that a fork closes it, and return it."""
        self._files.append((number, os.fstat(number)))
        return number

    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        """Return torch's spec as the other import finders give it, changed to tell us when torch has been loaded."""
        if name != "torch" or self._finding:
            return None
        from importlib.util import find_spec

        self._finding = True
        try:
            spec = find_spec(name)
        finally:
            self._finding = False
        if not spec or not spec.loader:
            return spec
        loads_only_torch = getattr(spec.loader, "name", "") == name
        if loads_only_torch:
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
        """Start a thread that saves the Flight Recorders whenever the agent writes to a pipe.

        The main thread cannot do it, because it will be stuck in C.
        """
        from _thread import start_new_thread
        from collections import deque
        from functools import partial

        request_pipe, _ = map(self._own, os.pipe())
        answer_file = self._memory_file(f"recorder-{request_pipe}")
        # This is a `for` loop made of built-ins, so that the thread waits with no Python frame and no stack shows it.
        requests = iter(partial(os.read, request_pipe, 4096), b"")
        answers = map(partial(_save_recorder, answer_file), requests)
        start_new_thread(deque, (answers, 0))


def _rank_variables() -> bytes:
    """Return the variables that can tell this process's rank, as one line with NUL between them."""
    entries = []
    for name in os.environ:
        if any(word in name for word in _RANK_WORDS):
            entries.append(f"{name}={os.environ[name]}")
    line = "\0".join(entries).replace("\n", " ")
    return os.fsencode(line + "\n")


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
    """Append the Flight Recorders to the file. Each follows its length in 8 bytes. A length of 0 ends the answer."""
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
    """Return the tracer that the variable names. A pid of another host means nothing here."""
    if setting == "any":
        return ANYONE
    pid, _, host = setting.partition("@")
    if pid.isdigit() and host == os.uname().nodename:
        return int(pid)
    return 0


def _hand_over() -> None:
    """Import the sitecustomize that we hide, and leave sys.path as it would be without us."""
    folder = os.path.dirname(__file__)
    this_module = sys.modules.pop("sitecustomize")
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


if __name__ == "sitecustomize":
    try:
        install(_tracer(os.environ.get(TRACER, "")))
    finally:
        _hand_over()
