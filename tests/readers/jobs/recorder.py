"""Runs a script. Once a file `dump` exists, the rank saves its Flight Recorder and prints its stacks."""

import faulthandler
import os
import runpy
import sys
import threading
import time
from pathlib import Path

import torch


def dump_when_asked():
    while not Path("dump").exists():
        time.sleep(0.05)
    name = f"trace_rank_{os.environ['RANK']}"
    Path(name).write_bytes(torch._C._distributed_c10d._dump_fr_trace())
    Path(f"{name}.json").write_bytes(torch._C._distributed_c10d._dump_fr_trace_json())
    faulthandler.dump_traceback()
    print("dumped", flush=True)


threading.Thread(target=dump_when_asked, daemon=True).start()
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
