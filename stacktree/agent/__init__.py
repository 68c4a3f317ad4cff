"""Runs on each node: finds the ranks, samples them and answers on stdout.

It travels with the command, so it uses only the standard library of Python 3.9.
"""

# Near the start of the agent's command line, so that agents know each other.
MARK = "stacktree.agent"
