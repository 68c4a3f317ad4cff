"""The real cuda-gdb, which really attaches, with a GPU's replies in the layouts of its source and manual.

`kernels.json` in the folder that the first argument names maps a pid to its kernels. The real one is the second.
"""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

DEVICE = (
    'InfoCudaDevicesRow={current="*",device="0",pci_bus="1b:00.0",name="NVIDIA A100",description="GA100GL-A",'
    'sm_type="sm_80",num_sms="108",num_warps="64",num_lanes="32",num_regs="255",active_sms_mask="0xffff"}'
)
KERNEL = (
    'InfoCudaKernelsRow={current=" ",kernel="%d",parent="-",device="0",grid="812",status="Active",'
    'sms_mask="0x0000ffff",gridDim="(16,1,1)",blockDim="(512,1,1)",invocation="%s(n=4, name=\\"a,b]}\\")"}'
)
STACK = (
    'stack=[frame={level="0",addr="0x00007f0012345670",func="Primitives<float, FuncSum<float> >::waitPeer",'
    'file="prims_simple.h",line="112"},frame={level="1",func="%s(ncclDevKernelArgsStorage<4096ul>)'
    '<<<(16,1,1),(512,1,1)>>>"}]'
)


def table(name, rows):
    return f'InfoCuda{name}Table={{nr_rows="{len(rows)}",hdr=[{{col_name="current"}}],body=[{",".join(rows)}]}}'


folder = Path(sys.argv[1])
real = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, text=True, bufsize=1)
kernels, focus = [], None
for line in sys.stdin:
    token, command, rest = re.match(r"(\d+)(\S+) ?(.*)", line).groups()
    reply = None
    if command == "-target-attach":
        kernels = json.loads((folder / "kernels.json").read_text()).get(rest, [])
    elif command == "-cuda-info-devices":
        (folder / "attached").touch()
        while (folder / "hold").exists():
            time.sleep(0.01)
        if (folder / "late-error").exists():
            print(f'1^error,msg="{(folder / "late-error").read_text()}"', flush=True)
        reply = table("Devices", [DEVICE])
    elif command == "-cuda-info-kernels":
        reply = table("Kernels", [KERNEL % each for each in enumerate(kernels)])
    elif command == "-cuda-focus-switch":
        focus, reply = kernels[int(rest.split()[1])], "CudaFocus={}"
    elif command == "-stack-list-frames" and focus:
        reply = STACK % focus
    if reply:
        print(f"{token}^done,{reply}", flush=True)
    else:
        real.stdin.write(line)
    if command == "-gdb-exit":
        break
real.stdin.close()
sys.exit(real.wait())
