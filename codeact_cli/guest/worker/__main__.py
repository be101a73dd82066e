"""Started as a script by the supervisor."""

import importlib
import sys

runtime, workspace, interpreter, memory_limit = sys.argv[1:]
sys.path[0] = runtime
importlib.import_module("_codeact.worker.loop").serve(
    runtime, workspace, interpreter, int(memory_limit)
)
