"""Runs a command under a seccomp filter that refuses every way to read another process's memory.

Refusing ptrace and process_vm_readv is not enough: py-spy then seeks in /proc/PID/mem. So far offsets are refused too.
"""

import ctypes
import os
import struct
import sys

PTRACE, READV, LSEEK, PREAD = {"x86_64": (101, 310, 8, 17), "aarch64": (117, 270, 62, 67)}[os.uname().machine]
LOAD, IF_EQUAL, IF_ABOVE, RETURN, ALLOW, EPERM = 0x20, 0x15, 0x25, 0x06, 0x7FFF0000, 0x50001
NO_NEW_PRIVS, SET_SECCOMP, FILTER = 38, 22, 2

steps = [(LOAD, 0, 0, 0)]
for call in (PTRACE, READV):
    steps += [(IF_EQUAL, 0, 1, call), (RETURN, 0, 0, EPERM)]
for call, argument in ((LSEEK, 1), (PREAD, 3)):
    low = 16 + 8 * argument
    steps += [(IF_EQUAL, 0, 7, call), (LOAD, 0, 0, low + 4), (IF_EQUAL, 4, 0, 0xFFFFFFFF), (IF_EQUAL, 0, 2, 0)]
    steps += [(LOAD, 0, 0, low), (IF_ABOVE, 0, 1, 0x3FFFFF), (RETURN, 0, 0, EPERM), (RETURN, 0, 0, ALLOW)]
steps.append((RETURN, 0, 0, ALLOW))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
assert prctl(SET_SECCOMP, ctypes.c_ulong(FILTER), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execvp(sys.argv[1], sys.argv[1:])
