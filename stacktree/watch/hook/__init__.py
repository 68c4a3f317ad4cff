"""This folder goes on the job's PYTHONPATH, so it must hold nothing but the hook."""
