"""Reads a dev container's files. The model can edit them, so nothing in them is trusted."""

import contextlib
import hashlib
import io
import json
import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import json5

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core.errors import UsageError
from codeact_cli.sandbox.mounts import WORKSPACE
from codeact_cli.sandbox.recipe import lock_files
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.survey import is_apart, survey

_LARGEST = 64 * 1024  # bytes of a file that the user is asked to read
_COMMANDS = ("onCreateCommand", "updateContentCommand", "postCreateCommand")
_VARIABLES = ("containerEnv", "remoteEnv")
_USED = {
    *("image", "build", "build.dockerfile", "build.context", "build.args", "build.target"),
    *_COMMANDS,
    *_VARIABLES,
}
_FOR_EDITORS = {"$schema", "name", "customizations"}
_HOST_VARIABLE = re.compile(r"\$\{(?:localEnv|env):[^:}]*:?([^}]*)\}")  # and its default
_WORKSPACE_FOLDER = re.compile(r"\$\{(?:local|container)WorkspaceFolder\}")


@dataclass(frozen=True)
class Definition:
    """Paths are within the workspace."""

    shown: dict[str, str]  # the text of the JSON and of the Dockerfile, by path
    digests: dict[str, str]  # of those, and of the other files that the build is known to read
    image: str  # is empty if there is a Dockerfile
    dockerfile: str
    context: str
    arguments: dict[str, str]
    target: str
    variables: list[dict[str, str]]  # a later table may refer to an earlier one
    setup: str  # the creation commands, as one line for a shell
    left_out: list[str]


def read_definition(workspace: WorkspaceConfig, path: str) -> Definition:
    """Raise UsageError if it cannot be used. This does blocking I/O."""
    root, beside = workspace.workspace, os.path.dirname(path)
    shown = {path: _text(workspace, path)}
    settings = _parsed(shown[path])
    settings |= {f"build.{key}": value for key, value in _get(settings, "build", dict).items()}
    left_out = sorted(settings.keys() - _USED - _FOR_EDITORS)
    left_out += ["${localEnv}"] if _HOST_VARIABLE.search(shown[path]) else []

    image = dockerfile = context = ""
    if name := _get(settings, "build.dockerfile", str):
        dockerfile = _inside(root, beside, name)
        context = _inside(root, beside, _get(settings, "build.context", str))
        shown[dockerfile] = _text(workspace, dockerfile)
    elif not re.fullmatch(r"\w[\w./:@-]*", image := _get(settings, "image", str)):
        raise UsageError('it needs an "image" or a "build.dockerfile". Compose is not supported.')
    setup = " && ".join(line for key in _COMMANDS for line in _lines(key, settings.get(key)))

    named = _words(setup.replace(f"{WORKSPACE}/", "")) + (lock_files(root) if setup else [])
    named += [os.path.join(context, word) for word in _words(shown.get(dockerfile, ""))]
    named += [str(each.relative_to(root)) for each in (root / beside).glob("*") if beside]
    digests = _digests(Folder(root), named)
    digests |= {name: hashlib.sha256(text.encode()).hexdigest() for name, text in shown.items()}
    return Definition(
        shown=shown,
        digests=digests,
        image=image,
        dockerfile=dockerfile,
        context=context,
        arguments=_table(settings, "build.args"),
        target=_get(settings, "build.target", str),
        variables=[_table(settings, key) for key in _VARIABLES],
        setup=setup,
        left_out=left_out,
    )


def _inside(root: Path, *parts: str) -> str:
    """Return where a path leads, as a path within the workspace that has no symlink in it."""
    target = Path(os.path.realpath(root.joinpath(*parts)))
    if not target.is_relative_to(root) or is_apart(str(target.relative_to(root))):
        raise UsageError(f"{os.path.join(*parts)} leads out of the project's own files.")
    return "/".join(target.relative_to(root).parts)


def _text(workspace: WorkspaceConfig, path: str) -> str:
    real = _inside(workspace.workspace, path)
    try:
        with survey(workspace, part=real).folder.open(real) as file:
            if len(data := file.read(_LARGEST + 1)) > _LARGEST:
                raise UsageError(f"{path} is too long to be shown.")
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    return data.decode("utf-8-sig", errors="replace")


def _parsed(text: str) -> dict[str, Any]:
    try:
        plain = json.dumps(json5.loads(text))
        # The host's variables count as unset.
        plain = _WORKSPACE_FOLDER.sub(WORKSPACE, _HOST_VARIABLE.sub(r"\1", plain))
        settings = json.loads(plain)
        json.dumps(settings, ensure_ascii=False).encode()  # This refuses half of a \u pair.
    except (ValueError, RecursionError) as error:
        problem = str(error).replace("<string>:", "line ")
        raise UsageError(f"it is not valid JSON: {problem}.") from None
    if not isinstance(settings, dict):
        raise UsageError("it must hold a JSON object.")
    return settings


def _get(settings: dict[str, Any], key: str, kind: type) -> Any:
    value = settings.get(key) or kind()
    if not isinstance(value, kind) or (isinstance(value, str) and "\0" in value):
        raise UsageError(f'"{key}" must be {"text" if kind is str else "an object"}.')
    return value


def _table(settings: dict[str, Any], key: str) -> dict[str, str]:
    table = {name: value for name, value in _get(settings, key, dict).items() if value is not None}
    for name, value in table.items():
        if not (re.fullmatch(r"[\w.-]+", name) and isinstance(value, str) and value.isprintable()):
            raise UsageError(f'"{key}" must give a plain name one line of text, unlike {name!r}.')
    return table


def _lines(key: str, command: Any) -> list[str]:
    """The entries of an object run one after another, though the format lets them overlap."""
    if not command:
        return []
    if isinstance(command, dict):
        return [line for each in command.values() for line in _lines(key, each)]
    words = ["sh", "-c", command] if isinstance(command, str) else command
    if not (isinstance(words, list) and all(isinstance(word, str) for word in words)):
        raise UsageError(f'"{key}" must be text, a list of texts, or an object of those.')
    return [shlex.join(words)]


def _words(text: str) -> list[str]:
    return re.findall(r"[\w./-]+", text)


def _digests(folder: Folder, paths: Iterable[str]) -> dict[str, str]:
    """What is not a file of the workspace is passed over."""
    found = {}
    for path in set(map(os.path.normpath, paths)):
        if not (os.path.isabs(path) or is_apart(path)):
            with contextlib.suppress(OSError), folder.open(path) as file:
                digest = hashlib.file_digest(cast(io.BufferedReader, file), "sha256")
                found[path] = digest.hexdigest()
    return found
