"""Telling which process, rank and host a dump or a log line belongs to."""
