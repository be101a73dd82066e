"""Every message on the stream. Each is frozen, and checked as it is built, so others can trust it.

A channel starts with a request. Any request may be answered with a `Failure`.
"""

import dataclasses
import json
import re
from dataclasses import field
from typing import Any, Literal, Optional, Union, get_args, get_origin

from codeact_cli.wire.frames import ProtocolError
from codeact_cli.wire.frozen import Frozen

HOSTS = "hosts"  # in the runtime folder; /etc/hosts is a link to it where that can be
AUTHORITIES = "authorities.pem"  # in the scratch folder
OVERFLOW_BYTES = 64 * 1024 * 1024  # how much of an action's long output is kept in a file
STDOUT, STDERR = b"1", b"2"  # the first byte of each frame of a process's output
SKILL_FOLDERS = "skills"  # in the runtime folder, lists those from which Python may be imported
KEPT = "/opt/codeact/kept"  # holds the folders of dependencies that --setup made in the workspace
LEFT_BEHIND = "\0"  # as the target of a file: it is unreadable or too large, so no data follows
_KINDS: dict[str, type["WireMessage"]] = {}


class WireMessage(Frozen):
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _KINDS[cls.__name__] = cls

    def __post_init__(self) -> None:
        for each in dataclasses.fields(self):
            try:
                object.__setattr__(self, each.name, _conformed(getattr(self, each.name), each.type))
            except (TypeError, ValueError):
                raise ProtocolError(f"{type(self).__name__} with a wrong `{each.name}`") from None

    def encode(self) -> bytes:
        return json.dumps([type(self).__name__, self], default=vars).encode()


def decode(data: Union[bytes, bytearray]) -> WireMessage:
    try:
        kind, fields = json.loads(data)
        return _KINDS[kind](**fields)
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ProtocolError("a message of no known kind") from None


def _conformed(value: Any, kind: Any) -> Any:
    """The value as its annotation has it, with tuples for lists and messages for tables."""
    if kind is Any or type(value) is kind or (kind is float and type(value) is int):
        return value
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Union:  # only ever Optional
        return None if value is None else _conformed(value, inner[0])
    if origin is Literal and value in inner:
        return value
    if origin is tuple and isinstance(value, (list, tuple)):
        kinds = (inner[0],) * len(value) if inner[-1] is ... else inner
        if len(kinds) == len(value):
            return tuple(map(_conformed, value, kinds))
    if origin is dict and isinstance(value, dict):
        return {key: _conformed(item, inner[1]) for key, item in value.items()}
    if origin is None and issubclass(kind, WireMessage):
        return kind(**value)
    raise TypeError


# Replies to any request.


class Done(WireMessage):
    """Says that a request has succeeded, or ends a run of data."""


class Failure(WireMessage):
    reason: str


# The guest's life.


class Folders(WireMessage):
    workspace: str
    runtime: str  # small, and for the guest alone, so that a full /tmp cannot break it
    scratch: str  # on disk: the home folder, inputs and long outputs


class GitSetup(WireMessage):
    """The user's own settings, for a repository that the model makes."""

    settings: str
    ignored: str  # patterns


class GuestSetup(WireMessage):
    """How the guest is to set itself up. It comes with the source, before the first frame."""

    folders: Folders
    memory: int
    # In these variables and files, $PATH is the image's own, and $PROXY_PORT is that of the proxy.
    additions: dict[str, str]
    files: dict[str, str]  # the text of each, by a path that may start with ~
    links: dict[str, str]  # the folder to which each such path leads
    authority: str  # a certificate to trust beside the image's own, which goes in AUTHORITIES
    environment: dict[str, str]  # the user's variables
    proxy: bool
    report_servers: bool
    heartbeat_timeout: float  # if no heartbeat comes for this long, the host is gone; 0 for never
    shadowed: tuple[str, ...]  # folders to fill with what --setup left for them
    git: GitSetup
    # If changes are to go back over the stream: the names that stay behind, wherever they occur.
    unmirrored: Optional[tuple[str, ...]]


class Hello(WireMessage):
    python: str
    packages: tuple[str, ...]
    programs: tuple[str, ...]
    bytecode: dict[str, str]  # of the guest, if the host has asked for it: each file, in base64


class Heartbeat(WireMessage):
    pass


class Discard(WireMessage):
    """Ends an interpreter, or all of them, once it has closed its files."""

    interpreter: Optional[str]


# Actions.


class InterpreterRequest(WireMessage):
    """A request for an interpreter, which takes them one at a time."""

    interpreter: str
    timeout: float


class Run(InterpreterRequest):
    """Answered with output, and then a `RunResult`."""

    language: Literal["python", "bash"]
    code: str
    max_output: int
    imports: dict[str, Any]
    tools: tuple[str, ...]
    browser: bool
    time_to_wait: float = 0  # for jobs, beyond the timeout


class Interrupt(WireMessage):
    pass


class Background(WireMessage):
    """Lets a bash action go on as a job."""


class Skipped(WireMessage):
    """Stands for the middle of a long output."""

    size: int
    lines: int = 0  # how many lines end in it
    failures: tuple[tuple[int, int, str], ...] = ()  # its lines that report failures


class Restarted(WireMessage):
    """Comes before the reply if Python and its spare have both died, and lost the variables."""


class RunResult(WireMessage):
    status: Literal["ok", "error", "timeout", "killed", "denied", "interrupted", "background"]
    note: str = ""
    overflow_file: str = ""  # holds an output that was too long to show
    refused_import: str = ""
    has_run: bool = True
    has_open_files: bool = False
    has_running_jobs: bool = False
    has_changes: bool = False  # in a mirrored workspace
    directory: str = ""
    exported: tuple[str, ...] = ()  # the names of the variables that actions have set


class CloseArchives(InterpreterRequest):
    """Closes the gzip, zip and other archives that Python has left open."""


# Background jobs.


class JobState(WireMessage):
    number: int
    name: str
    log: str
    seconds: float
    status: Optional[int]  # as a shell gives it; None while it runs


class JobEnded(WireMessage):
    """The guest sends this unasked."""

    job: JobState
    interpreter: str  # that started it
    last_lines: str


class ListJobs(WireMessage):
    pass


class JobList(WireMessage):
    jobs: tuple[JobState, ...]
    servers: tuple[tuple[int, str], ...]  # the port and the command of each, job or not


class StopJob(WireMessage):
    """Answered with a `JobState`."""

    number: int


class ReadJob(WireMessage):
    """Answered with the newest of what its log has gained since it had this size."""

    number: int
    size: int


class JobOutput(WireMessage):
    job: JobState
    text: str
    size: int


# Plain processes.


class StartProcess(WireMessage):
    """Answered with `Done`, then the output, and then `ProcessEnded`.

    Meanwhile the host sends the process's input, and `Done` at the end of it.
    """

    name: str  # by which later requests refer to it
    argv: tuple[str, ...]
    environment: dict[str, str]  # variables to add to the sandbox's own
    directory: str  # relative to the workspace, unless it is absolute
    terminal: Optional[tuple[int, int]]  # columns and rows
    merges_stderr: bool


class SignalProcess(WireMessage):
    """It has a channel of its own, or it would wait behind input that the process does not read."""

    name: str
    number: int


class LimitProcess(WireMessage):
    """Has the process killed after this long, not counting any wait for the host or the user."""

    name: str
    seconds: float


class ProcessEnded(WireMessage):
    status: int  # as a shell gives it
    timed_out: bool = False


# Variables. `State`, with what it holds, is also the format in which sessions store them.


class ListVariables(InterpreterRequest):
    pass


class Variables(WireMessage):
    rows: tuple[tuple[str, str, int], ...]  # a name, a kind and a size


class Group(WireMessage):
    """One pickle. Without `chunks`, it is stored in one piece, under `digest`."""

    names: tuple[str, ...]
    digest: str
    code: bool  # whether it holds bytecode, which only one version of Python can run
    chunks: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(re.fullmatch("[0-9a-f]{64}", each) for each in (self.digest, *self.chunks)):
            raise ProtocolError("Group with a wrong digest")

    @property
    def pieces(self) -> tuple[str, ...]:
        return self.chunks or (self.digest,)


class Shell(WireMessage):
    directory: str = ""
    environment: dict[str, Optional[str]] = field(default_factory=dict)  # None for one removed
    bash: str = ""


class State(WireMessage):
    groups: tuple[Group, ...] = ()
    unsaved: dict[str, str] = field(default_factory=dict)  # each name with the reason
    sources: dict[str, str] = field(default_factory=dict)
    python: str = ""
    path: tuple[str, ...] = ()
    submodules: tuple[str, ...] = ()
    actions: int = 0
    shell: Shell = Shell()


class SaveVariables(InterpreterRequest):
    file: str
    size: int
    chunk_size: int
    seconds: float


class SavedVariables(WireMessage):
    state: State
    places: dict[str, tuple[int, int]]  # each piece's offset and size in the file


class RestoreVariables(InterpreterRequest):
    file: str
    offsets: dict[str, int]  # of each group in the file, by its digest
    seconds: float
    state: State
    with_shell: bool
    unchanged: tuple[str, ...]
    irreplaceable: tuple[str, ...]  # variables to set aside, in case `leaving` is entered again
    leaving: Optional[str]
    entering: Optional[str]


class RestoredVariables(WireMessage):
    missing: dict[str, str]  # each name with the reason


# Files.


class Upload(WireMessage):
    path: str
    variable: Optional[str] = None  # an environment variable that is set to the path


class Download(WireMessage):
    path: str
    spans: Optional[tuple[tuple[int, int], ...]] = None  # offsets and sizes, if not all of it


class ReadTree(WireMessage):
    """Answered with an entry for each path that has changed, and then `Done`."""

    again: tuple[str, ...]  # paths to send even if they have not changed
    was_cut_short: bool  # if the last such request was, all of its paths are wanted again
    largest: int  # the size above which a file is left behind


class WriteTree(WireMessage):
    """Followed by entries, and then `Done`."""


class TreeEntry(WireMessage):
    """One path of a tree. If it is a file, its data follows."""

    path: str  # within the workspace, unless it is absolute
    mode: int  # 0 for what is gone
    target: str = ""  # of a symlink
    written: int = 0  # a file's time in nanoseconds, unless that is to be now


# Servers in the sandbox.


class Dial(WireMessage):
    """Answered with `Done`, and then the bytes of a connection to that port."""

    port: int


class OpenDoors(WireMessage):
    """At each of these hosts and ports, and no others, the guest passes plain TCP to the host."""

    addresses: tuple[tuple[str, int], ...]


class ShutDoors(WireMessage):
    """The answer to `OpenDoors`."""

    failures: tuple[tuple[str, int, str], ...]  # each address that could not be opened, and why


class Listening(WireMessage):
    """Tells the host that a server has started to listen."""

    port: int


# What the guest asks of the host.


class CallFunction(WireMessage):
    """The arguments and the result travel as data, which may be longer than a message."""

    interpreter: str  # empty for a program
    function: str
    has_changes: bool = False  # in a mirrored workspace


class Connect(WireMessage):
    """Answered with `Done` and then the connection's bytes, or with a `Refusal`."""

    head: str


class PauseClocks(WireMessage):
    """No action or process uses up its time until the host closes this channel."""


class Refusal(WireMessage):
    response: str  # in HTTP
