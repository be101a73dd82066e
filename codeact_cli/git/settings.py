"""The git settings of the user's that the sandbox gets. No login is among them."""

import contextlib
import os
import re
from pathlib import Path

from codeact_cli.git import files, state
from codeact_cli.git.state import State
from codeact_cli.workspace.repository import GitError, Repository

_PASSED_ON = re.compile(
    r"""(user|author|committer)\.(name|email) | init\.defaultbranch | i18n\.\w+ | alias\..+
    | core\.(autocrlf|eol|safecrlf|checkroundtripencoding|whitespace|filemode|symlinks|ignorecase
        |precomposeunicode|quotepath|abbrev|commentchar|hookspath|sparsecheckout(cone)?)
    | branch\.(autosetup\w+|sort|.+\.(remote|pushremote|merge|rebase|mergeoptions))
    | remote\.(pushdefault|.+\.(url|pushurl|fetch|push|tagopt|prune|promisor|partialclonefilter))
    | submodule\.(recurse|active|.+\.(url|active|branch|ignore))
    | (merge|rebase|diff|pull|rerere|apply|status|stash|blame|checkout)
        \.(?!external|\w*tool|orderfile|verifysignatures)\w+
    | merge\..+\.driver | diff\..+\.(xfuncname|binary) | filter\..+\.required
    | push\.(default|autosetupremote|followtags) | fetch\.prune | commit\.cleanup""",
    re.VERBOSE,
)
_LOGIN = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s]*:\S*)@")
_QUERY = re.compile(r"(://[^\s?#]*)[?#][^\s\0]*")
_SECRET_ALIAS = re.compile(r"alias\..*\n!.*(token|passw|secret|authorization|key)", re.I | re.S)
_LFS = {
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.required": "true",
}
_LFS_AGENT = {
    "lfs.standalonetransferagent": "codeact",
    "lfs.customtransfer.codeact.path": "git-remote-codeact",
    "lfs.customtransfer.codeact.concurrent": "false",
    "lfs.locksverify": "false",
}
_FIXED = {
    "commit.gpgsign": "false",
    "tag.gpgsign": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    # The copy's files have the user's sizes and times, but other inodes and times of change.
    "core.checkstat": "minimal",
    "core.trustctime": "false",
    "core.untrackedcache": "false",
}
_USERS_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}


def for_sandbox(repository: Repository) -> State:
    """Return the settings, and the user's own ignore and attributes files."""
    listing = repository.lines("config", "--show-scope", "-lz", end="\0")
    rows = [pair for pair in zip(listing[::2], listing[1::2], strict=True) if pair[0] != "command"]
    found: State = {}
    for _, row in rows:
        if _PASSED_ON.fullmatch(row.partition("\n")[0]) and not _SECRET_ALIAS.match(row):
            state.add_setting(found, without_logins(row))
    for key, values in found.items():
        if not key.endswith(("url", ".fetch", ".push", ".merge", "submodule.active")):
            found[key] = values.split("\0")[-2] + "\0"  # the last one counts
    fixed = _FIXED | (_LFS if any(row.startswith("filter.lfs.") for _, row in rows) else {})
    fixed |= _through_the_host(found)
    for key in ("author.name", "author.email", "committer.name", "committer.email"):
        if value := os.environ.get(f"GIT_{key.replace('.', '_').upper()}"):
            fixed[key] = value
    # A repository's own setting could name any file of the user's.
    named = dict(row.partition("\n")[::2] for scope, row in rows if scope in ("system", "global"))
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git")
    for key, name in _USERS_FILES.items():
        with contextlib.suppress(OSError):
            path = Path(os.path.expanduser(named.get(key, usual / name)))
            found[f"file/user-{name}"] = files.plain(os.fsdecode(path.read_bytes()))
            fixed[key] = f".git/user-{name}"
    return found | {f"config/{key}": f"{value}\0" for key, value in fixed.items()}


def _through_the_host(found: State) -> dict[str, str]:
    """Return the settings by which the user's remotes go through guest/worker/remotes.py."""
    keys = (re.fullmatch(r"config/(remote\..+)\.url", key) for key in found)
    urls = {key[1]: found[key[0]] for key in keys if key}
    if not urls:
        return {}
    helpers = {f"{remote}.vcs": "codeact" for remote in urls} | {"protocol.codeact.allow": "always"}
    # A folder may be mounted, and git-lfs reaches it only if it has no agent.
    return helpers | (_LFS_AGENT if all(":" in url for url in urls.values()) else {})


def for_new_repositories() -> tuple[str, str]:
    """Return the sandbox's global settings, and the patterns that the user ignores everywhere."""
    nowhere = Path(os.devnull)
    with contextlib.suppress(GitError):
        found = for_sandbox(Repository(nowhere, nowhere / ".git", nowhere / ".git"))
        own = {key: value for key, value in found.items() if not value.startswith(".git/")}
        return as_text(own), found.get("file/user-ignore", "").partition(" ")[2]
    return "", ""


def has_login(value: str) -> bool:
    return without_logins(value) != value


def without_logins(text: str) -> str:
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


def as_text(settings: State) -> str:
    """Return the settings as a file of git's. Other keys are passed over."""
    sections: dict[str, str] = {}
    for key in state.paths(settings, "config/"):
        section, _, name = key.rpartition(".")
        kind, has_name, subsection = section.partition(".")
        heading = f"[{kind} {_quoted(subsection)}]\n" if has_name else f"[{kind}]\n"
        for value in settings[f"config/{key}"].split("\0")[:-1]:
            sections[heading] = sections.get(heading, heading) + f"\t{name} = {_quoted(value)}\n"
    return "".join(sections.values())


def _quoted(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text).replace("\n", "\\n") + '"'
