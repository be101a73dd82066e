"""Any callable is a tool, and the model is told the types that it will really meet."""

import dataclasses
import datetime
import enum
import functools
import json
import math
import sqlite3
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest

from codeact_cli import CodeactError, tool
from codeact_cli.features.tools.functions import from_function
from tests.scripted import py


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Order:
    placed: datetime.date
    colour: Colour
    parts: "list[Order]"


class Client:
    """Doubles."""

    def __call__(self, n: int):
        return 2 * n

    async def balance(self, account, /, *more: int, scale: "Unimported" = 1):  # noqa: F821
        return (account + sum(more)) * scale


def search(query: str, key: str, database: sqlite3.Connection = sqlite3.connect(":memory:")):  # noqa: B008
    return [query, key, type(database).__name__]


def orders(since: datetime.date, folder: Path) -> Iterator[Order]:
    yield Order(since, Colour.RED, [folder])


def total(table: pd.DataFrame, label: str) -> dict[int, Decimal]:
    return {2025: table.v.sum(), 0: label}


DAY = datetime.date(2026, 1, 2)
ORDER = "{'placed': date, 'colour': 'red', 'parts': list[dict]}"


@pytest.mark.parametrize(
    ("function", "signature", "given", "result"),
    [
        (Client(), "Client(n: int)", [4], 8),
        (tool(Client().balance), "balance(account, *more: int, scale: Any = 1)", [1, 2, 3], 6),
        (
            functools.partial(search, key="secret"),
            "search(query: str)",
            ["q"],
            ["q", "secret", "Connection"],
        ),
        (tool(math.hypot, name="length"), None, [3, 4], 5),
        (tool(lambda a, b=2: a * b, name="times"), "times(a, b = 2)", [4], 8),
        (
            orders,
            f"orders(since: date, folder: str) -> list[{ORDER}]",
            ["2026-01-02", "a"],
            [{"placed": DAY, "colour": "red", "parts": ["a"]}],
        ),
        (
            total,
            "total(table: list[dict], label: str) -> dict[int, Decimal]",
            [[{"v": Decimal("0.1")}, {"v": Decimal("0.2")}], DAY],
            {2025: Decimal("0.3"), 0: "2026-01-02"},
        ),
    ],
)
async def test_kinds_of_callable(function, signature, given, result):
    made = from_function(function)
    assert made.signature == signature or not signature
    assert await made.run(made.bind(given, {})) == result
    assert "secret" not in made.manual + json.dumps(made.parameters)


def test_what_cannot_be_offered_is_refused_with_a_remedy():
    def query(database: sqlite3.Connection): ...

    for function, remedy in [(lambda: 1, "name="), (query, "functools.partial")]:
        with pytest.raises(CodeactError, match=remedy):
            from_function(function)


TOOLS = f'''
import functools, os, subprocess
from codeact_cli import tool
print("loading")

class Store:
    @tool
    def echo(self, value):
        """{"It gives back what it is given. " * 20}

        Amounts are in cents."""
        subprocess.run(["echo", "from a program"]), os.write(1, b"from a descriptor")
        return value

store = Store()
double = tool(functools.partial(lambda a, b: a * b, 2))
read = tool(lambda path: open(path).read())
'''
THROUGH = """
import datetime, decimal
value = {2025: (decimal.Decimal('0.10'), float('nan'), datetime.date(2026, 1, 2), 10**30)}
try: read('/workspace/no such file')
except FileNotFoundError as error:
    final_answer([repr(echo(value)) == repr(value), double(4), str(error)])
"""


def test_values_pass_exactly_and_stdout_holds_the_answer_alone(codeact, tmp_path):
    (path := tmp_path / "tools.py").write_text(TOOLS)
    done = codeact.run(py(THROUGH), flags=["--tools", path])
    is_same, doubled, error = json.loads(done.stdout)
    assert (is_same, doubled) == (True, 8)
    assert error.endswith(f"/workspace is {codeact.workspace}")
    assert "from a program" in done.stderr
    assert "Amounts are in cents" in codeact.model.everything_told()
    listed = codeact("tools", "--tools", path).stdout
    assert listed.startswith("echo(value)") and "help(echo) has the rest" in listed
