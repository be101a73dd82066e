"""The values that the layers hand to one another."""

from typing import Any, Literal

from codeact_cli.core.errors import CodeactError, LimitError
from codeact_cli.core.text import counted
from codeact_cli.portable import exact_json
from codeact_cli.wire.frozen import Frozen

ActionLanguage = Literal["python", "bash", "tool"]  # a "tool" action is Python that codeact wrote
Status = Literal["ok", "error", "timeout", "killed", "denied", "interrupted", "background"]
# What a provider may refuse. All but "reasoning" and "old_images" came after the last reply.
ContextPart = Literal["reasoning", "old_images", "new_images", "output", "failed_turn", "latest"]
Ending = Literal["answered", "limit", "failed", "interrupted"]
STDIN = "stdin"
# The native function that runs each language. OpenAI reserves the name `python`.
RUNNER_NAMES = {"python": "run_python", "bash": "run_bash"}


class Action(Frozen):
    language: ActionLanguage
    code: str
    call_id: str = ""  # of the native tool call that it stands for


class Observation(Frozen):
    status: Status
    output: str
    seconds: float = 0.0
    note: str = ""  # the end of `output` that the action did not print: a traceback, a cause
    refused_import: str | None = None
    has_run: bool = True  # False if it was refused before its first line
    images: tuple[str, ...] = ()  # paths on the host


class Answer(Frozen):
    value: Any  # text, or what JSON can hold, with a Decimal where a float would round
    as_json: bool = False  # text too is printed as JSON, in quotes

    @property
    def text(self) -> str:
        if isinstance(self.value, str) and not self.as_json:
            return self.value
        return exact_json.dumps(self.value, ensure_ascii=False)


class Outcome(Frozen):
    """An action, and what came of it."""

    action: Action
    observation: Observation
    answer: Answer | None = None
    has_running_jobs: bool = False

    @property
    def failed(self) -> bool:
        return self.observation.status != "ok"

    @property
    def was_withheld(self) -> bool:
        """By the user or a setting, and through no fault of the code."""
        return self.observation.status == "denied" and not self.observation.refused_import


class Input(Frozen):
    """Piped data or an attached file, which the sandbox has outside the workspace."""

    name: str  # STDIN for piped data
    path: str  # in the sandbox
    origin: str = ""  # on the host
    copy: str = ""  # the name of the session's own copy, if it keeps one


class FileChange(Frozen):
    path: str  # within the workspace, or on the host if it is in a mount. A folder's ends in "/"
    change: Literal["added", "modified", "deleted"]
    is_ignored: bool = False  # it is in a folder that git ignores


class FileDiff(Frozen):
    file: FileChange
    added: int
    removed: int
    lines: tuple[
        str, ...
    ]  # the first of its hunks' lines, or else a remark, as `git diff` has them
    folded: int  # how many more there are


class Thoughts(Frozen):
    """A model's reasoning, which some providers want back as they sent it."""

    text: str = ""
    signed_blocks: tuple[dict[str, Any], ...] = ()
    places: tuple[tuple[int, ...], ...] = ()  # of each block: the characters and calls before it
    signer: str = ""  # who may have it back


class ToolCall(Frozen):
    id: str
    name: str
    arguments: str  # JSON, if the model wrote it well


class Message(Frozen):
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    thoughts: Thoughts | None = None
    images: tuple[str, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""  # which a "tool" message answers


class Usage(Frozen):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None  # in US dollars; None if no call had a known price
    cached_tokens: int = 0  # those of the input that came from the provider's cache

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            sum(costs) if costs else None,
            self.cached_tokens + other.cached_tokens,
        )

    def __sub__(self, earlier: "Usage") -> "Usage":
        return Usage(
            self.input_tokens - earlier.input_tokens,
            self.output_tokens - earlier.output_tokens,
            None if self.cost is None else self.cost - (earlier.cost or 0),
            self.cached_tokens - earlier.cached_tokens,
        )

    def in_words(self) -> str:
        tokens = f"{counted(self.input_tokens, 'token')} in, {self.output_tokens:,} out"
        return tokens if self.cost is None else f"{tokens} · ${self.cost:.4f}"


NO_USAGE = Usage()


class Result(Frozen):
    """How a turn ended."""

    status: Ending
    answer: Answer | None = None
    steps: int = 0
    usage: Usage = NO_USAGE
    reason: str = ""  # why there is no proper answer
    exit_status: int = 0

    @classmethod
    def of(
        cls,
        error: CodeactError | None,
        answer: Answer | None = None,
        steps: int = 0,
        usage: Usage = NO_USAGE,
    ) -> "Result":
        if not error:
            return cls("answered", answer, steps, usage)
        status: Ending = "limit" if isinstance(error, LimitError) else "failed"
        return cls(status, answer, steps, usage, str(error), error.exit_status)


class Finding(Frozen):
    """One line of `codeact doctor`."""

    subject: str
    verdict: Literal["ok", "warning", "failed"]
    detail: str
    exit_status: int = 0
