"""One session, with all that used to break a rerun, in every format."""

import os
import shutil
import subprocess
import sys
import tomllib

import bs4
import nbclient
import nbformat
import pytest

from codeact_cli.core.records import Action, Observation
from codeact_cli.export.packages import FONT, packages_for
from codeact_cli.export.partial_runs import what_ran
from codeact_cli.export.parts import RanAction
from tests.harness import Codeact
from tests.scripted import ScriptedModel, bash, py

HOSTILE = "<script>alert(1)</script> ![x](http://example.com/x.png)"
SCRIPT = [
    f"Look: {HOSTILE}\n\n| a | b |\n|---|---|\n| 1 | <i>2 |\n"
    + py("import os, pandas as pd\nlist = pd.read_csv(os.environ['CODEACT_STDIN'])\nlist"),
    py("seen = []\nfor n in [2, 1, 0]:\n    seen.append(2 // n)\nopen('never', 'w')"),
    py(f"name = 'é'; print({HOSTILE!r}); len(open(f'/workspace/{{name}}.txt').read()), seen"),
    bash("mkdir d; cd d; n=$(cat /workspace/é.txt); false"),
    bash("echo $n > n; cat /var/tmp/codeact/inputs/rate.txt"),
    py("import asyncio\nawait asyncio.sleep(0, 'awaited')"),
    py("import matplotlib.pyplot as plt\n_ = plt.plot([1])"),
    py("edit_file('n', '40', '41'); print(len(plt.gcf().axes))"),
    py("final_answer(list.set_index('year').v + int(open('n').read()))"),
]
RESULTS = [
    "2025  7",
    "(2, [1, 2])",
    "rate 9",
    "'awaited'",
    "line 1.\n1",
    '{"2024": 46, "2025": 48}',
]
DATA = "year,v\n2024,5\n2025,7\n"


@pytest.fixture(scope="module")
def session(any_sandbox, warm, tmp_path_factory):
    codeact = Codeact(folder := tmp_path_factory.mktemp("session"), model := ScriptedModel(), warm)
    codeact.environment["CODEACT_SANDBOX"] = any_sandbox
    (codeact.workspace / "é.txt").write_text("40")
    (folder / "rate.txt").write_text("rate 9\n")
    done = codeact.run(*SCRIPT, input=DATA, task=HOSTILE, flags=["-f", folder / "rate.txt"])
    assert done.stdout == f"{RESULTS[-1]}\n"
    shutil.rmtree(codeact.workspace / "d")
    yield codeact
    model.stop()


def exported(session, tmp_path, suffix):
    """In a fresh copy of the workspace, whose name would need quotes."""
    shutil.copytree(session.workspace, folder := tmp_path / "Ann's files")
    assert session("sessions", "export", "-o", folder / f"export.{suffix}").returncode == 0
    return folder / f"export.{suffix}"


def test_the_script_gives_the_sessions_results_or_those_of_new_data(session, tmp_path):
    script = exported(session, tmp_path, "py")

    def rerun(data):
        shutil.rmtree(script.parent / "d", ignore_errors=True)
        environment = {**os.environ, "TMPDIR": str(tmp_path)}
        options = {"cwd": script.parent, "env": environment, "text": True, "check": True}
        return subprocess.run([sys.executable, script], input=data, stdout=-1, **options).stdout

    printed = rerun("")
    assert [result for result in RESULTS if result not in printed] == []
    assert not (script.parent / "never").exists() and list(tmp_path.glob("*/figure-1.png"))
    assert rerun("year,v\n2026,1\n").endswith('{"2026": 42}\n')
    header = script.read_text().split("# ///")[1].removeprefix(" script").replace("\n# ", "\n")
    assert tomllib.loads(header)["dependencies"] == ["matplotlib", "pandas"]


def test_the_notebook_does_too_in_a_real_kernel(session, tmp_path):
    path = exported(session, tmp_path, "ipynb")
    nbformat.validate(notebook := nbformat.read(path, 4))

    def outputs():
        return [each for cell in notebook.cells for each in cell.get("outputs", [])]

    assert sum("image/png" in each.get("data", {}) for each in outputs()) == 1
    nbclient.execute(notebook, cwd=path.parent)
    shown = "".join(each.get("text") or each.data.get("text/plain") for each in outputs())
    assert [result for result in RESULTS if result not in shown] == []
    assert sum("image/png" in each.get("data", {}) for each in outputs()) == 1


def test_the_page_has_tables_and_figures_and_no_markup_of_the_sessions(session, tmp_path):
    page = bs4.BeautifulSoup(exported(session, tmp_path, "html").read_text(), "html.parser")
    assert not page.select("script, a, i, link") and page.main.text.count(HOSTILE) == 4
    assert [image["src"][:15] for image in page.select("img")] == ["data:image/png;"]
    last_rows = [[cell.text for cell in t.select("tr")[-1].select("td")] for t in page("table")]
    assert last_rows == [["1", "<i>2"], ["2025", "48"]]
    assert any("1  2025  7" in printed.text for printed in page.select(".run > pre"))


def test_markdown_has_none_either(session):
    assert "Look: \\<script>alert(1)\\</script> \\![x]" in session("sessions", "export").stdout


def test_a_replay_finds_no_difference_and_then_that_of_new_data(session, tmp_path):
    requests = len(session.model.requests)
    same = session("sessions", "replay")
    assert same.stdout == (
        "Replayed 9 actions on the session's own copy of the piped data: "
        "the output is the same. The answer is the same.\n"
    )
    other = session("sessions", "replay", "--keep", tmp_path / "k", input=DATA.replace("7", "8"))
    assert (same.returncode, other.returncode) == (0, 1)
    for words in ["Action 1 differs: import os", "-1  2025  7\n+1  2025  8", '+ "2025": 49']:
        assert words in other.stdout
    assert (tmp_path / "k/d/n").exists() and not (session.workspace / "d").exists()
    assert len(session.model.requests) == requests


def test_a_replay_calls_tools_only_if_it_is_told_to(codeact, tmp_path):
    source = "from codeact_cli import tool\n@tool\n"
    source += f"def send(n): open({str(tmp_path / 'sent')!r}, 'a').write(n)"
    (tmp_path / "tools.py").write_text(source)
    codeact.run(py("send('x')"), "done", flags=(flags := ["--tools", tmp_path / "tools.py"]))
    assert "only with --call-tools" in codeact("sessions", "replay", *flags).stdout
    assert codeact("sessions", "replay", *flags, "--call-tools").returncode == 0
    assert (tmp_path / "sent").read_text() == "xx"


def failure(line, error="KeyError: 1", status="error"):
    note = f'  File "<action 3>", line {line}, in <module>\n    ...\n{error}'
    return Observation(status, note, note=note)


@pytest.mark.parametrize(
    ("code", "seen", "ran"),
    [
        ("a = 1\nf(\n  2)\nb = 2", failure(2), ("a = 1", "f(\n  2)")),
        ("a = [\n1]; f()\nb = 2", failure(2), ("", "a = [\n1]; f()")),
        ("a = 1\nrmtree('.git')", failure(2, "OSError: Read-only file system"), ("a = 1", "")),
        ("a = 1\ninstall('x')", failure(2, "RuntimeError: refused"), ("a = 1", "")),
        ("a = 1\nwhile a: pass", failure(2, "", "timeout"), ("a = 1", "")),
        ("a = 1\ncrash()", failure(2, "", "killed"), ("", "")),
        ("a = = 1", Observation("error", "", note="SyntaxError"), ("", "")),
    ],
)
def test_a_failed_action_is_repeated_as_far_as_it_came(code, seen, ran):
    assert what_ran(RanAction(Action("python", code), seen)) == ran


def test_packages_are_named_as_the_index_has_them_and_never_guessed(tmp_path):
    (tmp_path / "cleaning.py").write_text("import pandas\npandas.read_excel('a.xlsx')")
    actions = [
        Action(
            "python", "import os, cleaning, private\nfrom sklearn.svm import SVC; install('a>1')"
        ),
        Action("bash", "pip install -q seaborn && python -c 'import pypdf'"),
    ]
    expected = ["a>1", "duckdb", "openpyxl", "pandas", "pypdf", "scikit-learn", "seaborn"]
    assert packages_for(actions, ["duckdb"], tmp_path) == expected
    assert FONT in packages_for([Action("python", "import pylab")], [], tmp_path, shown="東京")
