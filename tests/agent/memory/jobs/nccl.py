"""`nccl.py recorder|counters|nccl2`: rank 1 of 4, with the CUDA wheel's real NCCL objects and no GPU (no_gpu.cpp).

No NCCL call can run, so the calls are put into torch's recorder, or its counters are set, by hand.
"""

import ctypes
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from stacktree.agent.memory import backends, elf
from stacktree.agent.memory.raw import Memory

PART, FINISHED, STUCK = range(3)


def recorder_functions():
    (base,) = elf.images(Path("/proc/self/maps").read_text(), r"/libtorch_cuda\.so")
    symbols = subprocess.check_output(["nm", f"{torch.__path__[0]}/lib/libtorch_cuda.so"], text=True)
    for name in ("3getEv", r"6recordEm\w+", "9retire_idESt8optionalImEb"):
        found = re.search(rf"^(\w+) [tTW] _ZN4c10d14FlightRecorderI\w+?CUDAEventEE{name}$", symbols, re.MULTILINE)
        yield ctypes.c_void_p(base + int(found[1], 16))


def fill_recorder():
    functions = list(recorder_functions())
    tensor = torch.ones(4, 8, dtype=torch.float16)

    def record(group, collectives, transfers, operation, state):
        numbers = map(ctypes.c_size_t, (group, collectives, transfers))
        p2p = operation.startswith(("send", "recv", "coalesced"))
        inputs = ctypes.c_void_p(None if operation == "coalesced" else tensor._cdata)
        ctypes.CDLL(None).record(*functions, *numbers, f"nccl:{operation}".encode(), inputs, p2p, state)

    record(0, 1, 0, "all_reduce", FINISHED)
    for batch, state in ((1, FINISHED), (2, STUCK)):
        record(1, 0, batch, "send 0->1", PART)
        record(1, 0, batch, "recv 0<-1", PART)
        record(1, 0, batch, "coalesced", state)
    for number in range(2, 9):
        record(0, number, 0, "_reduce_scatter_base", STUCK)
    Path("trace_rank_1").write_bytes(torch._C._distributed_c10d._dump_nccl_trace())


def set_counters():
    with Memory(os.getpid()) as memory:
        (backend,) = backends.of_group(memory, memory.word(id(dist.group.WORLD) + 16))
    for address, value in ((backend.counters, 7), (backend.status, 7), (backend.status + 16, 5)):
        ctypes.c_int64.from_address(address).value = value
    assert dist.group.WORLD._get_sequence_number_for_group() == 7


dist.init_process_group("nccl2" if "nccl2" in sys.argv else "nccl", store=dist.HashStore(), rank=1, world_size=4)
pair = dist.new_group([1, 3])
if "recorder" in sys.argv:
    fill_recorder()
if "counters" in sys.argv:
    set_counters()
print("ready")
time.sleep(3600)
