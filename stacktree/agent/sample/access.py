"""Why the kernel will not let us read a process, and what would change that."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from stacktree.agent import proc

REFUSED = "ptrace refused"
_CAP_SYS_PTRACE = 19
_DENIAL = re.compile(r"Permission Denied|Operation not permitted|os error (1|13)\b", re.IGNORECASE)


class Circumstances(NamedTuple):
    other_user: int | None = None
    yama_scope: int = 0
    capable: bool = False  # we have CAP_SYS_PTRACE
    dumpable: bool = True
    confined: bool = False  # by a container or a seccomp filter
    in_pod: bool = False
    root: bool = False


def is_denial(complaint: str) -> bool:
    return bool(_DENIAL.search(complaint))


def circumstances(pid: int) -> Circumstances:
    me = proc.status(os.getpid())
    owner = proc.owner(pid)
    in_container = os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv")
    try:
        dumpable = os.stat(f"/proc/{pid}/mem").st_uid == owner  # the kernel gives the others' files to root
    except OSError:
        dumpable = True
    return Circumstances(
        other_user=None if owner == os.geteuid() else owner,
        yama_scope=int(proc.read("/proc/sys/kernel/yama/ptrace_scope") or 0),
        capable=bool(int(me.get("CapEff", "0"), 16) >> _CAP_SYS_PTRACE & 1),
        dumpable=dumpable,
        confined=in_container or me.get("Seccomp", "0") != "0" or os.geteuid() == 0,
        in_pod="KUBERNETES_SERVICE_HOST" in os.environ,
        root=os.geteuid() == 0,
    )


def explain(facts: Circumstances) -> str:
    cause, remedy = _cause_and_remedy(facts)
    capability_would_help = not facts.capable and facts.yama_scope < 3
    if facts.in_pod and capability_would_help:
        remedy = _remedy_in_pod(facts)
    return f"{REFUSED}: {cause}; {remedy}"


def _remedy_in_pod(facts: Circumstances) -> str:
    """Return the remedy for Kubernetes.

    `kubectl exec` cannot choose a user, and a capability has no effect in a container that is not root's.
    """
    if facts.root:
        return "add SYS_PTRACE to the container's securityContext.capabilities"
    otherwise_readable = facts.dumpable and facts.other_user is None
    if facts.yama_scope == 1 and otherwise_readable:
        return "start the job with `stacktree run --allow-attach`"
    return "run the container as root, with SYS_PTRACE in its securityContext.capabilities"


def _cause_and_remedy(facts: Circumstances) -> tuple[str, str]:
    if facts.yama_scope >= 3:
        return "Yama ptrace_scope is 3", "an administrator must lower kernel.yama.ptrace_scope and reboot"
    if not facts.capable:
        if facts.other_user is not None:
            return f"the process belongs to another user (uid {facts.other_user})", "run stacktree as that user"
        if facts.yama_scope == 2:
            return "Yama ptrace_scope is 2", "use sudo, or ask an administrator for `sysctl kernel.yama.ptrace_scope=0`"
        if not facts.dumpable:
            return "the process is not dumpable (setuid, file capabilities or prctl)", "run stacktree as root"
        if facts.yama_scope == 1:
            remedy = (
                "ask an administrator for `sysctl kernel.yama.ptrace_scope=0`, "
                "or start the job with `stacktree run --allow-attach`"
            )
            return "Yama ptrace_scope is 1", remedy
        if facts.confined:
            return "this container lacks CAP_SYS_PTRACE", "start it with `--cap-add SYS_PTRACE`"
    return "a security policy (seccomp, SELinux, AppArmor) forbids it", "ask the administrator to allow ptrace"
