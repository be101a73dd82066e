"""Judges a push: what it would send, and whether `--git-push` covers it."""

from collections.abc import Iterator, Sequence

from codeact_cli.core.text import counted, one_line
from codeact_cli.features.remotes.remote import Listing, Remote, Update
from codeact_cli.git import commits, state

_USUAL_DEFAULTS = ("refs/heads/main", "refs/heads/master")
_COMMITS_SHOWN = 40


class Push:
    """Its methods do blocking I/O. The user's repository must have the objects."""

    def __init__(self, remote: Remote, listing: Listing, updates: Sequence[Update]) -> None:
        self.remote, self.updates = remote, updates
        self._listing = listing

    def is_forced(self, update: Update) -> bool:
        if not (update.old and update.new):
            return False
        is_tag = update.ref.startswith("refs/tags/")
        return is_tag or not commits.contains(self.remote.user, update.new, update.old)

    def dangers(self) -> Iterator[str]:
        """Yield each reason why it needs a yes, whatever the options."""
        defaults = default_branches(self.remote, self._listing)
        for update in self.updates:
            name = short_name(update.ref)
            if not update.new:
                yield f"it deletes {name}"
            elif self.is_forced(update):
                yield f"it overwrites {name} by force"
            elif update.ref in defaults:
                yield f"{name} is the remote's default branch"
            elif not update.ref.startswith(("refs/heads/", "refs/tags/")):
                yield f"{name} is neither a branch nor a tag"

    def details(self) -> str:
        lines = [f"To {url}" for url in self.remote.push_urls]
        for update in self.updates:
            theirs = list(self._listing.refs.values())
            news = self._commits([update.new], theirs)
            what = f"gains {counted(len(news), 'commit')}" if news else f"goes to {update.new[:7]}"
            what = f"is new, with {counted(len(news), 'commit')}" if not update.old else what
            lines += [
                f"{short_name(update.ref)} {what if update.new else 'is deleted'}",
                *_rows(news),
            ]
            if self.is_forced(update):
                lost = self._commits([update.old], [update.new])
                lines += [f"and loses {counted(len(lost), 'commit') if lost else update.old[:7]}"]
                lines += _rows(lost)
        return "\n".join([*lines, "A push cannot be taken back."])

    def _commits(self, ends: list[str], known: list[str]) -> list[commits.Commit]:
        return commits.leading_to(self.remote.user, self._at_hand(ends), self._at_hand(known))

    def _at_hand(self, ids: list[str]) -> list[str]:
        asked = [f"{id_}^{{commit}}" for id_ in ids if id_]
        found = self.remote.user.lines("cat-file", "--batch-check=%(objectname)", given=asked)
        return [line for line in found if " " not in line]


def default_branches(remote: Remote, listing: Listing) -> list[str]:
    """A remote that is empty, or is an old server, names none. Then any likely one counts."""
    if listing.head:
        return [listing.head]
    noted = remote.user.text("symbolic-ref", "-q", f"refs/remotes/{remote.name}/HEAD")
    own = [f"refs/heads/{x}" for x in state.paths([noted], f"refs/remotes/{remote.name}/")]
    alike = [ref for ref, id_ in listing.refs.items() if id_ == listing.refs.get("HEAD")]
    return [*own, *_USUAL_DEFAULTS, *alike]


def short_name(ref: str) -> str:
    return one_line(ref.removeprefix("refs/heads/").replace("refs/tags/", "the tag ", 1), 200)


def _rows(found: list[commits.Commit]) -> list[str]:
    rows = [f"  {each.id[:7]} {one_line(each.subject, 100)}" for each in reversed(found)]
    more = len(rows) - _COMMITS_SHOWN
    return [*rows[:_COMMITS_SHOWN], f"  and {more:,} more"] if more > 0 else rows
