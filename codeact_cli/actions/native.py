"""Native tool calls, read as the same actions that fenced blocks give."""

import hashlib
import json
import keyword
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from codeact_cli.actions import patch_forms
from codeact_cli.core.records import RUNNER_NAMES, Action, ActionLanguage, ToolCall

_RUNNERS = {
    "python": "Run Python, and see what it prints. Variables last from call to call.",
    "bash": "Run bash, and see what it prints.",
}
_CODE = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
_RESERVED = (*RUNNER_NAMES, *RUNNER_NAMES.values())
_LONGEST_NAME = 64
_CODE_STARTS = re.compile(r'\s*\{\s*"code"\s*:\s*"')
# The first half of a pair of escapes waits for the second.
_WHOLE_CHARACTERS = re.compile(
    r'(?:[^"\\]++|\\["\\/bfnrt]|\\u(?![dD][89abAB])[\da-fA-F]{4}|(?:\\u[\da-fA-F]{4}){2})*+'
)


class Function(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]


class NativeCalls:
    def __init__(self, languages: Sequence[ActionLanguage], tools: Sequence[Function]) -> None:
        # Models also call a language by its bare name, out of habit.
        self._languages = {name: each for each in languages for name in (each, RUNNER_NAMES[each])}
        self._tools: dict[str, Function] = {}
        for tool in tools:
            self._tools[_offered_name(tool.name, {*self._tools, *_RESERVED})] = tool
        offered = [Function(RUNNER_NAMES[each], _RUNNERS[each], _CODE) for each in languages]
        offered += [tool._replace(name=name) for name, tool in self._tools.items()]
        self.definitions = [function._asdict() for function in offered]

    def action(self, call: ToolCall) -> Action:
        """A faulty call becomes an action that fails, so the model hears of it in the usual way."""
        if call.name not in self._languages and call.name not in self._tools:
            if self._languages and (patch := patch_forms.patch_in(call)):
                return patch_forms.applying(patch, min(self._languages.values()), call.id)
            return _failing(call, "there is no such function")
        try:
            arguments = json.loads(call.arguments or "{}")
        except (ValueError, RecursionError) as error:
            return _failing(call, f"its arguments are not JSON: {error}")
        match arguments:
            case {"code": str(code)} if call.name in self._languages:
                return Action(self._languages[call.name], code, call.id)
            case dict() if call.name in self._tools:
                given = ", ".join(_keyword_argument(*item) for item in arguments.items())
                return Action("tool", f"print({self._tools[call.name].name}({given}))", call.id)
        is_runner = call.name in self._languages
        return _failing(
            call, "`code` must be text" if is_runner else "its arguments must be an object"
        )


class StreamedCode:
    """Gives out the code of a call while its arguments, which are JSON, are still coming."""

    def __init__(self, name: str) -> None:
        self.language = next((x for x, runner in RUNNER_NAMES.items() if name in (x, runner)), "")
        self._unread = ""
        self._has_begun = False

    def feed(self, arguments: str) -> str:
        self._unread += arguments
        if not self._has_begun:
            if not (self.language and (start := _CODE_STARTS.match(self._unread))):
                return ""
            self._has_begun, self._unread = True, self._unread[start.end() :]
        whole = _WHOLE_CHARACTERS.match(self._unread)
        text, self._unread = (
            (whole[0], self._unread[whole.end() :]) if whole else ("", self._unread)
        )
        return str(json.loads(f'"{text}"', strict=False))


def is_written_call(text: str, offered: Iterable[str] = ()) -> bool:
    """Whether a reply is just a call, written out as JSON. Weak models forget its markup."""
    try:
        written = json.loads(re.sub(r"\A```\w*|```\Z", "", text))
    except (ValueError, RecursionError):
        return False
    match written[0] if isinstance(written, list) and written else written:
        case {"name": str(name), "arguments": _} | {"name": str(name), "parameters": dict()}:
            return name in (*_RESERVED, "shell", *patch_forms.NAMES, *offered)
    return False


def _offered_name(name: str, taken: set[str]) -> str:
    """One that every provider accepts, and that is the same in every session."""
    plain = name.replace(".", "__")
    if (
        re.fullmatch(rf"[A-Za-z_][A-Za-z0-9_-]{{,{_LONGEST_NAME - 1}}}", plain)
        and plain not in taken
    ):
        return plain
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    start = re.sub(r"^\d|[^A-Za-z0-9_-]", "_", plain)[: _LONGEST_NAME - len(digest) - 1]
    return f"{start}_{digest}"


def _failing(call: ToolCall, fault: str) -> Action:
    return Action("tool", f"raise ValueError({f'{call.name}: {fault}'!r})", call.id)


def _keyword_argument(name: str, value: Any) -> str:
    is_plain = name.isidentifier() and not keyword.iskeyword(name)
    return f"{name}={value!r}" if is_plain else f"**{ {name: value}!r}"
