"""`failing.py SITUATION` raises an error, and then waits for ever in that situation."""

import atexit
import contextlib
import sys
import time


def wait():
    print("ready", flush=True)
    time.sleep(3600)


def fail():
    raise KeyError(sys.argv[2])  # raises


def in_finally():
    try:
        fail()
    finally:
        wait()


def in_exit():
    with contextlib.ExitStack() as stack:
        stack.callback(wait)
        fail()


def after_sys_exit():
    try:
        try:
            fail()
        except KeyError:
            sys.exit(1)
    finally:
        wait()


def at_exit():
    atexit.register(wait)
    fail()


def swallowed():
    try:
        fail()
    except KeyError as error:
        sys.last_value = error  # as pytest and notebooks do
    wait()


globals()[sys.argv[1]]()
