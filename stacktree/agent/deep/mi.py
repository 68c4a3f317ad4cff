"""Talking to gdb and cuda-gdb through their machine interface, GDB/MI."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from stacktree.agent import subprocesses

# No start-up files, no scripts that libraries bring along, and no downloads.
_ARGUMENTS = ("-nx", "-q", "--interpreter=mi", "-iex", "set auto-load off", "-iex", "set debug-file-directory")
_RECORD = re.compile(r"(\d*)([\^*=][\w-]+),?(.*)")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[\w-]+=|[][{}]')
_POLL_SECONDS = 0.002
MAX_FRAMES = 256


class DebuggerError(Exception):
    pass


class MiRecord(NamedTuple):
    token: str
    kind: str  # `^done`, `*stopped`, `=thread-created`
    fields: dict[str, Any]

    @property
    def complaint(self) -> str:
        return str(self.fields.get("msg", "an error")).strip().partition("\n")[0]


def parse(line: str) -> MiRecord | None:
    """Return the record on a line, or None for a prompt or console text."""
    match = _RECORD.match(line)
    if not match:
        return None
    token, kind, rest = match.groups()
    return MiRecord(token, kind, dict(_items(iter(_TOKEN.findall(rest)))))


def _items(tokens: Iterator[str]) -> Iterator[tuple[str, Any]]:
    """Yield names and values up to the closing bracket. A list's items lose their names, which are all the same."""
    key = ""
    for token in tokens:
        if token in "]}":
            return
        if token == "{":
            yield key, dict(_items(tokens))
        elif token == "[":
            yield key, [value for _, value in _items(tokens)]
        elif token[0] == '"':
            yield key, _unescaped(token[1:-1])
        else:
            key = token[:-1]


def _unescaped(text: str) -> str:
    """Return the text of a C string, whose escapes stand for the bytes of UTF-8."""
    data = text.encode().decode("unicode_escape", errors="replace").encode("latin-1", errors="replace")
    return data.decode(errors="replace")


class Debugger:
    """A running debugger. Its output goes to a file: a full pipe would block it, perhaps while it holds a rank."""

    def __init__(
        self, path: str, seconds: float, env: Mapping[str, str] | None = None, tie: Callable[[], None] | None = None
    ) -> None:
        self.deadline = time.monotonic() + seconds
        self.events: list[MiRecord] = []
        self._output = subprocesses.memory_file("debugger")
        self._offset = self._token = 0
        self._last_complaint = ""
        self.process = subprocess.Popen(
            [path, *_ARGUMENTS],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            env={**os.environ, "DEBUGINFOD_URLS": "", **(env or {})},
            start_new_session=True,
            preexec_fn=tie,
        )

    def send(self, command: str) -> str:
        """Send a command, and return the token that its answer will carry."""
        self._token += 1
        with suppress(BrokenPipeError):
            assert self.process.stdin
            self.process.stdin.write(f"{self._token}{command}\n".encode())
        return str(self._token)

    def ask(self, command: str) -> dict[str, Any]:
        token = self.send(command)
        return self.wait_for(lambda record: record.token == token).fields

    def console(self, command: str) -> None:
        self.ask(f'-interpreter-exec console "{command}"')

    def frames(self, thread: str = "") -> list[dict[str, str]]:
        """Return a thread's frames, outermost first."""
        option = f"--thread {thread} " if thread else ""
        answer = self.ask(f"-stack-list-frames {option}0 {MAX_FRAMES - 1}")
        return list(reversed(answer.get("stack", [])))

    def wait_for(self, wanted: Callable[[MiRecord], bool]) -> MiRecord:
        while True:
            ended = self.process.poll() is not None
            for record in filter(wanted, self._read()):
                if record.kind == "^error":
                    raise DebuggerError(record.complaint)
                return record
            if ended:
                raise DebuggerError(f"it ended with code {self.process.returncode}{self._last_complaint}")
            if time.monotonic() > self.deadline:
                raise DebuggerError("it gave no answer in time")
            time.sleep(_POLL_SECONDS)

    def _read(self) -> list[MiRecord]:
        data = os.pread(self._output, os.fstat(self._output).st_size - self._offset, self._offset)
        whole = data[: data.rfind(b"\n") + 1]
        self._offset += len(whole)
        lines = whole.decode(errors="replace").split("\n")
        for line in lines:
            if line[:1].isalpha() or line[:1] == "/":  # not MI: the loader's or a wrapper's complaint
                self._last_complaint = f": {line}"
        records = list(filter(None, map(parse, lines)))
        self.events += [record for record in records if record.kind != "^done"]
        return records

    def close(self) -> None:
        """SIGKILL is the only signal to use: on any other, a debugger may pass it on or leave a breakpoint behind."""
        self.process.kill()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        assert self.process.stdin
        self.process.stdin.close()
        os.close(self._output)
