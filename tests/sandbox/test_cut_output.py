import re
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact_cli.sandbox.output import Output
from codeact_cli.wire.messages import RunResult
from tests.harness import of_type
from tests.scripted import bash

NOISE = "".join(f"log line {number}: all is well\n" for number in range(3000))
REPORTS = {
    "cargo": """---- math::adds stdout ----
thread 'math::adds' panicked at src/lib.rs:9:5:
assertion `left == right` failed
  left: 3
 right: 4
test result: FAILED. 7 passed; 1 failed; 0 ignored""",
    "go": "--- FAIL: TestAdd (0.00s)\n    add_test.go:9: got 3, want 4\nFAIL\texample/add\t0.01s",
    "jest": "  ● sum › adds\n    Expected: 4\n    Received: 3\nTests:       1 failed, 7 passed",
    "tap": "not ok 3 - adds\n  ---\n  expected: 4\n  actual: 3\n# fail 1",
    "gcc": "src/add.c:9:5: error: 'y' undeclared\n    9 |     y = 1;",
    "python": '  File "a.py", line 9, in add\n    return x + y\nNameError: no y',
}


def shown(text, size=4000, note=""):
    output = Output(size, lambda _: None)
    output.add(text.encode())
    return output.observe(RunResult("ok", note, overflow_file="/overflow")).output


@pytest.mark.parametrize("runner", REPORTS)
def test_failures_survive_from_the_middle_with_their_line_numbers(runner):
    seen = shown(f"{NOISE}{REPORTS[runner]}\n{NOISE}")
    for number, line in enumerate(REPORTS[runner].splitlines(), 3001):
        assert f"\n{number}: {line}\n" in seen
    assert seen.startswith(NOISE[:400]) and seen.endswith(NOISE[-400:])


def test_any_amount_of_output_is_cut_in_bounded_memory_with_its_failures():
    live = []
    output, noise = Output(4000, live.append), NOISE.encode()
    tracemalloc.start()
    try:
        for piece in [noise] * 300 + [b"FAILED te", b"st_a.py::adds\n"] + [noise] * 30:
            output.add(piece)
        seen = output.observe(RunResult("error", "Exit status 1.")).output
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 300 * len(noise) / 2
    assert "\n900001: FAILED test_a.py::adds\n" in seen and len(seen) <= 4000
    assert seen.startswith(NOISE[:400]) and seen.endswith(NOISE[-400:] + "Exit status 1.")
    assert "bytes not shown" in live[-2] and len("".join(live)) < 1_200_000


def test_a_flood_of_failures_leaves_room_for_the_summary_and_the_first_causes():
    causes = "".join(f"E   assert {n} == 0\n{NOISE[:500]}\n" for n in range(500))
    names = "".join(f"FAILED test_a.py::test[{n}]\n" for n in range(500))
    seen = shown(f"{NOISE}{causes}{names}=== 500 failed in 1.0s ===\n{NOISE}", 10_000)
    assert all(words in seen for words in ["500 failed", "test[0]", "assert 0 == 0"])


def test_an_output_without_failures_loses_only_the_lines_that_are_named():
    head, first, last, tail = re.split(r"\[\.\.\. .*\n.* lines (\d+)-(\d+).*\n", shown(NOISE))
    lines = NOISE.splitlines(keepends=True)
    assert (head, tail) == ("".join(lines[: int(first) - 1]), "".join(lines[int(last) :]))
    assert len(head + tail) > 3600


@given(
    st.lists(st.sampled_from(["FAILED a", "E   b", "x" * 700, "y\n" * 400, "\n", "7"]), min_size=1),
    st.integers(100, 3000),
    st.integers(0, 3000),
)
def test_what_is_shown_fits_and_ends_as_the_output_does(pieces, size, note):
    seen = shown("".join(pieces) * 5, size, "n" * note + "END")
    assert len(seen) <= size and seen.endswith("END")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("pytest -s -p no:cacheprovider --color=yes", ["assert 3 == 4", "1 failed, 1 passed"]),
        ("unittest", ["FAIL: test_sum", "AssertionError", "Ran 2 tests", "FAILED (failures=1)"]),
    ],
)
def test_a_real_runs_failure_survives_megabytes_on_both_sides(codeact, command, words):
    (codeact.workspace / "test_it.py").write_text(
        "import unittest\nclass T(unittest.TestCase):\n"
        "    def test_noise(self): print('é noise\\n' * 200_000)\n"
        "    def test_sum(self): assert 1 + 2 == 2 * 2 or 3 == 4, 'assert 3 == 4'\n"
    )
    report = codeact("-m", *command.split(), command=sys.executable, stderr=-2).stdout
    (codeact.workspace / "report").write_text(report)

    def read_a_failure(_):
        told = codeact.model.last_told()
        number = re.search(rf"\n(\d+): .*{re.escape(words[0])}", told)[1]
        return bash(f"sed -n {number}p " + re.search(r"sed -n \S+ (\S+)", told)[1])

    events = codeact.events(bash("seq 300000; cat report; seq 300000"), read_a_failure, "done")
    cut, line = (each["output"] for each in of_type(events, "observation"))
    assert all(each in cut for each in words) and len(cut) <= 10_000
    assert words[0] in line


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        (["--context-window", 32_000], 10_000),
        (["--context-window", 180_000], 30_000),
        (["--context-window", 180_000, "--max-output", 5000], 5000),
    ],
)
def test_the_amount_grows_with_the_window(codeact, flags, size):
    (seen,) = of_type(codeact.events(bash("seq 50000"), "done", flags=flags), "observation")
    assert size - 200 < len(seen["output"]) <= size
