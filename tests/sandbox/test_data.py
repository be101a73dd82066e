"""The default sandbox is ready for data, under each back end."""

import pytest

from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.time_zone import time_zone
from codeact_cli.sandbox.variable_store import FOR_RUN, VariableStore
from codeact_cli.workspace.objects import Objects
from tests import prefetch
from tests.harness import of_type
from tests.sandbox.conftest import open_box
from tests.scripted import py


@pytest.fixture(scope="module", params=["docker", "bubblewrap"])
def backend(request):
    request.getfixturevalue("engine" if request.param == "docker" else "bubblewrap")
    return request.param


@pytest.fixture(scope="module")
async def each_box(backend, tmp_path_factory):
    async with open_box(tmp_path_factory.mktemp("work"), sandbox=backend) as box:
        yield box


def printed_by(codeact, backend, code):
    prefetch.data_packages(backend)
    (seen,) = of_type(
        codeact.events(py(code), "Done.", flags=["--sandbox", backend]), "observation"
    )
    assert seen["status"] == "ok", seen["output"]
    return seen["output"]


def test_the_libraries_of_data_work_are_there(codeact, backend):
    code = """
import matplotlib.pyplot as plt, pandas as pd, pdfplumber, pypdf, scipy.stats, sklearn.linear_model
pd.DataFrame({"x": [1, 2, 3], "y": [2, 4, 6]}).to_parquet("t.parquet")
table = pd.read_parquet("t.parquet")
plt.figtext(0.1, 0.5, "Total 4182"); plt.savefig("t.pdf"); plt.close()
fit = sklearn.linear_model.LinearRegression().fit(table[["x"]], table.y)
text = pdfplumber.open("t.pdf").pages[0].extract_text()
print(round(fit.coef_[0]), scipy.stats.tmean(table.y), text)
"""
    assert "2 4.0 Total 4182" in printed_by(codeact, backend, code)


def test_a_plot_has_glyphs_for_chinese_and_japanese(codeact, backend):
    code = "import matplotlib.pyplot as plt\nplt.title('销售额 売上げ ภ')\n"
    code += "plt.savefig('p.png'); plt.close()"
    missing = [line for line in printed_by(codeact, backend, code).splitlines() if "Glyph" in line]
    assert missing and all("THAI" in line for line in missing)


_PROGRAMS = """
printf 'a;b\\r\\n1;2\\r\\n' >t.csv; python -m zipfile -c t.zip t.csv; rm -rf out t.db
{0}unzip -q t.zip -d out && {0}unzip -p t.zip '*.csv' | cmp - out/t.csv
{0}sqlite3 t.db 'create table t (a, b); insert into t values (1, 2); select * from t'
{0}sqlite3 t.db .tables
{0}file t.db t.csv
"""


async def assert_programs_work(box, folder=""):
    printed = await box.prints(_PROGRAMS.format(folder), "bash")
    assert printed.split()[:2] == ["1|2", "t"]
    assert "sqlite" in printed.lower() and " text" in printed


async def test_sqlite3_file_and_unzip(each_box):
    await assert_programs_work(each_box)


async def test_their_stand_ins_for_a_machine_that_lacks_them(bubblewrap, tmp_path):
    async with open_box(tmp_path, sandbox="bubblewrap") as box:
        assert (await box.prints("echo $PATH", "bash")).endswith(":/opt/codeact/stand-ins")
        await assert_programs_work(box, "/opt/codeact/stand-ins/")


async def test_the_time_zone_is_the_users(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "Pacific/Honolulu")
    async with open_box(tmp_path, sandbox=backend) as box:
        assert await box.prints("import time; print(time.strftime('%z'))") == "-1000"
        assert await box.prints("date +%z", "bash") == "-1000"


def test_a_time_zone_is_found_in_a_link_or_in_a_copy(tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to("/var/db/timezone/zoneinfo/Europe/Oslo")
    (tmp_path / "copy").write_bytes(b"TZif2\0\xff\nCET-1CEST,M3.5.0,M10.5.0/3\n")
    for name, zone in {"link": "Europe/Oslo", "copy": "CET-1CEST,M3.5.0,M10.5.0/3"}.items():
        monkeypatch.setenv("TZ", f":{tmp_path / name}")
        assert time_zone() == zone


def table(rows, columns):
    names = f"[f'measure_{{n}}_' for n in range({columns})]"
    return f"import pandas as pd\nt = pd.DataFrame(12345678.91, range({rows}), {names})\n"


@pytest.mark.parametrize(("rows", "columns"), [(2, 12), (150, 2), (5000, 30), (50, 300)])
async def test_a_table_is_printed_to_fit_and_names_every_column(box, rows, columns):
    printed = await box.prints(table(rows, columns) + "print(t)", max_output=10_000)
    assert all(f"measure_{n}_" in printed for n in range(columns))
    assert "12345678.91" in printed and "characters cut" not in printed
    assert ("..." in printed) == (rows * columns > 1000)


async def test_display_shows_tables_and_heeds_the_codes_own_options(box):
    code = table(9, 1) + "with pd.option_context('display.max_rows', 2): display('Title', t)"
    title, *lines = (await box.prints(code)).splitlines()
    assert (title, [line[:2] for line in lines[1:4]]) == ("Title", ["0 ", "..", "8 "])


async def test_a_database_that_undo_has_replaced_is_not_read_on(any_sandbox, tmp_path):
    (work := tmp_path / "work").mkdir()
    (tmp_path / "objects").mkdir()
    async with open_box(work) as box:
        opening = "import sqlite3; a, b = map(sqlite3.connect, 'ab')\n"
        await box.prints(opening + "for db in a, b: db.execute('create table t (n)')")
        (work / "a").unlink()
        await box.sandbox.push()
        interpreter = Interpreter(box.sandbox, box.config.sandbox)
        variables = VariableStore(interpreter, Objects(tmp_path / "objects"), FOR_RUN)
        await variables.restore(await variables.save())
        assert await box.prints("b.execute('select count(*) from t').fetchone()") == "(0,)"
        assert "closed database" in (await box.py("a.execute('select * from t')")).output
