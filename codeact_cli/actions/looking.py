"""Tells the bash that only looks at files, which need not wait, and may well find nothing."""

import itertools
import re
import shlex

_PUNCTUATION = "();|&\n"
_PLAIN_COMMANDS = re.compile(
    r"(\[|awk|basename|cat|cd|cut|date|diff|dirname|du|echo|file|find|grep|head|jq|ls|nl|printf|pwd"
    r"|rg|sed|sort|stat|tail|test|tr|tree|true|uniq|wc|do (cat|echo|head)|done|for"
    r"|git (--no-pager )?(blame|branch|diff|grep|log|ls-files|rev-parse|show|status))( |$)"
)
_SEARCH = re.compile(r"(z?[ef]?grep|rg|pgrep|git (--no-pager )?grep)( |$)")


def only_looks(code: str) -> bool:
    if re.search(r"`|\$\(|-exec|/dev/tcp", code) or not (commands := _commands(code)):
        return False
    return all(_PLAIN_COMMANDS.match(command) for _, command in commands)


def ends_in_search(code: str) -> bool:
    """Whether a status of 1 from this code can only mean that a search had no match."""
    commands = _commands(code)
    if not commands or not _SEARCH.match(commands[-1][1]) or re.search(r"\b(set -|exit\b)", code):
        return False
    chained = (a for (_, a), (joint, _) in itertools.pairwise(commands) if "&&" in joint)
    return all(map(_PLAIN_COMMANDS.match, chained))


def _commands(code: str) -> list[tuple[str, str]]:
    """Return each simple command with the punctuation before it, or none if that is unclear."""
    code = re.sub(r"(?m)^\s*#.*|\d?>&\d", "", code)
    words = shlex.shlex(code, posix=True, punctuation_chars=_PUNCTUATION)
    words.whitespace, words.commenters, words.whitespace_split = " \t\r", "", True
    commands = [("", "")]
    try:
        for word in words:
            joint, command = commands[-1]
            if word.strip(_PUNCTUATION):
                commands[-1] = joint, f"{command} {word}".lstrip()
            elif command:
                commands.append((word, ""))
    except ValueError:
        return []
    return [each for each in commands if each[1]]
