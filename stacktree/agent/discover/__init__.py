"""Finding the job's processes on this node, and their ranks."""
