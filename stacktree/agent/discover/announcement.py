"""How a process shows that it runs our start-up hook (watch/hook/sitecustomize.py): a file named after its pid."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from stacktree.agent import proc

FOLDER = "STACKTREE_HOOK_FOLDER"  # set by the front end that has started the job


def among_open_files(pid: int, role: str) -> tuple[str, str]:
    """Return the path of the hook's file, and what a group in the pattern `role` matched.

    Yama does not hide a process's open files.
    """
    name = re.compile(rf"(?:/memfd:|.*/)stacktree-{role}-{proc.inner_pid(pid)}@[^/]*")
    for path in proc.descriptor_paths(pid):
        if match := name.fullmatch(proc.link(path)):
            return path, "".join(match.groups())
    return "", ""


def in_folder(pid: int) -> str:
    """Return the path of the hook's file for a process whose open files are hidden too, or "".

    The file's first line has the process's rank variables.
    """
    folder = os.environ.get(FOLDER)
    if not folder or proc.link(f"/proc/{pid}/exe"):
        return ""
    path = f"{folder}/stacktree-stacks-{proc.inner_pid(pid)}@{os.uname().nodename}"
    with suppress(OSError):
        if _is_ours(folder) and _is_ours(path):
            return path
    return ""


def variables(pid: int) -> bytes:
    """Return the rank variables that the hook has written down, in the layout of /proc/PID/environ."""
    return proc.read_bytes(in_folder(pid), 1 << 16).partition(b"\n")[0]


def _is_ours(path: str) -> bool:
    return os.lstat(path).st_uid == os.getuid()
