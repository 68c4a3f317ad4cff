"""NCCL's RAS service, as far as a client sees it.

It listens at NCCL_RAS_ADDR. RAS_ANSWERS names a folder: `answer` is the report, and `commands` gets what was asked.
Without a file `answer`, it is a release that knows no JSON.
"""

import os
import socket
import threading
from pathlib import Path


def start():
    host, port = os.environ["NCCL_RAS_ADDR"].rsplit(":", 1)
    listener = socket.create_server((host, int(port)))
    threading.Thread(target=_serve, args=(listener, Path(os.environ["RAS_ANSWERS"])), daemon=True).start()


def _serve(listener, folder):
    while True:
        connection, _ = listener.accept()
        with connection, connection.makefile("r") as commands, (folder / "commands").open("a", buffering=1) as log:
            for command in commands:
                log.write(command)
                connection.sendall(_reply(command.strip().upper(), folder / "answer").encode())
                if command.strip().upper().endswith("STATUS"):
                    break


def _reply(command, answer):
    if command.startswith("CLIENT PROTOCOL "):
        return "SERVER PROTOCOL 2\n"
    if command.startswith("TIMEOUT ") or (command == "SET FORMAT JSON" and answer.exists()):
        return "OK\n"
    return answer.read_text() if command.endswith("STATUS") else f"ERROR: Unknown command {command}\n"
