from hypothesis import given
from hypothesis import strategies as st

from codeact_cli.cli import shortcut, starting
from codeact_cli.cli.app import app

_WORDS = [
    "-m",
    "--model",
    "-q",
    "--json",
    "--with",
    "-f",
    "-c",
    "-",
    "--",
    "-qc",
    "a b",
    "--x",
    "--model=y",
]


@given(st.lists(st.sampled_from(_WORDS), max_size=6))
def test_what_the_shortcut_takes_it_reads_as_typer_does(arguments):
    if start := shortcut.recognise(["run", *arguments]):
        calls, real = [], starting.run
        starting.run = lambda *given: calls.append(given)
        try:
            app(["run", *arguments], standalone_mode=False)
        finally:
            starting.run = real
        assert calls == [start.args]
