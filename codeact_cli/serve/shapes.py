"""The bodies of requests and responses, from which the OpenAPI document is made."""

from typing import Annotated, Any, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, StrictBool, StrictInt

from codeact_cli.agent.conversation import Kind
from codeact_cli.core.events import Part
from codeact_cli.core.records import ActionLanguage, Ending

MAX_TASK = 1024**2
MAX_FILES = 100
_TURN = "The number of a turn, counted from 1"
RelativePath = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]*$")]


class _Request(BaseModel):
    """An unknown field is refused, or a client could believe that it had set an option."""

    model_config = ConfigDict(extra="forbid")


class NewSession(_Request):
    workspace: RelativePath | None = Field(
        None, description="The path of an existing folder in the server's workspace"
    )


class Binary(_Request):
    base64: Base64Bytes


class NewTurn(_Request):
    task: str = Field(
        max_length=MAX_TASK,
        pattern=r"\S",
        description=f"Text that says what to do, in {MAX_TASK:,} characters at most",
    )
    json_schema: dict[str, Any] | StrictBool | None = Field(
        None, alias="schema", description="A JSON Schema, which the answer must match"
    )
    files: dict[str, str | Binary] | list[RelativePath] = Field(
        [],
        description='Names, each with its text or with {"base64": ...}; or a list of paths',
    )


class NewAnswer(_Request):
    answer: str = Field(description="One of the question's choices")
    id: str | None = Field(None, description="The question's id, which a lone one does not need")
    text: str = Field("", description="Text for the model: why not, or what to amend")


class NewRewind(_Request):
    turn: StrictInt = Field(ge=1, description=_TURN)
    part: Part = Field("all", description="One of all, files and conversation")


class NewFork(_Request):
    turn: StrictInt | None = Field(None, ge=1, description=_TURN)


class CommandArgument(_Request):
    argument: str = Field(
        "", max_length=MAX_TASK, description="Text, as it would follow the command's name"
    )


# What each field of a request must be, for the refusal of one that is not.
EXPECTED = {
    field.alias or name: field.description
    for request in (NewSession, NewTurn, NewAnswer, NewRewind, CommandArgument)
    for name, field in request.model_fields.items()
}


class OpenQuestion(BaseModel):
    id: str
    kind: str = Field(description="Such as action, tool_call or plan.")
    question: str = Field(description="The question, as one sentence.")
    text: str = Field(description="What is asked about, such as the code, the call or the plan.")
    language: ActionLanguage | None = None
    choices: list[str] = Field(description="The last one refuses.")


class SessionState(BaseModel):
    id: str
    workspace: str
    state: Literal["ready", "busy", "asleep"]
    last_event_id: int
    questions: list[OpenQuestion]


class Health(BaseModel):
    status: Literal["ok"]


class ChangedFile(BaseModel):
    path: str
    change: Literal["added", "modified", "deleted"]
    ignored: bool = Field(description="Whether it is in a folder that git ignores.")


class TurnResult(BaseModel):
    """The `result` event of `--json`, with what the turn made."""

    type: Literal["result"]
    status: Ending | Literal["partial"]
    answer: Any
    steps: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    reason: str | None
    files: list[ChangedFile]
    images: list[str] = Field(description="The names of those that its actions showed.")
    verified: dict[str, Any] | None = Field(description="Its last `verified` event.")


class HistoryEntry(BaseModel):
    kind: Kind
    role: Literal["user", "assistant", "tool"]
    text: str


class DiffText(BaseModel):
    diff: str = Field(description="In the format of `git diff`.")


class Notices(BaseModel):
    outcome: Literal["whole"]
    notices: list[str] = Field(description="What was done, as the REPL would say it.")


class OfferedCommand(BaseModel):
    name: str
    argument: str = Field(description="What it takes, in brackets if that may be left out.")
    summary: str
    runs_in_turn: bool = Field(description="Whether it can run while the session is busy.")


class CommandResponse(Notices):
    """A command gives at most one of the further fields."""

    text: str | None = None
    table: list[list[str]] | None = None
    diff: str | None = None
    session: SessionState | None = Field(None, description="The session that a fork made.")
    result: TurnResult | None = Field(None, description="That of the turn, if it took one.")


class Error(BaseModel):
    error: str = Field(description="The cause and the remedy.")
    outcome: Literal["partial", "failed"] | None = Field(None, description="For undo and the like.")
    notices: list[str] = Field([], description="What an undo or the like did before it ended.")
