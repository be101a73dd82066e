"""How the model acts just now: by fenced blocks, by native calls, or by either."""

from collections.abc import Callable, Iterable

from codeact_cli.actions.native import Function, NativeCalls
from codeact_cli.agent import prompts
from codeact_cli.agent.conversation import Conversation
from codeact_cli.agent.tool import Tool
from codeact_cli.config.sections import AgentConfig
from codeact_cli.core.records import RUNNER_NAMES
from codeact_cli.model.model import Model
from codeact_cli.model.provider import Functions

_FENCES = {"python": "```py", "bash": "```bash"}


class ActionForm:
    """Under `auto` this follows the model, which may change, and what it has done so far."""

    def __init__(
        self,
        config: AgentConfig,
        model: Callable[[], Model],
        conversation: Conversation,
        tools: Iterable[Tool] = (),
    ) -> None:
        self._config, self._model, self._conversation = config, model, conversation
        listed = (tool for tool in tools if tool.is_listed and config.actions == "tools")
        functions = [Function(tool.name, tool.description, tool.parameters) for tool in listed]
        self._calls = NativeCalls(config.languages, functions)

    @property
    def is_automatic(self) -> bool:
        return self._config.actions == "auto"

    @property
    def calls(self) -> NativeCalls | None:
        """Those that the model is offered."""
        is_offered = (
            self._model().takes_calls if self.is_automatic else self._config.actions == "tools"
        )
        return self._calls if is_offered else None

    @property
    def functions(self) -> Functions:
        return self.calls.definitions if self.calls else ()

    @property
    def fences_run(self) -> bool:
        """A model that has acted by a call means a fence as a quotation."""
        return not self.calls or (self.is_automatic and not self._conversation.has_called)

    def instructions(self) -> str:
        languages = self._config.languages
        if not self.calls:
            return prompts.system(
                "by_code", fences=" or ".join(map(_FENCES.__getitem__, languages))
            )
        if self.is_automatic:
            return prompts.system(
                "by_runners", names=" or ".join(map(RUNNER_NAMES.__getitem__, languages))
            )
        return prompts.system("by_calls")
