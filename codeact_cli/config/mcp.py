"""The settings of one MCP server, from a file or from an editor."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class ServerConfig:
    name: str
    command: str = ""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    is_sse: bool = False
    lacks: str = ""  # why it cannot be started
    files: tuple[Path, ...] = ()  # what it reads and runs as it starts, as far as its entry shows
