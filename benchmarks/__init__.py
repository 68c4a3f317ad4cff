"""Speed and memory, each beside a peer. `make benchmarks` runs them all."""
