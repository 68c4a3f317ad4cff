"""A command's output, sorted by host and turned into records."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from stacktree.fanout import bundle
from stacktree.fanout.transports.base import AgentCommand, Message, Startup
from stacktree.fanout.wire import Hello, RecordReader

_LABELLED_LINE = re.compile(rb"^ *(\d+): (.*)", re.MULTILINE)
_STARTUP = re.compile(rf"<(?:{bundle.STARTED} (?P<node>[^>]*)|{bundle.NO_INPUT})>")
_MAX_STARTUP_CHARACTERS = 300


class OutputParser:
    def __init__(self, command: AgentCommand) -> None:
        self._command = command
        self._unfinished_line = b""
        # By the label of the task:
        self._readers: dict[bytes, RecordReader] = defaultdict(RecordReader)
        self._hosts: dict[bytes, str] = {}
        self._startup_text: dict[bytes, str] = defaultdict(str)
        self._greeted: set[bytes] = set()

    def feed(self, data: bytes) -> Iterator[Message]:
        for task, piece in self._pieces(data):
            if task not in self._greeted:
                yield from self._startup_messages(task, piece)
            for record in self._readers[task].feed(piece):
                if isinstance(record, Hello):
                    self._greeted.add(task)
                    self._startup_text.pop(task, None)
                    self._note_host(task, record.host)
                if task in self._greeted:
                    yield self._hosts[task], record

    def _pieces(self, data: bytes) -> list[tuple[bytes, bytes]]:
        """Return the output as pairs of a task's label and its text. An unfinished line is kept for later."""
        if not self._command.labelled:
            return [(b"", data)]
        lines, _, self._unfinished_line = (self._unfinished_line + data).rpartition(b"\n")
        return _LABELLED_LINE.findall(lines)

    def _startup_messages(self, task: bytes, piece: bytes) -> Iterator[Message]:
        text = self._startup_text[task] + piece.decode(errors="replace")
        self._startup_text[task] = text.rpartition(">")[2][-_MAX_STARTUP_CHARACTERS:]
        for match in _STARTUP.finditer(text):
            if match["node"] is not None:
                self._note_host(task, match["node"])
                yield self._hosts[task], Startup.WAITS_FOR_INPUT
            elif task in self._hosts:
                yield self._hosts[task], Startup.GOT_NO_INPUT

    def _note_host(self, task: bytes, own_name: str) -> None:
        """Remember which host a task runs on. If the command has only one, our name for it counts, not its own."""
        hosts = self._command.hosts
        self._hosts[task] = own_name if len(hosts) > 1 else hosts[0]
