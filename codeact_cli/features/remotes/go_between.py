"""Answers the calls of guest/worker/remotes.py, whose arguments the model may have forged."""

import os
import re
from collections.abc import Iterable
from typing import Any

from codeact_cli.core.errors import CodeactError
from codeact_cli.core.events import Notice, Pushed, Working
from codeact_cli.core.questions import Question
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.features.remotes.fetch_permission import FetchPermission
from codeact_cli.features.remotes.host_programs import RemoteError
from codeact_cli.features.remotes.pushes import Push, short_name
from codeact_cli.features.remotes.remote import Listing, Remote, Update
from codeact_cli.git import state
from codeact_cli.git.private_repository import PrivateRepository
from codeact_cli.git.settings import without_logins
from codeact_cli.sandbox.connection import Call, CallError, field
from codeact_cli.session.session import Session
from codeact_cli.workspace.repository import GitError

_NO_LEAVE = "a push needs the user's yes. The user can allow it with --git-push"


class GoBetween:
    def __init__(self, session: Session, fetches: FetchPermission) -> None:
        self._session, self._sandbox, self._fetches = session, session.sandbox, fetches
        self._user, self._is_free = session.context.user, session.config.workspace.git_push
        self._listings: dict[tuple[str, str], Listing] = {}  # the latest, by repository and remote

    async def answer(self, call: Call) -> Any:
        name = field(call.arguments, "name", str)
        try:
            await self._sandbox.pull(has_changes=call.has_changes)
            remote = await in_thread(self._named_in, call.arguments)
            value = await getattr(self, f"_{call.function}")(remote, call.arguments)
            await self._sandbox.push()
        except (CodeactError, GitError, OSError) as error:
            if call.function == "git_settle":  # The sandbox's refs then cross as its own work.
                return None
            text = str(error).replace("The user can", "You can").rstrip(".")
            self._session.emit(
                Notice(f"Nothing went to or came from {one_line(name, 100)}: {text}.", "warning")
            )
            raise CallError(str(error)) from None
        return value

    def remote(self, private: PrivateRepository, name: str) -> Remote:
        """This does blocking I/O."""
        checkout, user = self._session.context.checkout, private.user
        if checkout and user == checkout.tree.repository:
            user = checkout.user
        assert user
        return Remote(name, private, user, self._sandbox)

    async def send(self, push: Push, *, is_atomic: bool = False) -> tuple[dict[str, str], str]:
        """Push what has been allowed. Return the errors by ref, and what the server said."""
        remote, emit = push.remote, self._session.emit
        await self._admit_lfs(remote)
        emit(Working(f"Pushing to {remote.name}"))
        errors, said = await remote.push(push.updates, is_atomic=is_atomic)
        for update in (each for each in push.updates if each.ref not in errors):
            emit(Pushed(remote.name, *update))
            verb = "Pushed {} to" if update.new else "Deleted {} on"
            emit(Notice(f"{verb.format(short_name(update.ref))} {remote.name}."))
        return errors, said

    def _named_in(self, arguments: dict[str, Any]) -> Remote:
        name, copy = field(arguments, "name", str), self._sandbox.exchange.copy
        place = (
            self._sandbox.backend.folders.workspace if self._sandbox.backend.confines else copy.root
        )
        git_dir = os.path.normpath(
            copy.root / os.path.relpath(field(arguments, "git_dir", str), place)
        )
        for private in copy.users_repositories:
            if str(copy.tree / private.shadow.git_dir) == git_dir:
                remote = self.remote(private, name)
                url = remote.user.text("config", f"remote.{name}.url")
                if without_logins(url) == field(arguments, "url", str):
                    return remote
        raise RemoteError(
            "the host reaches only the remotes that the user's repository has. To reach another "
            f"without a login: git config --unset remote.{one_line(name, 100)}.vcs"
        )

    async def _git_list(self, remote: Remote, arguments: dict[str, Any]) -> dict[str, Any]:
        if not (for_push := field(arguments, "for_push", bool)):
            await self._admit_fetch(remote)
        elif not (self._is_free or self._user.types_commands):
            raise RemoteError(_NO_LEAVE)
        listing = await remote.list_refs(for_push=for_push)
        self._listings[remote.private.top, remote.name] = listing
        return listing._asdict()

    async def _git_fetch(self, remote: Remote, arguments: dict[str, Any]) -> None:
        await self._admit_fetch(remote)
        self._session.emit(Working(f"Fetching from {remote.name}"))
        ids = _checked_ids(field(arguments, "ids", list))
        await remote.fetch(ids, unshallow=field(arguments, "unshallow", bool))

    async def _git_lfs_fetch(self, remote: Remote, arguments: dict[str, Any]) -> None:
        await self._admit_fetch(remote)
        await self._admit_lfs(remote)
        (oid,) = _checked_ids([arguments.get("oid")])
        await remote.fetch_lfs(oid, field(arguments, "size", int))

    async def _git_push(self, remote: Remote, arguments: dict[str, Any]) -> dict[str, Any]:
        if not (listing := self._listings.get((remote.private.top, remote.name))):
            raise RemoteError("a push begins with a list of the remote's refs")
        wanted = field(arguments, "new", dict)
        if not all(re.fullmatch(r"refs/[^\s:*^~?\[\\]+", ref) for ref in wanted):
            raise RemoteError("a push goes to a name that starts with refs/")
        await remote.take_objects(_checked_ids(filter(None, wanted.values())))
        updates = [Update(ref, listing.refs.get(ref, ""), new or "") for ref, new in wanted.items()]
        push, forced = Push(remote, listing, updates), field(arguments, "forced", list)
        seen = field(arguments, "old", dict)  # Another git may have asked for a list since.

        def is_behind(update: Update) -> bool:
            is_unforced = update.ref not in forced and push.is_forced(update)
            return is_unforced or seen.get(update.ref) != update.old

        behind = await in_thread(list, filter(is_behind, updates))
        errors, said = {update.ref: "fetch first" for update in behind}, ""
        push.updates = [each for each in updates if each not in behind and each.old != each.new]
        if errors and arguments.get("atomic"):
            errors = dict.fromkeys(wanted, "atomic push failed") | errors
        elif push.updates and not arguments.get("dry-run"):
            await self._admit_push(push)
            failures, said = await uninterrupted(
                self.send(push, is_atomic=bool(arguments.get("atomic")))
            )
            errors |= failures
            listing.refs.update({x.ref: x.new for x in push.updates if x.ref not in errors})
        return {"errors": errors, "said": said}

    async def _git_settle(self, remote: Remote, arguments: dict[str, Any]) -> None:
        if listing := self._listings.get((remote.private.top, remote.name)):
            refs = {ref: id_ for ref, id_ in listing.refs.items() if id_}
            await self._sandbox.exchange.run(lambda: remote.follow(refs))

    async def _admit_fetch(self, remote: Remote) -> None:
        if not await self._fetches.obtain(remote.host, f"a fetch from {remote.name}"):
            raise _not_allowed(remote.host.pattern)

    async def _admit_lfs(self, remote: Remote) -> None:
        for host in await in_thread(remote.other_lfs_hosts):
            if not await self._fetches.obtain(host, "the LFS files, as .lfsconfig says"):
                raise _not_allowed(host.pattern)

    async def _admit_push(self, push: Push) -> None:
        dangers = await in_thread(list, push.dangers())
        if self._is_free and not dangers:
            return
        names = listed([short_name(update.ref) for update in push.updates])
        warning = f"Take care: {listed(dangers)}.\n" if dangers else ""
        details = warning + await in_thread(push.details)
        text = f"Push {names} to {push.remote.name}?"
        if await self._user.agrees(Question("push", text, subject=names, details=details)):
            return
        if self._user.types_commands:
            raise RemoteError("the user has refused the push")
        if not dangers:
            raise RemoteError(_NO_LEAVE)
        raise RemoteError(f"{listed(dangers)}, which needs a yes in the REPL. Push a new branch")


def _checked_ids(given: Iterable[Any]) -> list[str]:
    ids = list(given)
    if not all(isinstance(id_, str) and re.fullmatch(state.ID, id_) for id_ in ids):
        raise RemoteError("that is no object's id")
    return ids


def _not_allowed(host: str) -> RemoteError:
    return RemoteError(f"{host} is not allowed. The user can allow it with --allow-host {host}")
