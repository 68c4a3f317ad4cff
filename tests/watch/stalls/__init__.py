"""Healthy and hung commands for `stacktree run --stall`. What each is follows from its code."""

import shutil
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support import STACKTREE, run

HERE = Path(__file__).parent


def alone(name, script="job.py"):
    return ["python", script, name]


def with_peer(name, script="job.py"):
    """Rank 0 runs the case while rank 1 waits in a barrier."""
    return ["mpiexec", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-n", "2", *alone(name, script)]


HEALTHY = {
    "download": alone("download"),
    "download_in_pool": with_peer("download_in_pool"),
    "download_async": with_peer("download_async"),
    "native_compute": alone("native_compute"),
    "native_save": with_peer("native_save"),
    "silent_compiler": with_peer("silent_compiler"),
    "attribute_counter": with_peer("attribute_counter"),
    "event_set_by_worker": alone("event_set_by_worker"),
    "last_of_many_children": alone("last_of_many_children"),
    "build_beside_helper": ["bash", "build.sh"],
}
HUNG = {
    "blocked": alone("blocked"),
    "heartbeat": with_peer("heartbeat"),
    "monitor_reads": with_peer("monitor_reads"),
    "monitor_runs_commands": with_peer("monitor_runs_commands"),
    "retry_with_backoff": with_peer("retry_with_backoff"),
}
COMMANDS = HEALTHY | HUNG


def recording(name):
    return HERE / "recorded" / f"{name}.json.gz"


class _SlowDownload(BaseHTTPRequestHandler):
    """Serves /N: a body that arrives steadily for N seconds, at 2 MB/s."""

    def do_GET(self):
        chunk, chunks = bytes(100_000), int(self.path[1:]) * 20
        self.send_response(200)
        self.send_header("Content-Length", str(chunks * len(chunk)))
        self.end_headers()
        with suppress(OSError):
            for _ in range(chunks):
                self.wfile.write(chunk)
                time.sleep(0.05)

    def log_message(self, *_):
        pass


@contextmanager
def prepared(folder, seconds):
    """Put the jobs into the folder and serve their downloads. Yield their variables; a healthy one takes `seconds`."""
    for source in HERE.glob("[a-z]*.*"):
        shutil.copy(source, folder)
    built = run("gcc", "-shared", "-fPIC", "-o", "native.so", "native.c", "-lpthread", cwd=folder)
    assert built.returncode == 0, built.stderr
    with ThreadingHTTPServer(("127.0.0.1", 0), _SlowDownload) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"JOB_SECONDS": seconds, "SERVER_PORT": server.server_port, "no_proxy": "127.0.0.1"}
        server.shutdown()


def outcome(name, folder, env, stall):
    """Return `right`, `ENDED` for a healthy job, `missed` for a hung one, or why the job failed."""
    limit = 10 * env["JOB_SECONDS"] if name in HEALTHY else 8 * stall
    options = ["--stall", stall, "--timeout", limit, "-o", f"out-{name}"]
    result = run(STACKTREE, "run", *options, "--", *COMMANDS[name], cwd=folder, env=env, timeout=limit + 120)
    stalled = result.returncode == 124 and "has not moved" in result.stderr
    if stalled:
        return "right" if name in HUNG else "ENDED"
    if name in HUNG and result.returncode == 124:
        return "missed"
    return "right" if name in HEALTHY and result.returncode == 0 else f"failed: {result.stderr[-300:]}"
