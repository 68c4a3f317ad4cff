import sys
from pathlib import Path

JOBS = Path(__file__).parent / "jobs"
PYTHON = sys.executable
