"""The user's own settings for pip, uv, cargo and npm. No file in the workspace counts as one."""

import configparser
import contextlib
import functools
import netrc
import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from codeact_cli.config.hosts import HostRule, canonical
from codeact_cli.core.text import decoded

_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO")
_OF_NPM = re.compile(r"(@[^:]+:)?registry|(//.+:)?(_auth|_authToken|username|_password)|strict-ssl")


def host_of(address: str) -> HostRule | None:
    """Of an http or https address, which may follow a prefix such as `git+`."""
    with contextlib.suppress(ValueError):
        url = urlsplit(address)
        if default_port := {"http": 80, "https": 443}.get(url.scheme.rpartition("+")[2]):
            return HostRule(canonical(url.hostname or ""), url.port or default_port)
    return None


def without_login(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)


@dataclass
class PythonIndexes:
    default: str | None = None  # without it, uv's own
    extra: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    no_index: bool = False
    insecure: list[str] = field(default_factory=list)

    @property
    def addresses(self) -> list[str]:
        return [*filter(None, [self.default]), *self.extra, *self.links]


class IndexSettings:
    """Its members block, as they read files."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._home = Path(os.path.expanduser("~"))
        self._config = Path(os.environ.get("XDG_CONFIG_HOME") or self._home / ".config")

    @functools.cached_property
    def python(self) -> PythonIndexes:
        """uv's settings come before pip's."""
        pip, uv = self._pip, self._uv
        listed = [each for each in uv.get("index", []) if not each.get("explicit")]
        defaults = [
            *_words("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
            *(_named(each) for each in listed if each.get("default")),
            *filter(None, [uv.get("index-url"), pip.get("index-url")]),
        ]
        extra = [
            *_words("UV_INDEX", "UV_EXTRA_INDEX_URL"),
            *(_named(each) for each in listed if not each.get("default")),
            *uv.get("extra-index-url", []),
            *pip.get("extra-index-url", "").split(),
        ]
        links = [*os.environ.get("UV_FIND_LINKS", "").split(","), *uv.get("find-links", [])]
        links += pip.get("find-links", "").split()
        insecure = [*_words("UV_INSECURE_HOST"), *uv.get("allow-insecure-host", [])]
        return PythonIndexes(
            self._with_login(defaults[0]) if defaults else None,
            [self._with_login(each) for each in extra],
            [self._with_login(each) for each in links if host_of(each) or self.local_folder(each)],
            bool(uv.get("no-index"))
            or pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
            [*insecure, *pip.get("trusted-host", "").split()],
        )

    @functools.cached_property
    def cargo(self) -> dict[str, Any]:
        """The tables that say where crates come from, with the registries' tokens."""
        folder = Path(os.environ.get("CARGO_HOME") or self._home / ".cargo")
        config = self._toml(folder / "config.toml") or self._toml(folder / "config")
        logins = self._toml(folder / "credentials.toml") or self._toml(folder / "credentials")
        registries = config.get("registries", {})
        for name, login in logins.get("registries", {}).items():
            registries.setdefault(name, {}).update(login)
        for variable, value in os.environ.items():
            if match := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_(INDEX|TOKEN)", variable):
                known = {name.upper().replace("-", "_"): name for name in registries}
                name = known.get(match[1], match[1].lower().replace("_", "-"))
                registries.setdefault(name, {})[match[2].lower()] = value
        return {"source": config.get("source", {}), "registries": registries}

    @functools.cached_property
    def npm(self) -> dict[str, str]:
        return {name: value for name, value in self._npm.items() if _OF_NPM.fullmatch(name)}

    @property
    def addresses(self) -> list[str]:
        """Of all the indexes and registries that the user has chosen."""
        of_npm = [value for name, value in self.npm.items() if name.endswith("registry")]
        of_cargo = [each.get("index") for each in self.cargo["registries"].values()]
        of_cargo += [each.get("registry") for each in self.cargo["source"].values()]
        return [*self.python.addresses, *of_npm, *filter(None, of_cargo)]

    def read(self) -> object:
        """All of them at once, after which they no longer block."""
        return self.python, self.cargo, self.npm

    def as_users_own(self, index: str) -> str:
        """Return it with its login, if the user's settings for Python have it too."""
        own = {without_login(each).rstrip("/"): each for each in self.python.addresses}
        return own.get(index.rstrip("/"), index)

    def certificates(self) -> str:
        """Every authority that this machine or one of those tools has been told to trust."""
        import ssl

        paths = [ssl.get_default_verify_paths().cafile, *map(os.environ.get, _BUNDLES)]
        paths += [self._pip.get("cert"), self._npm.get("cafile")]
        text = "".join(self._text(Path(path)) for path in dict.fromkeys(paths) if path)
        found = re.findall(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", text)
        return "\n".join(dict.fromkeys(found))

    def local_folder(self, address: str) -> Path | None:
        path = Path(unquote(address.removeprefix("file://")))
        return path if path.is_absolute() and self._is_outside(path) and path.is_dir() else None

    def redact(self, text: str) -> str:
        """What a tool prints goes to the model, and could quote its settings."""
        tokens = [each.get("token") for each in self.cargo["registries"].values()]
        tokens += [value for name, value in self.npm.items() if "_" in name.rpartition(":")[2]]
        for token in tokens:
            text = text.replace(token, "***") if token and len(token) >= 8 else text
        return without_login(text)

    @functools.cached_property
    def _pip(self) -> dict[str, str]:
        folders = [Path("/etc/xdg/pip"), Path("/etc"), self._home / ".pip", self._config / "pip"]
        folders.append(self._home / "Library/Application Support/pip")
        paths = [folder / "pip.conf" for folder in folders]
        named = os.environ.get("PIP_CONFIG_FILE")
        parser = configparser.RawConfigParser(strict=False)
        for path in [] if named == os.devnull else [*paths, *([Path(named)] if named else [])]:
            with contextlib.suppress(configparser.Error):
                parser.read_string(self._text(path))
        sections = filter(parser.has_section, ("global", "install"))
        options = [item for section in sections for item in parser.items(section)]
        options += [(name[4:], value) for name, value in os.environ.items() if name[:4] == "PIP_"]
        return {name.lower().replace("_", "-"): value for name, value in options if value}

    @functools.cached_property
    def _uv(self) -> dict[str, Any]:
        named = os.environ.get("UV_CONFIG_FILE")
        paths = [Path(named)] if named else [Path("/etc/uv/uv.toml"), self._config / "uv/uv.toml"]
        merged: dict[str, Any] = {}
        for table in map(self._toml, paths):
            merged |= table | table.get("pip", {})
        return merged

    @functools.cached_property
    def _npm(self) -> dict[str, str]:
        given = {
            name[11:].lower().replace("_", "-"): value
            for name, value in os.environ.items()
            if name.lower().startswith("npm_config_")
        }
        text = os.path.expandvars(self._text(Path(given.get("userconfig", self._home / ".npmrc"))))
        return dict(re.findall(r"""(?m)^\s*([^#;=\s]+)\s*=\s*["']?(.*?)["']?\s*$""", text)) | given

    def _with_login(self, index: str) -> str:
        """An index is `URL` or `name=URL`. Its login is in uv's variables or in .netrc."""
        named = re.fullmatch(r"([\w-]+)=(.+)", index)
        address = named[2] if named else index
        if not (rule := host_of(address)) or urlsplit(address).password:
            return address
        prefix = f"UV_INDEX_{named[1].upper().replace('-', '_')}" if named else "UV_INDEX"
        user, password = (os.environ.get(f"{prefix}_{x}", "") for x in ("USERNAME", "PASSWORD"))
        path = Path(os.environ.get("NETRC") or self._home / ".netrc")
        if not (user or password) and self._is_outside(path):
            with contextlib.suppress(OSError, netrc.NetrcParseError, KeyError):
                user, _, password = netrc.netrc(path).hosts[rule.pattern]
        if not (user or password):
            return address
        login = f"{quote(user, safe='')}:{quote(password or '', safe='')}"
        return without_login(address).replace("://", f"://{login}@", 1)

    def _is_outside(self, path: Path) -> bool:
        return not any(p.is_relative_to(self._workspace) for p in (path.absolute(), path.resolve()))

    def _text(self, path: Path) -> str:
        with contextlib.suppress(OSError):
            return decoded(path.read_bytes()) if self._is_outside(path) else ""
        return ""

    def _toml(self, path: Path) -> dict[str, Any]:
        with contextlib.suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(self._text(path))
        return {}


def _words(*variables: str) -> list[str]:
    return [word for variable in variables for word in os.environ.get(variable, "").split()]


def _named(index: dict[str, Any]) -> str:
    return f"{index.get('name', 'unnamed')}={index['url']}"
