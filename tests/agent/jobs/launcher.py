"""`launcher.py QUIRKS...` starts a rank for each argument, with torchrun's variables, and never reaps one."""

import os
import subprocess
import sys
import time
from pathlib import Path

size = str(len(sys.argv) - 1)
ranks = []
for rank, quirks in enumerate(sys.argv[1:]):
    numbers = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
    command = [sys.executable, Path(__file__).with_name("rank.py"), "RANK", *quirks.split()]
    ranks.append(subprocess.Popen(command, env=os.environ | numbers))
time.sleep(3600)
