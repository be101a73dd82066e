"""The container side of run_smolagents.py: smolagents' own interpreter, behind JSON lines.

The first line holds the task's files. Each later one holds code, and gets one line in reply.
"""

import json
import os
from pathlib import Path

from smolagents import FinalAnswerTool, LocalPythonExecutor


def main() -> None:
    # The model's subprocesses inherit stdin and stdout, so the conversation moves off them.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)

    for name, text in json.loads(requests.readline()).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())

    # By default the interpreter refuses `open`, which would fail most file tasks unfairly.
    interpreter = LocalPythonExecutor(["*"], additional_functions={"open": open})
    interpreter.send_tools({"final_answer": FinalAnswerTool()})
    for line in requests:
        try:
            done = interpreter(json.loads(line))
            reply = {"output": str(done.output), "final": done.is_final_answer}
        except (Exception, SystemExit) as error:
            reply = {"error": str(error)}
        reply["logs"] = str(interpreter.state.get("_print_outputs", ""))
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
