"""Reads the user's own settings for each package manager, and parts the logins from the rest.

The sandbox's tools get the rest as their own files, so their rules of priority hold. A file in the
workspace never counts as one of the user's.
"""

import base64
import configparser
import contextlib
import functools
import html
import json
import netrc
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

import tomli_w

from codeact_cli.features.projects.indexes.addresses import (
    LOOPBACK_ALIAS,
    Index,
    basic,
    go_paths_in,
    host_of,
    index_at,
    without_login,
)
from codeact_cli.features.projects.project_files import Part, ProjectFiles, value_at
from codeact_cli.sandbox.spec import SandboxSpec, mount
from codeact_cli.workspace.folder import Folder

_OF_UV = ("index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy")
_UV_VARIABLES = """UV_DEFAULT_INDEX UV_INDEX_URL UV_INDEX UV_EXTRA_INDEX_URL UV_FIND_LINKS
    UV_INDEX_STRATEGY"""
_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO")
_ADDRESS = re.compile(r"""https?://[^\s,|"'<>]+""")
_NPM_VARIABLE = re.compile(r"\$\{(\w*NPM\w*|NODE_AUTH_TOKEN)\}")
_MAVEN_PROXY = "<proxy><host>127.0.0.1</host><port>$PROXY_PORT</port></proxy>"
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, SyntaxError, configparser.Error)


class IndexSettings:
    """This does blocking I/O. It is for one workspace, whose `parts` may name more indexes."""

    def __init__(self, workspace: Path, parts: Sequence[Part]) -> None:
        self._workspace = workspace
        self._home = Path(os.path.expanduser("~"))
        self._config = Path(os.environ.get("XDG_CONFIG_HOME") or self._home / ".config")
        self.indexes: list[Index] = []
        self.spec = SandboxSpec()  # has no login
        self.bundles = [path for name in _BUNDLES if (path := os.environ.get(name))]
        self.conda_channel = "conda-forge"
        self._by_name: dict[str, str] = {}  # logins for cargo's and Maven's named registries
        self._npm: dict[str, str] = {}
        self._bundler: dict[str, str] = {}
        self._unverified: list[str] = []
        self.unreadable: dict[str, str] = {}  # why not, by language
        readers = {
            "Python": self._python,
            "Rust": self._cargo,
            "Node": self._node,
            "Go": self._go,
            "Java": self._maven,
            "Ruby": self._ruby,
            "conda": self._conda,
        }
        for language, read in readers.items():
            try:
                read()
            except _MALFORMED as error:  # Its words might quote a login.
                self.unreadable[language] = type(error).__name__
        self.of_project: list[Index] = []  # those that it names, for which the user has a login
        self.go_paths: set[str] = set()  # of the modules that it lists
        self.projects_registries: dict[str, str] = {}  # of npm
        users_files = ProjectFiles(Folder(workspace))  # A file with a login may be hidden.
        for part in parts:
            with contextlib.suppress(*_MALFORMED):
                self._read_project(Part(part.ecosystem, part.root, users_files))

    def _read_project(self, part: Part) -> None:
        if part.ecosystem.language == "Go":
            self.go_paths |= go_paths_in(part.text_of([*part.declarations, *part.locks]))
        own = _npm_settings(part.files.text(f"{part.root}/.npmrc"))
        self.projects_registries |= _registries_in(own)
        for address, login in self._addresses_in(part):
            index = self._index(address, login)
            is_safe = index.folder.startswith(("https:", "http://127.0.0.1:", "http://localhost:"))
            if index.authorization and is_safe:
                self.of_project.append(index)

    @property
    def projects_spec(self) -> SandboxSpec:
        """A sandbox that lacked the registries of a hidden .npmrc would use the public one."""
        return SandboxSpec(files=_npm_files(_registries_in(self._npm) | self.projects_registries))

    def _addresses_in(self, part: Part) -> Iterator[tuple[str, str]]:
        files, root = part.files, part.root
        project = files.table(f"{root}/pyproject.toml")
        for key in ("tool.uv.index", "tool.poetry.source", "tool.pdm.source"):
            for index in value_at(project, key) or []:
                yield index.get("url", ""), _login_in_variables(index.get("name", ""))
        for name, registry in (
            files.table(f"{root}/.cargo/config.toml").get("registries", {}).items()
        ):
            yield registry.get("index", ""), self._by_name.get(_as_variable(name), "")
        options = r"""(?m)^\s*(?:-i|--(?:extra-)?index-url|source)[ =(]+["']?(http[^\s"']+)"""
        for address in re.findall(options, part.text_of(part.declarations)):
            yield address, ""
        # The project may take only npm's own variables from the user's environment.
        text = _NPM_VARIABLE.sub(lambda x: os.environ.get(x[1], x[0]), files.text(f"{root}/.npmrc"))
        own = {key: value for key, value in _npm_settings(text).items() if "${" not in value}
        for address in _registries_in(own).values():
            yield address, _npm_login({**self._npm, **own}, address)
        if pom := files.data(f"{root}/pom.xml"):
            for repository in ElementTree.fromstring(pom).iterfind(".//{*}repository"):
                name = repository.findtext("{*}id", "")
                yield repository.findtext("{*}url", ""), self._by_name.get(name, "")

    def _index(self, address: str, login: str = "") -> Index:
        index = index_at(address, login)
        if not (host := index.host):
            return Index("")
        login = index.authorization or self._bundler.get(host.pattern) or self._netrc(host.pattern)
        is_unverified = bool({host.pattern, str(host)}.intersection(self._unverified))
        return Index(index.folder, login, is_unverified)

    def _add(self, address: str, login: str = "") -> None:
        if (index := self._index(address, login)).host:
            self.indexes.append(index)

    def _give(self, files: dict[str, str], **variables: str) -> None:
        files = {path: without_login(text) for path, text in files.items()}
        variables = {name: without_login(value) for name, value in variables.items() if value}
        self.spec |= SandboxSpec(files=files, variables=variables)

    # Each tool

    def _python(self) -> None:
        """pip and uv do not read each other's settings, but the model may type either."""
        pip, uv, environ = self._pip_settings(), self._uv_settings(), os.environ
        self.bundles += filter(None, [pip.get("cert")])
        self._unverified += (
            f"{pip.get('trusted-host', '')} {environ.get('UV_INSECURE_HOST', '')}".split()
        )
        self._unverified += uv.get("allow-insecure-host", [])
        variables = {name: environ[name] for name in _UV_VARIABLES.split() if environ.get(name)}
        uv = {key: uv[key] for key in _OF_UV if key in uv}
        links = [*pip.get("find-links", "").split(), *uv.get("find-links", [])]
        links += filter(None, variables.pop("UV_FIND_LINKS", "").split(","))
        uv["find-links"] = [link for link in links if host_of(link) or self._share_folder(link)]
        if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
            uv["no-index"] = True

        named = [*uv.get("index", [])]
        for words in (variables.get(name, "").split() for name in ("UV_INDEX", "UV_DEFAULT_INDEX")):
            pairs = (re.fullmatch(r"([\w-]+)=(.+)", word) for word in words)
            named += [{"name": pair[1], "url": pair[2]} for pair in pairs if pair]
        for index in named:
            self._add(index["url"], _login_in_variables(index.get("name", "")))
            index.pop("authenticate", None)
        defaults = [variables.get(name, "") for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")]
        defaults += [each["url"] for each in named if each.get("default")]
        default = next(iter(_ADDRESS.findall(" ".join([*defaults, uv.get("index-url", "")]))), "")
        if not default and "index-url" in pip:
            uv["index-url"] = pip["index-url"]
        if extra := pip.get("extra-index-url", "").split():
            uv["extra-index-url"] = [*uv.get("extra-index-url", []), *extra]
            uv.setdefault("index-strategy", "unsafe-best-match")  # as pip merges them
        pip = {
            "index-url": pip.get("index-url", default),
            "extra-index-url": " ".join(extra),
            "find-links": " ".join(uv["find-links"]),
            "no-index": "true" if uv.get("no-index") else "",
        }
        pip_file = "[global]\n" + "".join(f"{k} = {v}\n" for k, v in pip.items() if v)
        files = {"~/.config/uv/uv.toml": tomli_w.dumps(uv), "~/.config/pip/pip.conf": pip_file}
        for address in _ADDRESS.findall(" ".join([*files.values(), *variables.values()])):
            self._add(address)
        self._give(files, PDM_PYPI_URL=pip["index-url"], **variables)

    def _pip_settings(self) -> dict[str, str]:
        folders = [Path("/etc/xdg/pip"), Path("/etc"), self._home / ".pip", self._config / "pip"]
        folders.append(self._home / "Library/Application Support/pip")
        paths = [folder / "pip.conf" for folder in folders]
        named = os.environ.get("PIP_CONFIG_FILE")
        parser = configparser.RawConfigParser(strict=False)
        for path in [] if named == os.devnull else [*paths, *([Path(named)] if named else [])]:
            parser.read_string(self._text(path))
        sections = filter(parser.has_section, ("global", "install"))
        options = [item for section in sections for item in parser.items(section)]
        options += [(name[4:], value) for name, value in os.environ.items() if name[:4] == "PIP_"]
        return {name.lower().replace("_", "-"): value for name, value in options if value}

    def _uv_settings(self) -> dict[str, Any]:
        named = os.environ.get("UV_CONFIG_FILE")
        paths = [Path(named)] if named else [Path("/etc/uv/uv.toml"), self._config / "uv/uv.toml"]
        merged: dict[str, Any] = {}
        for table in map(self._toml, paths):
            merged |= table | table.get("pip", {})
        return merged

    def _share_folder(self, link: str) -> bool:
        path = Path(unquote(link.removeprefix("file://")))
        if can_share := path.is_absolute() and self._is_outside(path) and path.is_dir():
            self.spec |= mount(path, str(path))
        return can_share

    def _cargo(self) -> None:
        folder = Path(os.environ.get("CARGO_HOME") or self._home / ".cargo")
        config = self._toml(folder / "config.toml") or self._toml(folder / "config")
        logins = self._toml(folder / "credentials.toml") or self._toml(folder / "credentials")
        registries = config.get("registries", {})
        for name, table in (*registries.items(), *logins.get("registries", {}).items()):
            self._by_name[_as_variable(name)] = table.get("token", "")
        indexes = {name: each["index"] for name, each in registries.items() if "index" in each}
        for variable, value in os.environ.items():
            if match := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_TOKEN", variable):
                self._by_name[match[1]] = value
            elif match := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", variable):
                indexes[match[1].lower().replace("_", "-")] = value
        for name, address in indexes.items():
            self._add(address, self._by_name.get(_as_variable(name), ""))
        for source in (sources := config.get("source", {})).values():
            self._add(source.get("registry", ""))
        own = {
            "source": sources,
            "registries": {name: {"index": address} for name, address in indexes.items()},
            "registry": {"global-credential-providers": ["cargo:token"]},
        }
        # cargo wants a token before it asks a private registry. The gateway replaces this one.
        tokens = {f"CARGO_REGISTRIES_{name}_TOKEN": "none" for name in self._by_name}
        self._give({"~/.cargo/config.toml": tomli_w.dumps(own)}, **tokens)

    def _node(self) -> None:
        given = {
            name[len("npm_config_") :].lower(): value
            for name, value in os.environ.items()
            if name.lower().startswith("npm_config_")
        }
        text = self._text(Path(given.get("userconfig", self._home / ".npmrc")))
        self._npm = _npm_settings(os.path.expandvars(text)) | given
        self.bundles += filter(None, [self._npm.get("cafile")])
        registries = _registries_in(self._npm)
        for address in registries.values():
            if self._npm.get("strict-ssl") == "false":
                self._unverified.append(str(host_of(address)))
            self._add(address, _npm_login(self._npm, address))
        # A login may be for a registry that only a project names.
        for folder in {key.partition(":_")[0] for key in self._npm if re.match("//.*:_", key)}:
            if not any(folder.rstrip("/") in address for address in registries.values()):
                self._add(f"https:{folder}", _npm_login(self._npm, f"https:{folder}"))
        self._give(_npm_files(registries))

    def _go(self) -> None:
        folders = (self._config, self._home / "Library/Application Support")
        text = "".join(self._text(folder / "go/env") for folder in folders)
        saved = dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
        names = ("GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB")
        variables = {name: os.environ.get(name) or saved.get(name, "") for name in names}
        for address in _ADDRESS.findall(variables["GOPROXY"]):
            self._add(address)
        proxies = without_login(variables["GOPROXY"])
        variables["GOPROXY"] = re.sub(
            r"//(localhost|127\.0\.0\.1)\b", f"//{LOOPBACK_ALIAS}", proxies
        )
        self._give({}, **variables)

    def _maven(self) -> None:
        text = self._text(self._home / ".m2/settings.xml") or "<settings/>"
        text = re.sub(r"\$\{env\.(\w+)\}", lambda x: html.escape(os.environ.get(x[1], "")), text)
        settings = ElementTree.fromstring(re.sub(r"\sxmlns=\S+?\"", "", text.strip(), count=1))
        for server in settings.iterfind("servers/server"):
            login = basic(server.findtext("username", ""), server.findtext("password", ""))
            self._by_name[server.findtext("id", "")] = login
        for tag in ("mirror", "repository", "pluginRepository"):
            for each in settings.iter(tag):
                self._add(each.findtext("url", ""), self._by_name.get(each.findtext("id", ""), ""))
        for profile in settings.iterfind("profiles/profile"):
            for properties in profile.findall("properties"):  # These often hold passwords.
                profile.remove(properties)
        kept = (each for each in settings if each.tag in ("mirrors", "profiles", "activeProfiles"))
        body = "".join(ElementTree.tostring(each, "unicode") for each in kept)
        own = f"<settings>{body}<proxies>\n{_MAVEN_PROXY}\n</proxies></settings>"
        self._give({"~/.m2/settings.xml": own})

    def _ruby(self) -> None:
        settings = self._yaml(self._home / ".bundle/config") | dict(os.environ)
        mirrors = {}
        for key, value in settings.items():
            if key.startswith("BUNDLE_MIRROR__"):
                mirrors[key] = str(value)
            elif key.startswith("BUNDLE_") and "__" in key:
                host = key.removeprefix("BUNDLE_").replace("___", "-").replace("__", ".").lower()
                user, _, password = str(value).partition(":")
                where = host_of(host)
                self._bundler[where.pattern if where else host] = basic(user, unquote(password))
        for address in mirrors.values():
            self._add(address)
        lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in mirrors.items())
        self._give({"~/.bundle/config": f"---\n{lines}"} if lines else {})

    def _conda(self) -> None:
        settings = self._yaml(self._home / ".condarc")
        if alias := os.environ.get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias"):
            self.conda_channel = f"{alias.rstrip('/')}/conda-forge"
            self._add(alias)
        own = {"channels": ["conda-forge"], **({"channel_alias": alias} if alias else {})}
        self._give({"~/.condarc": json.dumps(own)})

    # Files

    @functools.cached_property
    def _netrc_hosts(self) -> dict[str, Any]:
        path = Path(os.environ.get("NETRC") or self._home / ".netrc")
        with contextlib.suppress(OSError, netrc.NetrcParseError):
            return netrc.netrc(path).hosts if self._is_outside(path) else {}
        return {}

    def _netrc(self, host: str) -> str:
        names = (name for name in self._netrc_hosts if name.partition(":")[0] == host)
        user, _, password = self._netrc_hosts.get(next(names, ""), ("", "", ""))
        return basic(user, password) if user or password else ""

    def _is_outside(self, path: Path) -> bool:
        return not any(p.is_relative_to(self._workspace) for p in (path.absolute(), path.resolve()))

    def _text(self, path: Path) -> str:
        with contextlib.suppress(OSError):
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            return text if self._is_outside(path) else ""
        return ""

    def _toml(self, path: Path) -> dict[str, Any]:
        return tomllib.loads(self._text(path))

    def _yaml(self, path: Path) -> dict[str, Any]:
        if not (text := self._text(path)):
            return {}
        import yaml

        try:
            return dict(yaml.safe_load(text) or {})
        except yaml.YAMLError as error:
            raise ValueError from error


def _as_variable(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()


def _login_in_variables(index_name: str) -> str:
    for prefix in ("UV_INDEX", "POETRY_HTTP_BASIC"):
        user, password = (
            os.environ.get(f"{prefix}_{_as_variable(index_name)}_{part}", "")
            for part in ("USERNAME", "PASSWORD")
        )
        if user or password:
            return basic(user, password)
    return ""


def _npm_settings(text: str) -> dict[str, str]:
    return dict(re.findall(r"""(?m)^\s*([^#;=\s]+)\s*=\s*["']?(.*?)["']?\s*$""", text))


def _registries_in(settings: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in settings.items() if re.fullmatch("(@.+:)?registry", key)}


def _npm_files(registries: dict[str, str]) -> dict[str, str]:
    """Return the files that name these registries to npm, pnpm and both kinds of Yarn."""
    registries = {key: without_login(address) for key, address in registries.items()}
    scopes = {
        key[1:].partition(":")[0]: {"npmRegistryServer": address}
        for key, address in registries.items()
        if key != "registry"
    }
    hosts = (host_of(each) for each in registries.values() if each.startswith("http:"))
    yarn = {"npmScopes": scopes, "unsafeHttpWhitelist": [host.pattern for host in hosts if host]}
    default = registries.get("registry")
    return {
        "~/.npmrc": "".join(f"{key}={address}\n" for key, address in registries.items()),
        "~/.yarnrc": f"registry {json.dumps(default)}\n" if default else "",
        "~/.yarnrc.yml": json.dumps({**yarn, "npmRegistryServer": default} if default else yarn),
    }


def _npm_login(settings: dict[str, str], registry: str) -> str:
    """npm takes the login whose key is the longest start of the address."""
    place = without_login(registry).partition(":")[2].rstrip("/")
    while place.strip("/"):
        for prefix in (f"{place}/:", f"{place}:"):
            if token := settings.get(f"{prefix}_authToken"):
                return f"Bearer {token}"
            if encoded := settings.get(f"{prefix}_auth"):
                return f"Basic {encoded}"
            if password := settings.get(f"{prefix}_password"):
                user = settings.get(f"{prefix}username", "")
                return basic(user, base64.b64decode(password).decode())
        place = place.rpartition("/")[0]
    return ""
