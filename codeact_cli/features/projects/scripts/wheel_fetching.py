"""The steps for Python that have the network. None runs any code of a package."""

from __future__ import annotations

import base64
import hashlib
import os
import re
import shutil
import ssl
import sys
import tempfile
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, parse_qs, quote, unquote, urlsplit

from .job import INPUT, OUTPUT, SCRATCH, TOOL_CACHE, Job, StepError, find_uv, run, serve

# uv's --no-build would quietly choose an old version that has a wheel over a new one that has not.
# So uv may build, but only with this Python, which does nothing but say what it is.
_INERT = (
    "import os, sys; sys.flags.isolated and b'get_interpreter_info' in "
    "open('/proc/self/cmdline', 'rb').read() or os._exit(99)\n"
)


class NeedsBuildError(Exception):
    """Only building it tells what this package depends on. Its arguments are name and version."""


class Resolver:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._python = SCRATCH / "inert/bin/python"
        run(job["python"] or sys.executable, "-m", "venv", "--without-pip", SCRATCH / "inert")
        (next(SCRATCH.glob("inert/lib/*/site-packages")) / "inert.pth").write_text(_INERT)
        os.environ.update(_index_variables(job["indexes"], "UV", str(INPUT)))
        self.problems: list[str] = []
        self.missing: list[str] = []

    def resolve(self) -> list[dict[str, str]]:
        """As much as can be had."""
        job, wanted = self._job, self._job["requirements"]
        locked = [x for x in job["constraints"] if x.partition("==")[0] not in job["unbuildable"]]
        if not isinstance(packages := self._attempt(wanted, locked), str):
            return packages
        wanted = self._those_that_fit([], wanted)
        if not isinstance(packages := self._attempt(wanted, locked), str):
            return packages
        self.problems.append(f"the locked versions were not used: {packages}")
        return self._compile(wanted, [])

    def source_of(self, name: str, version: str) -> dict[str, str]:
        """Told that it depends on nothing, uv finds the package without building it."""
        config = SCRATCH / "uv.toml"
        config.write_text(f'[[dependency-metadata]]\nname = "{name}"\n')
        return self._compile([f"{name}=={version}"], [], "--config-file", str(config))[0]

    def _those_that_fit(self, accepted: list[str], more: list[str]) -> list[str]:
        if not isinstance(cause := self._attempt([*accepted, *more], []), str):
            return [*accepted, *more]
        if len(more) == 1:
            self.missing += more
            self.problems.append(f"{more[0]} is missing: {cause}")
            return accepted
        half = len(more) // 2
        return self._those_that_fit(self._those_that_fit(accepted, more[:half]), more[half:])

    def _attempt(self, wanted: list[str], locked: list[str]) -> list[dict[str, str]] | str:
        try:
            return self._compile(wanted, locked)
        except StepError as error:
            if source := re.search(
                r"Failed to (?:download and )?build `([\w.-]+)==([\w.+!]+)`", error.output
            ):
                raise NeedsBuildError(*source.groups()) from None
            if not re.search("No solution found|Failed to resolve dependencies for", error.output):
                raise
            cause = " ".join(error.output.partition("\n")[2].split()).removeprefix("cause: ")
            return re.sub(
                r",? (and you require [^,]*, )?we can conclude that your.*?ble", "", cause
            )[:300]

    def _compile(self, wanted: list[str], locked: list[str], *more: str) -> list[dict[str, str]]:
        job, lock = self._job, SCRATCH / "pylock.toml"
        lock.unlink(missing_ok=True)
        command = [find_uv(), "pip", "compile", "--quiet", "--python", str(self._python), *more]
        command += ["--no-build-isolation", "--cache-dir", str(TOOL_CACHE / "uv"), "-o", str(lock)]
        command += _index_options(job["indexes"])
        command += [f"--only-binary={name}" for name in job["unbuildable"]]
        lists = {"constraints": locked, "overrides": job["overrides"], "excludes": job["excluded"]}
        for name, lines in {**lists, "wanted": wanted}.items():
            (path := SCRATCH / f"{name}.txt").write_text("\n".join(lines), encoding="utf-8")
            command += [str(path)] if name == "wanted" else [f"--{name}={path}"] * bool(lines)
        run(*command, quiet=True)
        return list(map(_package, lock.read_text(encoding="utf-8").split("[[packages]]")[1:]))


def _package(entry: str) -> dict[str, str]:
    """Read without tomllib, which Python 3.9 lacks. A compiled wheel is the best of its files."""
    package = dict(re.findall(r'(?m)^(name|version) = "(.*)"', entry))
    files = re.findall(r'(url|path) = "([^"]+)"(?:.*sha256 = "(\w+)")?', entry)
    kind, place, checksum = max(
        files, key=lambda file: (file[1].endswith(".whl"), not file[1].endswith("-any.whl"))
    )
    address = place if kind == "url" else Path(os.path.normpath(SCRATCH / place)).as_uri()
    return {**package, "address": address, "sha256": checksum}


def _index_variables(indexes: Job, tool: str, *more_links: str) -> dict[str, str]:
    """An address may hold a login, and any user of the machine can read a command line."""

    def joined(places: list[str], separator: str) -> str:
        addresses = [Path(x).as_uri() if x.startswith("/") else x for x in filter(None, places)]
        return separator.join(re.sub(r"[\s,]", lambda m: quote(m[0]), x) for x in addresses)

    links = joined([*indexes["links"], *more_links], "," if tool == "UV" else " ")
    variables = {"FIND_LINKS": links}
    if not indexes["no_index"]:
        variables["INDEX_URL"] = joined([indexes["default"]], "")
        variables["EXTRA_INDEX_URL"] = joined(indexes["extra"], " ")
    return {f"{tool}_{name}": value for name, value in variables.items() if value}


def _index_options(indexes: Job) -> list[str]:
    options = [f"--trusted-host={each}" for each in indexes["insecure"]]
    return [*options, "--no-index"] if indexes["no_index"] else options


def _authorization(url: SplitResult) -> str:
    login = unquote(f"{url.username}:{url.password or ''}").encode()
    return f"Basic {base64.b64encode(login).decode()}"


def _open(address: str, indexes: Job) -> Any:
    url = urlsplit(address)
    host = url.netloc.rpartition("@")[2]
    request = urllib.request.Request(url._replace(netloc=host, fragment="").geturl())
    for index in map(
        urlsplit, [address, indexes["default"] or "", *indexes["extra"], *indexes["links"]]
    ):
        if (
            index.username is not None
            and index.netloc.endswith(f"@{host}")
            and index.scheme == url.scheme
        ):
            request.add_unredirected_header("Authorization", _authorization(index))
    context = ssl.create_default_context()
    if {host, url.hostname}.intersection(indexes["insecure"]):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as in uv and pip, for private authorities
    return urllib.request.urlopen(request, timeout=120, context=context)


def _lacks(index: str, name: str, indexes: Job) -> bool:
    try:
        _open(f"{index.rstrip('/')}/{name}/", indexes).close()
    except urllib.error.HTTPError as error:
        if error.code not in (401, 403, 404, 410):
            raise
        return True
    return False


def _without_the_absent(job: Job) -> tuple[Job, list[str]]:
    """uv would go on to another index for a package that its own does not give."""
    indexes, tied = job["indexes"], job["tied"]
    if not (indexes["extra"] or indexes["links"]):
        return job, []
    with ThreadPoolExecutor(8) as pool:
        lacks = pool.map(lambda name: _lacks(tied[name], name, indexes), tied)
        absent = [name for name, is_absent in zip(tied, lacks) if is_absent]
    return {**job, "excluded": [*job["excluded"], *absent]}, absent


def _download(address: str, target: Path, indexes: Job, sha256: str = "") -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    print(f"Downloading {target.name}")
    checksum = hashlib.sha256()
    with tempfile.NamedTemporaryFile(dir=target.parent) as file:
        with _open(address, indexes) as response:
            while data := response.read(1 << 20):
                checksum.update(data)
                file.write(data)
        if sha256 and checksum.hexdigest() != sha256:
            raise StepError(f"{target.name} does not have the checksum that its index gives")
        file.flush()
        os.chmod(file.name, 0o644)
        if not target.exists():
            os.link(file.name, target)


def _is_in_own_folder(address: str, indexes: Job) -> bool:
    """Only an index that is a folder may name a local file: here the user's logins are one."""
    given = [indexes["default"] or "http:", *indexes["extra"], *indexes["links"]]
    folders = [unquote(x.removeprefix("file://")) for x in given if x.startswith(("/", "file:"))]
    path = Path(os.path.normpath(unquote(urlsplit(address).path)))
    return any(map(path.is_relative_to, folders))


def _file_name(address: str) -> str:
    return os.path.basename(unquote(urlsplit(address).path))


def resolve(job: Job) -> object:
    print("Resolving dependencies")
    job, absent = _without_the_absent(job)
    resolver = Resolver(job)
    resolver.missing += absent
    resolver.problems += [f"left out {x}: {job['tied'][x]} does not give it" for x in absent]
    try:
        packages = resolver.resolve()
    except NeedsBuildError as needed:
        packages = [resolver.source_of(*needed.args)]
        if packages[0]["address"].endswith(".whl"):
            raise StepError(f"uv could not read {packages[0]['name']}") from None

    def obtain(package: dict[str, str]) -> dict[str, str]:
        # By address too: an index that a project named may claim any checksum.
        address, checksum = package["address"], package["sha256"]
        if not address.startswith(("http:", "https:")) and not _is_in_own_folder(
            address, job["indexes"]
        ):
            raise StepError(f"an index gives {address} for {package['name']}")
        changing = os.urandom(8).hex() if address.startswith("file:") and not checksum else ""
        folder = hashlib.sha256(f"{address} {checksum} {changing}".encode()).hexdigest()[:24]
        path = f"files/{folder}/{_file_name(address)}"
        if not (TOOL_CACHE / path).exists():
            _download(address, TOOL_CACHE / path, job["indexes"], checksum)
        return {"name": package["name"], "file": path}

    with ThreadPoolExecutor(8) as pool:
        remote = [each for each in packages if not each["address"].startswith(f"{INPUT.as_uri()}/")]
        files = list(pool.map(obtain, remote))
    return {
        "pins": [f"{package['name']}=={package['version']}" for package in packages],
        "wheels": [each["file"] for each in files if each["file"].endswith(".whl")],
        "sources": [each for each in files if not each["file"].endswith(".whl")],
        "problems": resolver.problems,
        "missing": resolver.missing,
    }


def archive(job: Job) -> object:
    """Of a requirement that has an address. A repository is never checked out here."""
    url = urlsplit(job["address"])
    options = {name: values[0] for name, values in parse_qs(url.fragment).items()}
    if not url.scheme.startswith("git+"):
        name = _file_name(job["address"])
        _download(job["address"], OUTPUT / name, job["indexes"], options.get("sha256", ""))
        return {"file": name, "folder": options.get("subdirectory", "")}
    path, _, revision = url.path.partition("@")
    clone = SCRATCH / "source/.git"
    server = f"{url.scheme[4:]}://{url.netloc.rpartition('@')[2]}"
    if url.username is not None:  # which must be neither on a command line nor in the clone
        os.environ.update(GIT_CONFIG_COUNT="1", GIT_CONFIG_KEY_0=f"http.{server}.extraHeader")
        os.environ["GIT_CONFIG_VALUE_0"] = f"Authorization: {_authorization(url)}"
    run("git", "clone", "--bare", "--", server + path, clone)
    shutil.make_archive(str(OUTPUT / "repository"), "tar", SCRATCH, "source")
    folder = options.get("subdirectory", "")
    return {"file": "repository.tar", "folder": folder, "revision": revision or "HEAD"}


def interpreter(job: Job) -> object:
    os.environ.update({"UV_PYTHON_DOWNLOADS": "manual", **job["settings"]})
    os.environ.update(UV_PYTHON_INSTALL_DIR=job["folder"], UV_HTTP_RETRIES="1")
    run(find_uv(), "python", "install", "--no-bin", job["request"])
    return str(max(Path(job["folder"]).glob("cpython-*/bin/python3")).resolve())


def uv_itself(job: Job) -> None:
    os.environ.update(_index_variables(job["indexes"], "PIP"))
    options = ["--only-binary=:all:", "--no-deps", f"--target={OUTPUT}"]
    run(sys.executable, "-m", "pip", "install", *options, *_index_options(job["indexes"]), "uv")


if __name__ == "__main__":
    serve(globals())
