"""What an index is, and what can be told from the address of a request to one."""

import base64
import contextlib
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from codeact_cli.config.hosts import HostRule, canonical

# Go uses no proxy for a loopback address, so the sandbox knows such an index by this name.
LOOPBACK_ALIAS = "loopback.invalid"
_PACKAGE_FILE = re.compile(
    r"/[\w.+!-]+[-_]\d[\w.+!-]*\.(whl|whl\.metadata|tar\.gz|tar\.bz2|zip|tgz|crate|gem|conda|jar|pom)$"
    r"|/[\w-]+/\d[\w.+-]*/download$|/@v/v\d+\.\d+\.\d[\w.+-]*\.(zip|mod)$"
)
# Such a page of a registry may give out the caller's own login.
_ABOUT_ACCOUNT = re.compile(r"/+(auth(/|$)|-/)")
_GO_REQUEST = re.compile(r"/@v/|/@latest|/lookup/")


class Index(NamedTuple):
    folder: str  # an address, under which the login may be used
    authorization: str = ""  # the header's value
    is_unverified: bool = False  # The user's settings say not to check its certificate.

    @property
    def host(self) -> HostRule | None:
        return host_of(self.folder)

    def holds(self, path: str) -> bool:
        is_within = f"{path}/".startswith(path_of(self.folder).rstrip("/") + "/")
        return is_within and not _ABOUT_ACCOUNT.match(self.inner(path))

    def inner(self, path: str) -> str:
        return path.removeprefix(path_of(self.folder).rstrip("/"))


def index_at(address: str, authorization: str = "") -> Index:
    """An index keeps its files beside its pages, so its folder is the one above those."""
    with contextlib.suppress(ValueError):
        if (url := urlsplit(address)).username and not authorization:
            authorization = basic(unquote(url.username), unquote(url.password or ""))
    folder = re.sub(r"/(\+?simple|index)/?$", "/", without_login(address).partition("?")[0])
    return Index(re.sub(r"^\w+\+(?=http)", "", folder), authorization)


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def host_of(address: str) -> HostRule | None:
    """Return the host of an http or https address, which may follow a prefix such as `git+`."""
    with contextlib.suppress(ValueError):
        url = urlsplit(address)
        if default_port := {"http": 80, "https": 443}.get(url.scheme.rpartition("+")[2]):
            return HostRule(canonical(url.hostname or ""), url.port or default_port)
    return None


def path_of(address: str) -> str:
    return unquote(urlsplit(address).path)


def without_login(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]+@", "", text)


def is_package_file(path: str) -> bool:
    """Whether it is one version of a package, which an index never changes."""
    return bool(_PACKAGE_FILE.search(path)) and "SNAPSHOT" not in path


def is_for_go(path: str) -> bool:
    return bool(_GO_REQUEST.search(path))


def go_paths_in(text: str) -> set[str]:
    """Return the paths within a proxy at which the modules of a go.sum or a go.mod are."""
    found = re.findall(r"(?m)^\s*(?:require |.*=> )?(\S+\.\S+) (v\d[^\s/]*)", text)

    def escaped(name: str) -> str:
        return re.sub("[A-Z]", lambda capital: "!" + capital[0].lower(), name)

    return {
        escaped(ending)
        for module, version in dict.fromkeys(found)
        for ending in (
            *(f"/{module}/@v/{version}.{kind}" for kind in ("info", "mod", "zip")),
            f"/lookup/{module}@{version}",
        )
    }
