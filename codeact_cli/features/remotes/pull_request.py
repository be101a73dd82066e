"""`/pr`: verifies the branch, shows what would be sent, pushes, and runs the user's gh."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from codeact_cli.core.bus import MAIN_AGENT, of_agent
from codeact_cli.core.errors import CodeactError, PartialError, UsageError
from codeact_cli.core.events import Event, Verified
from codeact_cli.core.questions import Question
from codeact_cli.core.text import listed, one_line, printable, shorten
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.features.remotes.go_between import GoBetween
from codeact_cli.features.remotes.host_programs import RemoteError
from codeact_cli.features.remotes.pushes import Push, default_branches, short_name
from codeact_cli.features.remotes.remote import Remote, Update
from codeact_cli.git import commits, state
from codeact_cli.session.session import Session
from codeact_cli.workspace.repository import GitError

_LONGEST_PART = 20_000  # GitHub takes 65,536 characters in all


@dataclass(frozen=True)
class _Proposal:
    push: Push
    target: Remote  # where the pull request is opened, which for a fork is `upstream`
    base: str  # the target's default branch
    start: str  # the commit at which the branch leaves that
    news: list[commits.Commit]

    @property
    def update(self) -> Update:
        return self.push.updates[0]


async def open_pull_request(session: Session, go_between: GoBetween, title: str) -> str:
    if not shutil.which("gh"):
        raise UsageError(
            "/pr needs GitHub's `gh` on this machine. Install it, and `gh auth login`."
        )
    try:
        async with session.between_turns(may_stop=True):
            untracked = await _require_committed(session)
            proposal = await _propose(session, go_between)
        evidence = await _evidence(session, proposal.start)
        async with session.between_turns(may_stop=True):
            await _require_committed(session, proposal.update.new)
            title = one_line(title or proposal.news[0].subject, 250)
            body = await in_thread(_body, proposal, evidence, untracked)
            if not await _is_wanted(session, proposal, title, body):
                return "Nothing was pushed."
            await uninterrupted(_push(session, go_between, proposal))
            return await _create(proposal, title, body)
    except (RemoteError, GitError) as error:
        raise CodeactError(f"No pull request was opened: {str(error).rstrip('.')}.") from None


async def _require_committed(session: Session, tip: str = "HEAD") -> list[str]:
    """The tests run on the files, so those must be what is pushed. Return the untracked ones."""
    listing = (
        'git diff --name-only -z "$1" -- && printf "\\0" && git ls-files -zo --exclude-standard'
    )
    status, printed, _ = await session.sandbox.run(["bash", "-c", listing, "bash", tip])
    if status:
        raise UsageError("/pr needs a git repository with a commit in it.")
    changed, _, untracked = f"\0{printed}".partition("\0\0")
    if names := listed(changed.split("\0")[1:]):
        raise UsageError(f"These changes are not committed: {names}. Commit or stash them first.")
    return untracked.split("\0")[:-1]


async def _propose(session: Session, go_between: GoBetween) -> _Proposal:
    exchange = session.sandbox.exchange
    if not (own := [x for x in exchange.copy.users_repositories if not x.top.strip("./")]):
        raise UsageError("/pr needs a sandbox with your repository. Without one, run gh yourself.")
    mine = await exchange.run(own[-1].current)
    ref, tip = state.branch(mine), state.tip(mine)
    if ref == "HEAD" or not tip:
        raise UsageError("/pr needs a branch. Make one with `!git switch -c NAME`.")
    remote = await in_thread(go_between.remote, own[-1], _remote_for(mine, short_name(ref)))
    is_fork = remote.name != "upstream" and "config/remote.upstream.url" in mine
    target = await in_thread(go_between.remote, own[-1], "upstream") if is_fork else remote

    targets = await target.list_refs(for_push=False)
    defaults = await in_thread(default_branches, target, targets)
    if not (base := next((each for each in defaults if each in targets.refs), None)):
        raise RemoteError(f"{target.name} has no default branch yet")
    if base == ref and not is_fork:
        raise UsageError("This is the default branch. Make another: `!git switch -c NAME`.")
    await target.fetch([targets.refs[base]], unshallow=False)
    await remote.take_objects([tip])
    if not (news := await in_thread(commits.leading_to, remote.user, [tip], [targets.refs[base]])):
        raise UsageError(f"{short_name(ref)} has no commit that {short_name(base)} lacks.")
    start = await in_thread(remote.user.lines, "merge-base", tip, targets.refs[base])
    listing = await remote.list_refs(for_push=True)
    push = Push(remote, listing, [Update(ref, listing.refs.get(ref, ""), tip)])
    return _Proposal(push, target, short_name(base), start[0], news)


def _remote_for(mine: state.State, branch: str) -> str:
    """Choose as `git push` does, but for a fork's `upstream`, which is somebody else's."""
    names = [x[:-4] for x in state.paths(mine, "config/remote.") if x.endswith(".url")]
    keys = (f"branch.{branch}.pushremote", "remote.pushdefault", f"branch.{branch}.remote")
    chosen = [mine.get(f"config/{key}", "")[:-1] for key in keys]
    usable = [name for name in (*chosen, "origin", *names) if name in names]
    if not usable:
        raise UsageError("/pr needs a remote, and this repository has none. Add one.")
    return next((name for name in usable if name != "upstream"), usable[0])


async def _evidence(session: Session, start: str) -> str:
    """The whole branch is tested now, since each turn's evidence is about that turn alone."""
    if session.config.agent.verify == "never":
        return "Not verified: the tests were not run, under --verify never."
    verdicts: list[Event] = []
    unsubscribe = session.subscribe(of_agent(MAIN_AGENT, verdicts.append))
    try:
        await next(each for each in session.feature_commands if each.name == "verify")(start)
    finally:
        unsubscribe()
    return [each.text for each in verdicts if isinstance(each, Verified)][-1]


def _body(proposal: _Proposal, evidence: str, untracked: list[str]) -> str:
    def messages() -> Iterator[str]:
        for commit in proposal.news:
            raw = proposal.target.user.text("cat-file", "commit", commit.id)
            yield raw.partition("\n\n")[2].strip()

    if untracked:
        evidence += f"\nThe tests also saw files that are not committed: {listed(untracked)}."
    changes = _fenced("\n\n\n".join(messages()))
    tested = f"codeact compared {proposal.update.new[:7]} with {proposal.start[:7]}:"
    return f"## Changes\n\n{changes}\n\n## Evidence\n\n{tested}\n\n{_fenced(evidence)}\n"


def _fenced(text: str) -> str:
    """In a fence, the model's words mention nobody, close no issue and load no image."""
    text = shorten(printable(text), _LONGEST_PART)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


async def _is_wanted(session: Session, proposal: _Proposal, title: str, body: str) -> bool:
    push = proposal.push
    dangers = await in_thread(list, push.dangers())
    warning = f"Take care: {listed(dangers)}.\n" if dangers else ""
    details = f"Title: {title}\n\n{body}\n{warning}{await in_thread(push.details)}"
    text = f"Push, and open this pull request against {proposal.base} of {proposal.target.name}?"
    return await session.context.user.agrees(
        Question("pull_request", text, subject=title, details=details)
    )


async def _push(session: Session, go_between: GoBetween, proposal: _Proposal) -> None:
    update, remote = proposal.update, proposal.push.remote
    if update.old != update.new:
        errors, said = await go_between.send(proposal.push)
        if errors:
            raise RemoteError(
                f"{remote.name} refused the push: {errors[update.ref]}\n{said}".strip()
            )
    moved = {update.ref: update.new}
    await session.sandbox.exchange.run(lambda: remote.follow(moved, only_as_in_sandbox=False))


async def _create(proposal: _Proposal, title: str, body: str) -> str:
    remote, head = proposal.push.remote, proposal.update.ref.removeprefix("refs/heads/")
    if proposal.target is not remote and (
        owner := re.search(r"([^/:]+)/[^/]+/?$", remote.push_urls[0])
    ):
        head = f"{owner[1]}:{head}"
    flags = {"repo": proposal.target.url, "base": proposal.base, "head": head, "title": title}
    argv = ["gh", "pr", "create", *(f"--{k}={v}" for k, v in flags.items()), "--body-file=-"]
    done = await remote.programs.run(argv, body)
    if done.status:
        said = one_line(done.stderr, 500).rstrip(".")
        raise PartialError(f"The branch is pushed, and gh opened no pull request: {said}.")
    return f"Opened {one_line(done.stdout, 300)}"
