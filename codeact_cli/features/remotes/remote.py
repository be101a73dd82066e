"""One of the user's remotes, which the host reaches with the user's own git."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from codeact_cli.config.hosts import HostRule
from codeact_cli.core.text import printable, shorten
from codeact_cli.core.threads import in_thread
from codeact_cli.features.remotes.host_programs import HostPrograms, Printed, RemoteError
from codeact_cli.git import commits, files, state
from codeact_cli.git.private_repository import PrivateRepository
from codeact_cli.git.repository_change import Side
from codeact_cli.git.settings import without_logins
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.workspace.repository import Repository

_PORTS = {"https": 443, "http": 80, "git": 9418}
_ONLY_OBJECTS = (
    *("--quiet", "--no-tags", "--no-prune", "--refmap=", "--no-write-fetch-head", "--no-auto-gc"),
    *("--no-recurse-submodules", "--stdin"),
)
_ONLY_THESE = ("--porcelain", "--no-verify", "--no-follow-tags", "--recurse-submodules=no")
_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"


class Listing(NamedTuple):
    refs: dict[str, str]
    head: str  # the ref of the default branch, if the remote names one


class Update(NamedTuple):
    """An empty id stands for no ref."""

    ref: str
    old: str
    new: str


class Remote:
    def __init__(
        self, name: str, private: PrivateRepository, user: Repository, sandbox: Sandbox
    ) -> None:
        """This does blocking I/O."""
        self.name, self.private, self.user = name, private, user
        self.programs = HostPrograms(sandbox)
        self._sandbox, self._exchange = sandbox, sandbox.exchange
        self._fetch_url = user.text("remote", "get-url", "--", name)
        self._push_urls = user.text("remote", "get-url", "--push", "--all", "--", name).splitlines()
        if not self._fetch_url or name.startswith("-"):
            raise RemoteError("the user's repository has no such remote")

    @property
    def host(self) -> HostRule:
        return host_of(self._fetch_url)

    @property
    def url(self) -> str:
        return without_logins(self._fetch_url)

    @property
    def push_urls(self) -> list[str]:
        return list(map(without_logins, self._push_urls))

    async def list_refs(self, *, for_push: bool) -> Listing:
        name, variables = self.name, {}
        if for_push and self._push_urls[0] != self._fetch_url:
            name, variables = (
                "codeact-push",
                _as_variables("remote.codeact-push.url", self._push_urls[0]),
            )
        listing = await self._git("ls-remote", "--symref", "--", name, variables=variables)
        rows = [line.split("\t") for line in listing.stdout.splitlines()]
        heads = (x.removeprefix("ref: ") for x, ref in rows if ref == "HEAD" and x[:5] == "ref: ")
        return Listing({ref: x for x, ref in rows if x[:5] != "ref: "}, next(heads, ""))

    async def fetch(self, ids: Sequence[str], *, unshallow: bool) -> None:
        """The objects go to the user's repository, from which the sandbox borrows them."""
        deeper = ["--unshallow"] if unshallow and (self.user.common / "shallow").exists() else []
        given = "".join(f"{id_}\n" for id_ in dict.fromkeys(ids))
        await self._git("fetch", *_ONLY_OBJECTS, *deeper, "--", self.name, given=given)
        await self._exchange.run(self.private.copy_objects)

    async def fetch_lfs(self, oid: str, size: int) -> None:
        folder = f"lfs/objects/{oid[:2]}/{oid[2:4]}"
        if not (self.user.common / folder / oid).exists():
            command = [*self.user.command, "-c", f"remote.lfsdefault={self.name}", "lfs", "smudge"]
            # It prints the file too, which may be too large to hold.
            quietly = ["sh", "-c", f"exec {shlex.join(command)} >{os.devnull}"]
            await self._run(quietly, _POINTER.format(oid, size), {"GIT_LFS_SKIP_SMUDGE": "0"})
        shadow = self.private.shadow
        await self._exchange.run(lambda: shadow.copy_objects(self.user.common / folder, folder))

    def other_lfs_hosts(self) -> set[HostRule]:
        """Return those that a committed `.lfsconfig` names. This does blocking I/O."""
        urls = set()
        for blob in (":.lfsconfig", "HEAD:.lfsconfig"):
            listing = self.user.text("config", f"--blob={blob}", "-z", "--get-regexp", "url$")
            urls |= {row.partition("\n")[2] for row in listing.split("\0") if row}
        if any(url.startswith(("file:", "/", ".")) for url in urls):
            raise RemoteError(".lfsconfig names a folder, which could be any of the user's")
        return set(map(host_of, urls)) - {self.host}

    async def take_objects(self, ids: list[str]) -> None:
        """Bring what a push needs from the sandbox, so that it is judged as it would be sent."""

        def take() -> None:
            copy, shadow = self._exchange.copy, self.private.shadow
            self.private.current()
            copy.journal.open()
            lfs = Side({}, [], None, shadow.store_lfs(self.user, copy.objects))
            lfs.add_objects_to(self.user, copy.objects)
            commits.copy(shadow.repository, self.user, ids)

        await self._exchange.run(take)

    async def push(
        self, updates: Sequence[Update], *, is_atomic: bool
    ) -> tuple[dict[str, str], str]:
        """Return why each ref that failed did so, and what the server said.

        Each ref moves only from its `old` id, so nothing is overwritten that the user did not see.
        """
        if (self.user.common / "lfs/objects").is_dir():
            none = "0" * max(len(each.new or each.old) for each in updates)
            lines = (f"{x.new} {x.new} {x.ref} {x.old or none}\n" for x in updates if x.new)
            await self._git("lfs", "pre-push", self.name, self.name, given="".join(lines))
        flags = [f"--force-with-lease={each.ref}:{each.old}" for each in updates]
        flags += ["--no-force-if-includes", *(["--atomic"] if is_atomic else [])]
        specs = [f"{each.new}:{each.ref}" for each in updates]
        argv = [*self.user.command, "push", *_ONLY_THESE, *flags, "--", self.name, *specs]
        done = await self._run(argv, may_fail=True)
        rows = [line.split("\t") for line in done.stdout.splitlines() if line.count("\t") == 2]
        if not rows:
            raise self._failure(done)
        errors = {each.ref: "the remote did not answer" for each in updates}
        for flag, spec, summary in sorted(rows, key=lambda row: row[0] == "!"):
            errors[spec.partition(":")[2]] = self._shown(summary) if flag == "!" else ""
        said = "".join(re.findall(r"(?m)^remote:.*\n", done.stderr))
        return {ref: why for ref, why in errors.items() if why}, self._shown(said)

    def follow(self, refs: Mapping[str, str], only_as_in_sandbox: bool = True) -> None:
        """Move the user's remote-tracking branches, which are no work of the model's to undo.

        This does blocking I/O.
        """
        mine, heads = self.private.current(), state.paths(refs, "refs/heads/")
        moved = {f"refs/remotes/{self.name}/{x}": refs[f"refs/heads/{x}"] for x in heads}
        moved = {x: y for x, y in moved.items() if mine.get(x) == y or not only_as_in_sandbox}
        for repository in {self.user, self.private.user or self.user}:
            has = state.read_refs(repository)
            commands = [f"update {ref} {id_}" for ref, id_ in moved.items() if has.get(ref) != id_]
            if commands:
                commits.check_whole(repository, moved.values())
                repository.lines("update-ref", "-m", "codeact: fetch", "--stdin", given=commands)
            files.give_to_owner(repository.common)

    async def _git(
        self, *arguments: str, given: str = "", variables: Mapping[str, str] | None = None
    ) -> Printed:
        return await self._run([*self.user.command, *arguments], given, variables)

    async def _run(
        self,
        argv: Sequence[str],
        given: str = "",
        variables: Mapping[str, str] | None = None,
        *,
        may_fail: bool = False,
    ) -> Printed:
        async with self._exchange.held_still():
            await in_thread(self.programs.check, self.user)
            done = await self.programs.run(argv, given, variables)
        if done.status and not may_fail:
            raise self._failure(done)
        return done

    def _failure(self, done: Printed) -> RemoteError:
        said = self._shown(done.stderr.strip())
        return RemoteError(f"the user's git failed, and it cannot ask for a password here.\n{said}")

    def _shown(self, text: str) -> str:
        """An address may have a login in it, and git-lfs prints addresses whole."""
        for url in (self._fetch_url, *self._push_urls):
            if url.startswith("http") and (
                secret := urlsplit(url).password or urlsplit(url).username
            ):
                text = text.replace(secret, "***").replace(unquote(secret), "***")
        return shorten(printable(re.sub(r"://[^/\s]*@", "://", text)), 4000)


def host_of(url: str) -> HostRule:
    """A folder counts as being at localhost."""
    if "://" not in url:
        scp_like = re.match(r"(?:[^/@]+@)?(\[[^/\]]+\]|[^/:]+):", url)
        url = f"ssh://{scp_like[1]}" if scp_like else "file://"
    try:
        parts = urlsplit(url)
        return HostRule(parts.hostname or "localhost", parts.port or _PORTS.get(parts.scheme, 22))
    except ValueError:
        raise RemoteError("its address cannot be read") from None


def _as_variables(key: str, value: str) -> dict[str, str]:
    """Give git a setting that no list of processes shows."""
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    return {
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": key,
        f"GIT_CONFIG_VALUE_{count}": value,
    }
