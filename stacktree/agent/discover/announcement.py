"""How a process shows that it runs our start-up hook (watch/hook/sitecustomize.py): a file named after its pid."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from stacktree.agent import proc

FOLDER = "STACKTREE_HOOK_FOLDER"  # set by the front end that has started the job


def among_open_files(pid: int, role: str) -> tuple[str, str]:
    """The path of the hook's file, and what a group in the pattern `role` matched. Yama does not hide these."""
    name = re.compile(rf"(?:/memfd:|.*/)stacktree-{role}-{_inner_pid(pid)}@[^/]*")
    for number in proc.numbered(f"/proc/{pid}/fd"):
        if match := name.fullmatch(proc.link(f"/proc/{pid}/fd/{number}")):
            return f"/proc/{pid}/fd/{number}", "".join(match.groups())
    return "", ""


def in_folder(pid: int) -> str:
    """For a process whose open files are hidden too. The file's first line has its rank variables."""
    folder = os.environ.get(FOLDER)
    if folder and not proc.link(f"/proc/{pid}/exe"):
        path = f"{folder}/stacktree-stacks-{_inner_pid(pid)}@{os.uname().nodename}"
        with suppress(OSError):
            return path if os.lstat(folder).st_uid == os.lstat(path).st_uid == os.getuid() else ""
    return ""


def variables(pid: int) -> bytes:
    """In the layout of /proc/PID/environ."""
    return proc.read_bytes(in_folder(pid), 1 << 16).partition(b"\n")[0]


def _inner_pid(pid: int) -> str:
    return proc.status(pid).get("NSpid", str(pid)).split()[-1]
