"""Where a model is, and what is known about it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Endpoint:
    name: str  # as the user knows it
    provider: str  # litellm's name for the protocol; empty leaves the choice to litellm
    model: str  # as the server knows it
    api_base: str | None = None
    api_key: str | None = field(default=None, repr=False)
    window: int | None = None
    row: dict[str, Any] = field(default_factory=dict)  # of the catalog

    @property
    def is_small(self) -> bool:
        """Whether it runs on the user's own machine, where models are usually weak."""
        return self.name.startswith("local/") or self.provider == "ollama_chat"

    @property
    def is_claude(self) -> bool:
        return self.provider == "anthropic" or (
            self.provider != "openai" and "claude" in self.model
        )

    @property
    def key_variable(self) -> str:
        return f"{self.provider.upper()}_API_KEY" if self.provider else "the provider's API key"
