"""Single mechanisms: calls of tools and the proxy."""

import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from bench.tables import medians, print_table
from bench.trial import Trial, fresh_trial
from tests.scripted import bash, py

CALLS = 2_000
MEGABYTES = 500
_TOOLS = '''\
from codeact_cli import tool

@tool
def double(number: int) -> int:
    """Double a number."""
    return 2 * number
'''
_CALLER = f"""\
import time
started = time.perf_counter()
assert all(double(number) == 2 * number for number in range({CALLS}))
print(f"seconds={{time.perf_counter() - started:f}}")"""


def report(runs: int) -> None:
    call, speed = medians(runs, lambda: (_tool_call(), _proxy()))
    print_table(
        ["", "measured"],
        [
            [f"a call of a `--tools` function (mean of {CALLS:,})", f"{call * 1000:.2f} ms"],
            [f"a download of {MEGABYTES} MB through the proxy", f"{speed:.0f} MB/s"],
        ],
    )


def _tool_call() -> float:
    with fresh_trial(py(_CALLER), "Done.") as trial:
        (tools := trial.folder / "doubling.py").write_text(_TOOLS)
        trial.measure("run", "Call the tool.", "-q", "--tools", tools)
    return _seconds_reported(trial) / CALLS


def _proxy() -> float:
    with HTTPServer(("127.0.0.1", 0), _Download) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        curl = (
            f"curl -fsS -o /dev/null -w 'bytes=%{{size_download}} seconds=%{{time_total}}' {host}"
        )
        with fresh_trial(bash(curl), "Done.") as trial:
            trial.measure("run", "Download.", "-q", "--allow-host", host)
    assert f"bytes={MEGABYTES * 10**6} " in trial.model.told[1], trial.model.told[1]
    return MEGABYTES / _seconds_reported(trial)


def _seconds_reported(trial: Trial) -> float:
    found = re.search(r"seconds=([\d.]+)", trial.model.told[1])
    assert found, trial.model.told[1]
    return float(found[1])


class _Download(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(MEGABYTES * 10**6))
        self.end_headers()
        megabyte = bytes(10**6)
        for _ in range(MEGABYTES):
            self.wfile.write(megabyte)

    def log_message(self, *_: object) -> None:
        pass
