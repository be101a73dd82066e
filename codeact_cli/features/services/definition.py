"""Reads a project's services. Only the keys that are named here ever leave this module."""

import contextlib
import io
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import dotenv
import yaml

from codeact_cli.core.errors import UsageError
from codeact_cli.core.text import decoded, one_line
from codeact_cli.workspace.folder import Folder, walk
from codeact_cli.workspace.secrets import example_of
from codeact_cli.workspace.survey import is_apart

INIT_FOLDER = "/docker-entrypoint-initdb.d"
_MOST_SERVICES = 12
_LARGEST_FILES = 64 * 1024**2  # for one service, together
_MOST_PORTS = 20
_MOST_CHARACTERS = 1_000_000
_OF_APPLICATION = re.compile(r".*/(app|code|src|workspaces?)")  # where its code is mounted
_USED = {"image", "environment", "env_file", "command", "entrypoint", "ports", "expose"}
_USED |= {"healthcheck", "depends_on", "volumes", "hostname", "container_name", "networks"}
_HARMLESS = {"restart", "labels", "logging", "platform", "tty", "stdin_open", "links", "shm_size"}
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,62}", re.ASCII)
_PORT = re.compile(r"(?:.*?:)??(?:(\d{1,5}):)?(\d{1,5})(?:/tcp)?")
_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)(?:(:?)([-?+])((?:[^{}]|\{[^{}]*\})*))?\})")
_EXPRESSION = re.compile(r"\$\{\{(.*?)\}\}")


@dataclass(frozen=True)
class Service:
    name: str
    image: str
    aliases: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    command: tuple[str, ...] = ()
    entrypoint: tuple[str, ...] = ()
    published: Mapping[int, int] = field(default_factory=dict)  # to its own ports
    exposed: tuple[int, ...] = ()
    health_test: tuple[str, ...] = ()  # as Docker takes it
    needs: tuple[str, ...] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)  # copies, by their paths in it


@dataclass(frozen=True)
class Definition:
    path: str
    services: tuple[Service, ...]
    left_out: tuple[str, ...] = ()  # services and keys, in words


class _TextLoader(yaml.SafeLoader):
    """Leaves numbers as text, since YAML would take 22:22 for one of base sixty."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in each if tag.endswith((":merge", ":null"))]
        for first, each in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def read_definition(folder: Folder, path: str) -> Definition:
    """This does blocking I/O."""
    try:
        top = yaml.load(_text(folder, path), _TextLoader) or {}
        if "jobs" in top:
            return _Reader(folder, path).of_workflow(top)
        override = re.sub(r"\.(ya?ml)$", r".override.\1", path)
        more = yaml.load(_text(folder, override), _TextLoader) or {}
        return _Reader(folder, path).of_compose(top, more)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = one_line(str(error), 300)
    except (TypeError, AttributeError, KeyError):
        cause = "a setting has the wrong form"
    raise UsageError(f"The services of {path} cannot be read: {cause}. Mend the file.")


class _Reader:
    def __init__(self, folder: Folder, path: str) -> None:
        self._folder, self._path = folder, path
        self._left_out: list[str] = []
        self._variables: dict[str, str] = {}
        self._is_workflow = False
        self._characters = 0

    def of_compose(self, top: dict[str, Any], override: dict[str, Any]) -> Definition:
        self._variables = self._dotenv(".env")
        self._left_out += ["include"] if "include" in top else []
        tables = dict(top.get("services") or {})
        for name, more in (override.get("services") or {}).items():
            own = tables.get(name) or {}
            tables[name] = {**own, **more}
            tables[name]["environment"] = self._environment(own) | self._environment(more)
            for key in ("ports", "volumes"):
                tables[name][key] = [*(own.get(key) or ()), *(more.get(key) or ())]
        return self._definition(tables)

    def of_workflow(self, top: dict[str, Any]) -> Definition:
        """Of the jobs that have services, the first that seems to run tests is taken."""
        jobs = {name: job for name, job in top["jobs"].items() if job.get("services")}
        job = jobs[min(jobs, key=lambda name: "test" not in name)] if jobs else {}
        matrix = (job.get("strategy") or {}).get("matrix")
        self._is_workflow = True
        for name, values in matrix.items() if isinstance(matrix, dict) else ():
            if isinstance(values, list) and values and isinstance(values[0], str):
                self._variables[f"matrix.{name}"] = values[0]
        for name, value in {**(top.get("env") or {}), **(job.get("env") or {})}.items():
            self._variables[f"env.{name}"] = self._expanded(value)
        tables = {}
        for name, table in job.get("services", {}).items():
            tables[name] = {key: table[key] for key in ("image", "ports") if key in table}
            tables[name]["environment"] = table.get("env")
            if test := re.search(
                r"--health-cmd[ =]+(\"[^\"]*\"|'[^']*'|\S+)", table.get("options", "")
            ):
                tables[name]["healthcheck"] = {"test": shlex.split(test[1])[0]}
        return self._definition(tables)

    def _definition(self, tables: dict[str, Any]) -> Definition:
        services = []
        for name, table in tables.items():
            if self._is_application(table):
                self._left_out.append(f"{name}, which runs the project's own code")
            elif table.get("image") and not table.get("profiles"):
                services.append(self._service(name, table))
            elif not table.get("image"):
                self._left_out.append(f"{name}, which names no image")
        if len(services) > _MOST_SERVICES:
            raise ValueError(f"there are more than {_MOST_SERVICES}")
        return Definition(self._path, tuple(services), tuple(self._left_out))

    def _is_application(self, table: dict[str, Any]) -> bool:
        return "build" in table or any(
            source == "." or _OF_APPLICATION.fullmatch(target)
            for source, target in self._binds(table)
        )

    def _service(self, name: str, table: dict[str, Any]) -> Service:
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name} is no name for a host")
        unused = table.keys() - _USED - _HARMLESS
        self._left_out += [f"{name}.{key}" for key in sorted(unused) if not key.startswith("x-")]
        ports = [self._port(each) for each in (table.get("ports") or [])[:_MOST_PORTS]]
        exposed = [self._port(each) for each in (table.get("expose") or [])[:_MOST_PORTS]]
        check = table.get("healthcheck") or {}
        test = () if check.get("disable") == "true" else check.get("test") or ()
        return Service(
            name.lower(),
            self._expanded(table["image"]).removesuffix(":"),
            tuple(x.lower() for x in self._aliases(table) if _NAME.fullmatch(x)),
            {key: self._expanded(value) for key, value in self._environment(table).items()},
            self._words(table.get("command")),
            self._words(table.get("entrypoint")),
            dict(filter(None, ports)),
            tuple(port[1] for port in exposed if port),
            self._words(["CMD-SHELL", test] if isinstance(test, str) else test),
            tuple(self._expanded(each).lower() for each in table.get("depends_on") or ()),
            self._files(name, table),
        )

    def _aliases(self, table: dict[str, Any]) -> Iterator[str]:
        yield from (self._expanded(table.get(key)) for key in ("hostname", "container_name"))
        networks = table.get("networks")
        for network in networks.values() if isinstance(networks, dict) else ():
            yield from self._words((network or {}).get("aliases"))

    def _environment(self, table: dict[str, Any]) -> dict[str, str]:
        """Return the values as they are written, with their variables yet to be filled in."""
        found: dict[str, str] = {}
        files = table.get("env_file") or []
        for file in [files] if isinstance(files, str) else files:
            values = self._dotenv(self._expanded(file["path"] if isinstance(file, dict) else file))
            found |= {name: value.replace("$", "$$") for name, value in values.items()}
        given = table.get("environment") or {}
        if isinstance(given, list):
            pairs = (each.partition("=") for each in given)
            given = {name: value if has_value else None for name, has_value, value in pairs}
        for name, value in given.items():
            if value is not None or name in self._variables:
                found[name] = f"${{{name}}}" if value is None else value
        return found

    def _port(self, written: Any) -> tuple[int, int] | None:
        """Return the published port and the service's own, unless it is a range or for UDP."""
        if isinstance(written, dict):
            numbers = (self._expanded(written.get(key)) for key in ("published", "target"))
            written = f"{':'.join(numbers)}/{self._expanded(written.get('protocol')) or 'tcp'}"
        if not (match := _PORT.fullmatch(text := self._expanded(written))) or "-" in text:
            return None
        own, published = int(match[2]), int(match[1] or 0)
        return (published or own, own) if max(own, published) < 65536 and own else None

    def _binds(self, table: dict[str, Any]) -> Iterator[tuple[str, str]]:
        """Yield each mount of a path. A named volume needs none, as no data lasts."""
        for volume in table.get("volumes") or ():
            if isinstance(volume, dict):
                source, target = (self._expanded(volume.get(x)) for x in ("source", "target"))
            else:
                source, target, *_ = [*self._expanded(volume).split(":"), ""]
            if target and source.startswith((".", "/", "~")):
                yield self._beside_file(source), os.path.normpath(f"/{target.lstrip('/')}")

    def _files(self, name: str, table: dict[str, Any]) -> dict[str, bytes]:
        """Copy single files and first scripts. Any other folder may hold the user's own data."""
        sources: dict[str, str] = {}
        for source, target in self._binds(table):
            if target == INIT_FOLDER:
                with contextlib.suppress(OSError):
                    for path, _, _ in walk(self._folder, lambda _: False, source):
                        sources[f"{target}/{os.path.basename(path)}"] = path
            else:
                sources[target] = source
        files, room = {}, _LARGEST_FILES
        for target, source in sources.items():
            try:
                with _open(self._folder, source) as file:
                    files[target] = file.read(room + 1)
            except OSError:
                self._left_out.append(f"{name}'s mount of {source}")
            else:
                if (room := room - len(files[target])) < 0:
                    raise ValueError(f"the files of {name} are over {_LARGEST_FILES >> 20} MB")
        return files

    def _dotenv(self, path: str) -> dict[str, str]:
        """A hidden file is never read. Its example stands in for it."""
        path = self._beside_file(path)
        text = _text(self._folder, path) or _text(
            self._folder, example_of(path, self._folder) or ""
        )
        found: dict[str, str] = {}
        for name, value in dotenv.dotenv_values(
            stream=io.StringIO(text), interpolate=False
        ).items():
            found[name] = self._filled_in(value or "", found)
        return found

    def _beside_file(self, path: str) -> str:
        return os.path.normpath(os.path.join(os.path.dirname(self._path), path))

    def _words(self, written: Any) -> tuple[str, ...]:
        if isinstance(written, str):
            return tuple(shlex.split(self._expanded(written)))
        return tuple(map(self._expanded, written or ()))

    def _expanded(self, written: Any) -> str:
        if not isinstance(written := written or "", str):
            raise TypeError
        if self._is_workflow:
            return _EXPRESSION.sub(self._value_of_expression, self._counted(written))
        return self._filled_in(written, self._variables)

    def _value_of_expression(self, match: re.Match[str]) -> str:
        return self._counted(self._variables.get(match[1].strip(), ""))

    def _filled_in(self, text: str, variables: Mapping[str, str]) -> str:
        """Expand as Compose does, but never from the host's own environment, which has secrets."""

        def value_of(match: re.Match[str]) -> str:
            dollar, bare, name, colon, operator, word = match.groups()
            value = variables.get(bare or name)
            is_set = bool(value) if colon else value is not None
            if operator == "+":
                return self._filled_in(word, variables) if is_set else ""
            if operator == "-" and not is_set:
                return self._filled_in(word, variables)
            return self._counted(dollar or value or "")

        return _VARIABLE.sub(value_of, self._counted(text))

    def _counted(self, text: str) -> str:
        """With variables and YAML's aliases, a small file can stand for any amount of text."""
        self._characters += len(text) + 1
        if self._characters > _MOST_CHARACTERS:
            raise ValueError(f"its settings come to over {_MOST_CHARACTERS:,} characters")
        return text


def _open(folder: Folder, path: str) -> BinaryIO:
    """The user's own .git and .venv are not the sandbox's, and may hold logins."""
    if is_apart(os.path.relpath(os.path.realpath(folder.root / path), folder.root)):
        raise PermissionError(path)
    return folder.open(path)


def _text(folder: Folder, path: str) -> str:
    with contextlib.suppress(OSError), _open(folder, path) as file:
        return decoded(file.read(1024**2))
    return ""
