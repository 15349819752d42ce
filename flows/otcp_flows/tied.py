"""`python -m otcp_flows.tied MODULE ...` is `python -m MODULE ...`, but it ends when `otcp serve` does."""

import runpy
import sys

from otcp_flows.processes import end_with_serve

if __name__ == "__main__":
    end_with_serve()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
