"""Finds the scripts that a command of the user's runs on the host, and judges where they lie."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from codeact_cli.core.errors import UsageError
from codeact_cli.workspace import repository
from codeact_cli.workspace.ignore import DEPENDENCIES

_PROJECT = re.compile(r"\$\{?(?:(?:CODEACT|CLAUDE|GEMINI)_PROJECT_DIR|PWD)\b(?::-[^}]*)?\}?")
_REPOSITORY = "$(git rev-parse --show-toplevel)"
# An operator of the shell, or a word with its quotes.
_WORD = re.compile(
    rf"""[;&|()<>\n]+|(?:{re.escape(_REPOSITORY)}|[^\s;&|()<>'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+""",
    re.DOTALL,
)
_SHELL = re.compile(r"(?:.*/)?(?:ba|z|da)?sh")
_INTERPRETER = re.compile(
    rf"{_SHELL.pattern}|(?:.*/)?(?:python[\d.]*|node|bun|deno|tsx|ruby|perl|php|pwsh)|source|\."
)
# Words after which the next is still a program: launchers, their flags, and variables being set.
_LAUNCHER = re.compile(
    rf"{_INTERPRETER.pattern}|(?:.*/)?(?:npx|uvx?|env)"
    r"|run|exec|xargs|timeout|nohup|if|then|else|do|!|\{|-.*|\w+=.*|\d+s?"
)
SCRIPT_ENDING = re.compile(r"\.(?:\w?sh|py|[cm]?[jt]s|rb|pl|php|jar)$")
_PATH = re.compile(rf"(?!@)[\w.+@/-]*(?:/[\w.+@-]+|{SCRIPT_ENDING.pattern})")
_KEPT_WITH_HOOKS = re.compile(r"(?:^|/)\.\w+/hooks/.*\.(?:\w?sh|py|[cm]?[jt]s)$")
_MOST_LINKS = 40


def find_scripts(
    command: str,
    directory: Path,
    start_of: Callable[[str], Path] | None = None,
    runs_elsewhere: bool = False,
) -> tuple[str, list[Path]]:
    """Return the command, and the files that it runs in `directory` as far as its words show.

    `start_of` gives the folder from which a script's relative path starts. The command is returned
    with those folders filled in, and with every script's whole path if it `runs_elsewhere`.
    """
    scripts: list[Path] = []
    root, last, is_program, interpreter = directory, "", True, ""

    def read(match: re.Match[str]) -> str:
        nonlocal directory, start_of, last, is_program, interpreter
        written, word = match[0], _unquoted(match[0])
        name = _expanded(word, root)
        is_relative = name == word and not os.path.isabs(name)
        start = start_of(name) if start_of and is_relative else directory
        path = Path(os.path.normpath(start / name))
        exists = ("/" in word or bool(interpreter)) and os.path.isfile(path)
        if last == "cd":
            directory, start_of = Path(os.path.normpath(directory / name)), None
        elif _SHELL.fullmatch(interpreter) and re.fullmatch(r"-[a-z]*c", last):
            inner, found = find_scripts(word, directory, start_of, runs_elsewhere)
            scripts.extend(found)
            written = written if inner == word else shlex.quote(inner)
        elif (is_program and (exists or _PATH.fullmatch(name))) or (
            exists and _KEPT_WITH_HOOKS.search(word)
        ):
            scripts.append(path)
            if runs_elsewhere or start != directory:
                written = shlex.quote(str(path))
        if re.fullmatch(r"[;&|()\n]*[;&|(\n]", match[0]):
            is_program, interpreter = True, ""
        elif word:  # or else it only continues a line
            is_program = is_program and bool(_LAUNCHER.fullmatch(word))
            interpreter = word if is_program and _INTERPRETER.fullmatch(word) else interpreter
        last = word
        return written

    return _WORD.sub(read, command), scripts


def _unquoted(word: str) -> str:
    return " ".join(shlex.split(word.replace("\\\n", "")))


def _expanded(word: str, root: Path) -> str:
    if _REPOSITORY in word and (found := repository.nearest(root)):
        word = word.replace(_REPOSITORY, os.path.relpath(found.top, root))
    return os.path.expanduser(os.path.expandvars(_PROJECT.sub(".", word)))


def dangers(scripts: Iterable[Path], root: Path) -> Iterator[str]:
    """Yield reasons why the model could choose what runs, even if these were read-only."""
    for script in scripts:
        shown = script.relative_to(root) if script.is_relative_to(root) else script
        if Path(os.path.realpath(script)).is_relative_to(root) and not os.path.exists(script):
            yield f"{shown} is missing, and the model could write it"
        elif may_be_redirected(script, root):
            yield f"{shown} is behind a symlink, which the model could replace"


def may_be_redirected(path: Path, root: Path) -> bool:
    """Whether the way to a file leads through a symlink in `root`.

    One in a folder of dependencies does not count, since the sandbox has its own in place of that.
    """
    reached, ahead, links = Path(), list(path.absolute().parts), 0
    while ahead and links < _MOST_LINKS:
        step = Path(os.path.normpath(reached / ahead.pop(0)))
        if not os.path.islink(step):
            reached = step
        elif reached.is_relative_to(root) and set(reached.parts).isdisjoint(DEPENDENCIES):
            return True
        else:
            ahead[:0], links = step.readlink().parts, links + 1
    return False


def refuse_redirection(files: Iterable[Path], root: Path) -> None:
    for file in files:
        if may_be_redirected(file, root):
            raise UsageError(
                f"{file} is behind a symlink, which could be replaced. Name its target."
            )


def refuse_within_mount(mount: Path, files: Iterable[Path]) -> None:
    for file in filter(os.path.exists, files):
        if Path(os.path.realpath(file)).is_relative_to(mount) or may_be_redirected(file, mount):
            raise UsageError(
                f"{file} decides what runs on this machine, and --mount {mount}:rw would let the "
                "model change it. Move it out, or mount less."
            )
