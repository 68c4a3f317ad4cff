"""The ways to reach a job's nodes, a module for each."""
