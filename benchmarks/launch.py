"""Run a module as `python -m` does, then print the status with its peak memory."""

import atexit
import runpy
import sys
from pathlib import Path

atexit.register(lambda: print(Path("/proc/self/status").read_text(), file=sys.stderr))
sys.path[0] = str(Path(__file__).parents[1])
sys.argv = sys.argv[1:]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
