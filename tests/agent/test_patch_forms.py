import subprocess
import sys

import pytest

from tests.harness import of_type
from tests.scripted import Say, bash, py

TEXT = "$HOME `x` \\n 'é'\n```\nEOF\n"


def adding(name):
    lines = "".join(f"+{line}\n" for line in TEXT.splitlines())
    return f"*** Begin Patch\n*** Add File: {name}\n{lines}*** End Patch"


WRITTEN = {
    "heredoc": lambda patch: bash(f"cd . && apply_patch <<'PATCH'\n{patch}\nPATCH"),
    "argument": lambda patch: bash(f"applypatch \"$(cat <<'PATCH'\n{patch}\nPATCH\n)\""),
    "function": lambda patch: py(f"apply_patch({patch!r})"),
    "child": lambda patch: py(f"import subprocess; subprocess.run(['apply_patch', {patch!r}])"),
    "magic": lambda patch: py(f'%%bash\napply_patch <<"EOF"\n{patch}\nEOF'),
    "in-bash": bash,
    "in-python": py,
    "own-fence": lambda patch: f"```apply_patch\n{patch}\n```",
    "bare": lambda patch: f"I will add it.\n\n{patch}\n\nThen I will test.",
}
CALLED = {
    "input": lambda patch: Say(calls=(("apply_patch", {"input": patch}),)),
    "shell": lambda patch: Say(calls=(("shell", {"command": ["apply_patch", patch]}),)),
}


@pytest.mark.parametrize(
    ("forms", "flags"), [({**WRITTEN, **CALLED}, []), (CALLED, ["--actions", "tools"])]
)
def test_every_form_applies_and_is_exported(codeact, tmp_path, forms, flags):
    events = codeact.events(*(form(adding(n)) for n, form in forms.items()), "done", flags=flags)
    seen = [each["output"].splitlines()[:2] for each in of_type(events, "observation")]
    assert seen == [["Success. Updated the following files:", f"A {name}"] for name in forms]

    (elsewhere := tmp_path / "elsewhere").mkdir()
    (tmp_path / "script.py").write_text(codeact("sessions", "export", "--format", "py").stdout)
    subprocess.run([sys.executable, "-I", tmp_path / "script.py"], cwd=elsewhere, check=True)
    for folder in (codeact.workspace, elsewhere):
        assert {p.name: p.read_text() for p in folder.iterdir()} == dict.fromkeys(forms, TEXT)


def test_a_bare_patch_is_drawn_once(codeact):
    drawn = codeact.run(adding("one"), py(adding("two")), "done").stderr
    assert (drawn.count("*** Begin Patch"), "not run" in drawn) == (2, False)


def test_a_patch_cannot_replace_a_hidden_file_and_the_model_is_told(codeact):
    (codeact.workspace / ".env").write_text("KEY=1")
    patch = adding("fine").replace("*** End", "*** Add File: .env\n+KEY=2\n*** End")
    codeact.run(bash(patch), "done")
    assert "the user has a hidden file there: .env" in codeact.model.last_told()
    assert (codeact.workspace / ".env").read_text() == "KEY=1"
