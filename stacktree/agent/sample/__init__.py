"""Reading a process's stacks, threads and source lines, and the node's GPUs."""
