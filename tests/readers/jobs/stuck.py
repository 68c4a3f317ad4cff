"""Waits for ever without torch: on a queue if it is Slurm task 1, else on an event. SIGUSR1 dumps its stacks."""

import faulthandler
import os
import queue
import signal
import threading


def heartbeat():
    threading.Event().wait()


def load_batch(step, password="hunter2"):
    print("ready", os.getpid(), flush=True)
    if os.environ.get("SLURM_PROCID") == "1":
        queue.Queue().get()
    threading.Event().wait()


def test_train():
    faulthandler.register(signal.SIGUSR1)
    threading.Thread(target=heartbeat, name="heartbeat", daemon=True).start()
    load_batch(step=3)


if __name__ == "__main__":
    test_train()
