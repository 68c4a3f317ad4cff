"""`moving.py SHARD`: a loop whose progress shows in no local, or with `parked`, only a heartbeat that moves."""

import sys
import threading
import time

from tqdm import tqdm

SHARD = int(sys.argv[1])
WIDTH = 512
served = 0


def serve():
    global served
    for _ in tqdm(range(10**9), mininterval=0):
        served += 1
        time.sleep(0.01)


print("ready", flush=True)
if "parked" in sys.argv:
    threading.Thread(target=serve, daemon=True).start()
    time.sleep(3600)
serve()
