"""The verdict's steps. Each is a function of a `Case` that gives a `Finding` or passes; the first to answer wins."""
