"""Reading a rank's own state from /proc/PID/mem. Nothing is paused, and no code runs in the rank.

The rank goes on while we read, so any read may fail or be torn. Every length and chain has a bound, and a failed
check raises one of `raw.FAILURES`.
"""
