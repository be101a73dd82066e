"""Tells the bash that only looks at files, and so need not wait for a project to be ready."""

import re
import shlex

_PUNCTUATION = "();|&\n"
_PLAIN_COMMANDS = re.compile(
    r"(\[|awk|basename|cat|cd|cut|date|diff|dirname|du|echo|file|find|grep|head|jq|ls|nl|printf|pwd"
    r"|rg|sed|sort|stat|tail|test|tr|tree|true|uniq|wc|do (cat|echo|head)|done|for"
    r"|git (--no-pager )?(blame|branch|diff|grep|log|ls-files|rev-parse|show|status))( |$)"
)


def only_looks(code: str) -> bool:
    if re.search(r"`|\$\(|-exec|/dev/tcp", code):
        return False
    code = re.sub(r"(?m)^\s*#.*|\d?>&\d", "", code)
    words = shlex.shlex(code, posix=True, punctuation_chars=_PUNCTUATION)
    words.whitespace, words.commenters, words.whitespace_split = " \t\r", "", True
    commands: list[list[str]] = [[]]
    try:
        all_words = list(words)
    except ValueError:
        return False
    for word in all_words:
        if word.strip(_PUNCTUATION):
            commands[-1].append(word)
        else:
            commands.append([])
    return all(_PLAIN_COMMANDS.match(" ".join(command)) for command in commands if command)
