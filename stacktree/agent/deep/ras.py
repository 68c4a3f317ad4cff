"""Asking NCCL's RAS service, which every rank of a job runs and any one answers for all."""

from __future__ import annotations

import re
import socket
import time
from collections.abc import Iterator
from typing import BinaryIO

from stacktree.agent import proc
from stacktree.agent.discover.programs import Program

DEFAULT_ADDRESS = "localhost:28028"
MAX_BYTES = 64 << 20
_PEER_SECONDS = 5  # how long the service waits for a silent rank
_EXTRA_SECONDS = 5  # and this much more for its own peers, times NCCL_RAS_TIMEOUT_FACTOR
_MARGIN_SECONDS = 5
_NO_JSON = (
    "answers in JSON need NCCL 2.28.7 or newer. "
    "Asking for text, as `ncclras` does, can crash a rank in NCCL 2.26.2 to 2.28.9"
)
_LISTENING = "0A"  # a state in /proc/net/tcp
_ATTEMPTS = 3  # jobs on one node share the port, and the kernel picks one of them


class RasError(Exception):
    pass


def readings(ranks: list[Program], interval: float) -> Iterator[str]:
    """Yield two answers in JSON, some time apart: counts that differ matter only if they stay so."""
    address = _address(ranks)
    pids = {str(proc.inner_pid(rank.pid)) for rank in ranks}
    seconds = _answer_seconds(ranks)
    yield _own_answer(address, pids, seconds)
    time.sleep(interval)
    yield _own_answer(address, pids, seconds)


def _answer_seconds(ranks: list[Program]) -> float:
    """Return how long the service may take when a rank is silent, which is when its answer matters most."""
    given = (rank.env.get("NCCL_RAS_TIMEOUT_FACTOR", "") for rank in ranks)
    factors = [float(text) for text in given if re.fullmatch(r"[0-9]{1,4}(\.[0-9]*)?", text)]
    return _PEER_SECONDS + _EXTRA_SECONDS * max([1.0, *factors]) + _MARGIN_SECONDS


def _address(ranks: list[Program]) -> tuple[str, int]:
    """Return the address of the job's service.

    The default port may be another job's, and a query is not free of risk: it is used only if a rank listens.
    """
    here = [rank for rank in ranks if proc.link(f"/proc/{rank.pid}/ns/net") == proc.link("/proc/self/ns/net")]
    if not here:
        raise RasError("the ranks are in another network namespace")
    for rank in here:
        if given := rank.env.get("NCCL_RAS_ADDR"):
            return _host_and_port(given)
    host, port = _host_and_port(DEFAULT_ADDRESS)
    if not any(listens(rank.pid, port) for rank in here):
        raise RasError(f"no rank listens on port {port}; RAS needs NCCL 2.24 or newer, and a communicator")
    return host, port


def _host_and_port(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"\[?(.+?)]?:(\d{1,5})", address)
    if not match or int(match[2]) > 0xFFFF:
        raise RasError("the job's NCCL_RAS_ADDR is not HOST:PORT")
    return match[1], int(match[2])


def listens(pid: int, port: int) -> bool:
    sockets = set()
    for line in (proc.read(f"/proc/{pid}/net/tcp") + proc.read(f"/proc/{pid}/net/tcp6")).splitlines():
        _, address, _, state, *rest = line.split()
        if state == _LISTENING and address.endswith(f":{port:04X}"):
            inode = rest[5]
            sockets.add(f"socket:[{inode}]")
    return bool(sockets) and not sockets.isdisjoint(map(proc.link, proc.descriptor_paths(pid)))


def _own_answer(address: tuple[str, int], pids: set[str], seconds: float) -> str:
    """Return an answer that lists at least half of these pids, and so is about our job."""
    for _ in range(_ATTEMPTS):
        answer = query(address, seconds)
        listed = set(re.findall(r'"pid": ?(\d+)', answer))
        if not listed:
            raise RasError("it lists no communicator")
        if 2 * len(pids & listed) >= len(pids):
            return answer
    raise RasError("the answer is about another job; give each job a port of its own with NCCL_RAS_ADDR")


def query(address: tuple[str, int], seconds: float) -> str:
    try:
        with socket.create_connection(address, seconds) as connection, connection.makefile("rb") as replies:
            if not _say(connection, replies, "CLIENT PROTOCOL 2").startswith("SERVER PROTOCOL"):
                raise RasError(f"what listens on port {address[1]} is not RAS")
            _say(connection, replies, f"TIMEOUT {_PEER_SECONDS}")
            if _say(connection, replies, "SET FORMAT json") != "OK":
                raise RasError(_NO_JSON)
            connection.sendall(b"VERBOSE STATUS\n")
            answer = replies.read(MAX_BYTES + 1)
    except (OSError, UnicodeError) as error:
        raise RasError(f"port {address[1]} gave no answer ({getattr(error, 'strerror', None) or error})") from error
    if len(answer) > MAX_BYTES:
        raise RasError(f"the answer is over {MAX_BYTES >> 20} MiB")
    return re.sub(r"\n *", "", answer.decode(errors="replace"))


def _say(connection: socket.socket, replies: BinaryIO, command: str) -> str:
    connection.sendall(f"{command}\n".encode())
    return replies.readline(1024).decode(errors="replace").strip()
