import json
import time

import pytest

from codeact_cli.batch.grading import matches
from codeact_cli.batch.results import interval
from codeact_cli.batch.tasks import BatchTask, read_tasks
from codeact_cli.core.errors import UsageError
from tests.harness import assert_clear_failure
from tests.scripted import Fail, Say, bash, text_of


def write(path, *lines):
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return path


def results(codeact):
    lines = (codeact.workspace / "out.jsonl").read_text().splitlines()
    return {line["id"]: line for line in map(json.loads, lines)}


@pytest.mark.parametrize(
    ("expected", "answer", "passes"),
    [
        (1200, "It costs $1,200.00.", True),
        (42, "In 2023 there were 42.", True),
        (-3, "-3", True),
        (3.14, "3.14159", True),
        (42, "41, 42, 43", False),
        (42, "42.4", False),
        (3, "-3", False),
        (2, "file2.csv", False),
        (7, "", False),
        ("7", "There are 7 of them.", True),
        ("007", "7", False),
        ("12.50", "12.5", True),
        (3, "\u20133", False),
        (-3, "\u20133", True),
        (5, "5 million", False),
        (42, "It is not 42", False),
        ("2.5e-05", "0.000025", True),
        ("2.5e-05", "0.000035", False),
        (0.000025, "2.5E-05", True),
        ("１２", "12", True),
        (-1.5, "－１．５", True),
        ("10²", "102", False),
        ("Paris", "**paris**.", True),
        ("Paris", "The capital is Paris.", True),
        ("Paris", "London, Rome or Paris", False),
        ("Paris", "It is not Paris", False),
    ],
)
def test_grading(expected, answer, passes):
    assert matches(expected, answer, "How many in 2023?") is passes


def test_the_interval_is_wilsons():
    assert interval(8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)


@pytest.mark.slow
def test_tasks_are_graded_apart_and_a_rerun_does_what_is_missing(codeact, tmp_path):
    (tmp_path / "seed").mkdir()
    (tmp_path / "seed/old").write_text("1")
    tasks = write(
        tmp_path / "tasks.jsonl",
        {"id": "right", "task": "42", "expect": 42},
        {"id": "wrong", "task": "41", "expect": 42},
        {"id": 3, "task": "ungraded"},
        {
            "id": "files",
            "task": "act",
            "workspace": "seed",
            "files": {"d/new": "2"},
            "check": "grep 12 SECRET",
        },
        {"id": "down", "task": "down", "expect": "down"},
    )
    tasks.write_bytes(b"\xef\xbb\xbf" + tasks.read_bytes().replace(b"\n", b"\r\n\r\n"))
    special = {"act": bash("cat old d/new > SECRET"), "down": Fail(401)}
    codeact.model.fallback = lambda r: special.get(last := text_of(r["messages"][-1]), last)
    assert codeact("batch", tasks, "-o", "out.jsonl", "--jobs", 3).returncode == 1
    verdicts = {id: line["passed"] for id, line in results(codeact).items()}
    assert verdicts == {"right": True, "wrong": False, 3: None, "files": True, "down": False}
    assert "grep 12" not in str(codeact.model.requests)
    assert not (tmp_path / "seed/SECRET").exists()
    assert "cat old" in codeact("sessions", "show", results(codeact)["files"]["session"]).stdout

    (codeact.workspace / "first.jsonl").write_text((codeact.workspace / "out.jsonl").read_text())
    special.clear()
    codeact.model.requests.clear()
    assert codeact("batch", tasks, "-o", "out.jsonl").returncode == 0
    assert (len(codeact.model.requests), results(codeact)["down"]["passed"]) == (1, True)
    report = " ".join(codeact("report", "first.jsonl", "out.jsonl").stdout.split())
    assert "passed 2/4 (50%) 3/4 (75%) 95% interval 15% to 85%" in report
    assert report.endswith("down FAIL pass")


def test_bad_lines_are_named_before_anything_runs(cli, tmp_path):
    lines = [
        {"id": "a", "task": "t"},
        {"id": "a", "task": "t"},
        {"id": "b", "task": "t", "expected": 1},
    ]
    tasks = write(
        tmp_path / "tasks.jsonl", *lines, {"id": "c", "task": "t", "files": {"../x": ""}}, []
    )
    done = cli("batch", tasks, "-o", "out.jsonl")
    assert_clear_failure(
        done, 2, "line 2: the id a", "line 3: `expected`", "line 4: `files`", "line 5"
    )
    assert not list(cli.workspace.iterdir())
    good = write(tasks, lines[0])
    assert_clear_failure(cli("batch", good, "-o", good), 2, "not a result")


def test_the_cost_limit_and_the_back_off_are_shared(codeact, tmp_path):
    tasks = write(tmp_path / "tasks.jsonl", *({"id": n, "task": "t"} for n in range(9)))
    times = []

    def reply(_):
        times.append(time.monotonic())
        return (
            Fail(429, headers={"Retry-After": "3"})
            if len(times) == 1
            else Say("x", tokens=(10_000, 0))
        )

    codeact.model.fallback = reply
    flags = ["-m", "openai/gpt-6.2-sol", "--max-cost", 0.07, "--jobs", 2]
    assert codeact("batch", tasks, "-o", "out.jsonl", *flags).returncode == 3
    assert 4 <= len(results(codeact)) <= 5
    assert times[2] - times[0] >= 3  # the second may already have been on its way


SAVED = {
    "lines.jsonl": '{"id": 7.0, "task": "Å,\\n;b", "expect": "1200.5", "kind": "x", "check":NaN}\n',
    "array.json": '[\n {"id": 7, "task": "Å,\\n;b", "expect": "1200.5", "kind": "x"}\n]\n',
    "pandas.csv": ',id,task,expect,kind,check\n0,7.0,"Å,\n;b","1,200.5",x,\n',
    "excel.csv": 'sep=;\nMy tasks;;;\n\nID;Task ;Expect;kind\n7;"Å,\n;b";1.200,5;x\n;;;\n',
    "unicode.txt": 'id\ttask\texpect\tkind\n7\t"Å,\n;b"\t1200.5\tx\n',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", SAVED)
def test_tasks_are_read_as_people_save_them(tmp_path, name, encoding):
    (tmp_path / name).write_text(SAVED[name], encoding, newline="\r\n")
    assert read_tasks(tmp_path / name) == [
        BatchTask(7, "Å,\n;b", expect="1200.5", own={"kind": "x"})
    ]


@pytest.mark.parametrize(
    ("delimiter", "cell", "expect"),
    [
        (",", "2.5e-05", "0.000025"),
        (",", "1.2E+03", "1200"),
        (";", "2,5E-05", "0.000025"),
        (",", "－１，２００．５０", "-1200.50"),
        (",", "٤٢", "42"),
        (",", "\u22123", "-3"),
        (",", "+.5", "0.5"),
        (",", "1\u202f200.5", "1200.5"),
        (";", "1'200,5", "1200.5"),
        (",", "007", "007"),
        (",", "Ｔｏｋｙｏ", "Ｔｏｋｙｏ"),
    ],
)
def test_an_expected_number_is_read_however_it_is_written(tmp_path, delimiter, cell, expect):
    (path := tmp_path / "tasks.csv").write_text(
        "id,task,expect\n1,t,".replace(",", delimiter) + cell
    )
    assert read_tasks(path)[0].expect == expect


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"id;task;expect\n1;t;1,200", "line 2: `expect` is 1,200.*1200 or 1.200"),
        (b"id,task\n1,add 1, 2", "line 2: more cells"),
        (b'id,task\n1,"open\n2,t', "line 2: its quotes"),
        (b"name,prompt\n1,t", "`id` and `task`"),
        (b'[\n{"id": 1, "task": "t"},\n{"id": 2 "task"}]', "line 3: not JSON"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, content, words):
    (tmp_path / "tasks").write_bytes(content)
    with pytest.raises(UsageError, match=words):
        read_tasks(tmp_path / "tasks")


def test_own_fields_are_kept_and_a_changed_task_loses_its_verdict(codeact, tmp_path):
    (tmp_path / "seed").mkdir()
    rows = "id,task,expect,workspace,level,answer\na,4,5,,easy,x\nb,1,1,seed,hard,\nc,2,2,,easy,\n"
    (tasks := tmp_path / "tasks.csv").write_text(rows)
    codeact.model.fallback = lambda request: text_of(request["messages"][-1])

    def report():
        return " ".join(codeact("report", "out.jsonl", "--by", "level").stdout.split())

    codeact("batch", tasks, "-o", "out.jsonl")
    line = results(codeact)["a"]
    assert (line["level"], line["answer"], line["task_answer"]) == ("easy", "4", "x")
    assert "easy 1/2 (50%), 9% to 91% hard 1/1" in report()
    assert_clear_failure(codeact("report", "out.jsonl", "--by", "levl"), 2, "are: level")

    tasks.write_text(rows.replace("a,4", "a,5").replace("2,,easy", "2,,fair"))
    (tmp_path / "seed/new").touch()
    assert "passed 1/1" in report() and "fair 1/1" in report() and "has changed" in report()
    codeact.model.requests.clear()
    assert "passed 3/3" in codeact("batch", tasks, "-o", "out.jsonl").stderr
    assert len(codeact.model.requests) == 2


def test_a_result_is_reused_only_for_the_same_model_and_options(codeact, tmp_path):
    tasks = write(tmp_path / "tasks.jsonl", {"id": 1, "task": "t", "expect": 7, "model": "own"})
    codeact.model.fallback = lambda request: "7" if request["model"] == "good" else "8"

    def batch(model, *flags):
        codeact.model.requests.clear()
        done = codeact("batch", tasks, "-o", "out.jsonl", "-m", f"openai/{model}", *flags)
        last = results(codeact)[1]
        assert (done.returncode, last["model"], last["task_model"]) == (0, f"openai/{model}", "own")
        assert f"passed {last['passed']:d}/1" in done.stderr
        return len(codeact.model.requests), last["passed"]

    assert batch("good") == (1, True)
    assert batch("bad") == (1, False)
    assert batch("good", "--jobs", 2, "--max-cost", 9) == (0, True)
    assert batch("good", "--temperature", 1, "--env", "TOKEN=made-up") == (1, True)
    assert "made-up" not in (codeact.workspace / "out.jsonl").read_text()
    report = " ".join(codeact("report", "out.jsonl").stdout.split())
    assert "model openai/good openai/bad openai/good" in report
    assert "--temperature default default 1.0" in report
    assert "passed 1/1 (100%) 0/1 (0%) 1/1 (100%)" in report


@pytest.mark.parametrize(("field", "flags"), [({}, ["-C", "."]), ({"workspace": "."}, [])])
def test_a_change_in_the_folder_that_holds_the_batch_runs_it_again(codeact, field, flags):
    tasks = write(codeact.workspace / "tasks.jsonl", {"id": 1, "task": "t", "expect": 7, **field})
    codeact.model.fallback = "7"

    def requests(output):
        codeact.model.requests.clear()
        assert codeact("batch", tasks, "-o", output, *flags).returncode == 0
        return len(codeact.model.requests)

    assert [requests(name) for name in ("out.jsonl", "other.jsonl", "out.jsonl")] == [1, 1, 0]
    (codeact.workspace / "code.py").write_text("changed")
    assert requests("out.jsonl") == 1


def test_results_that_name_no_model_are_reused_if_their_sessions_name_this_one(codeact, tmp_path):
    tasks = write(tmp_path / "tasks.jsonl", {"id": 1, "task": "t", "expect": 7})
    codeact.model.fallback = lambda _: "7"
    codeact("batch", tasks, "-o", "out.jsonl")
    old = {k: v for k, v in results(codeact)[1].items() if k not in ("model", "run_options")}

    def requests(line, *flags):
        codeact.model.requests.clear()
        before = write(codeact.workspace / "out.jsonl", line).read_text()
        assert "1/1" in codeact("report", "out.jsonl").stdout
        assert codeact("batch", tasks, "-o", "out.jsonl", *flags).returncode == 0
        assert (codeact.workspace / "out.jsonl").read_text().startswith(before)
        return len(codeact.model.requests)

    assert requests({**old, "model": "the task's own"}) == 0
    assert requests(old, "-m", "openai/other") == 1
    assert requests({**old, "session": None}) == 1


def test_min_pass_counts_earlier_results_and_a_report_gives_them_as_data(codeact, model):
    tasks = [
        {"id": n, "task": "t", "expect": n, "kind": "odd" if n % 2 else "even"} for n in (1, 2)
    ]
    write(codeact.workspace / "tasks.jsonl", *tasks)
    model.fallback = "1"
    batch = ("batch", "tasks.jsonl", "-o", "out.jsonl", "--min-pass")
    assert_clear_failure(codeact(*batch, "90"), 2, "0.9 or 90%")
    assert_clear_failure(codeact(*batch, "0.9"), 3, "1 of 2 passed", "90%")
    assert [codeact(*batch, rate).returncode for rate in ("50%", "51%")] == [0, 3]
    assert len(model.requests) == 2
    (run,) = json.loads(codeact("report", "out.jsonl", "--json", "--by", "kind").stdout)["runs"]
    assert (run["model"], run["passed"], run["pass_rate"]) == ("openai/scripted", 1, 0.5)
    assert {kind: x["passed"] for kind, x in run["by"]["kind"].items()} == {"even": 0, "odd": 1}
