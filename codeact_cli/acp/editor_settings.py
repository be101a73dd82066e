"""What the editor's menus choose for a session: the mode, the model and its effort."""

from collections.abc import Iterable
from typing import Any

from acp import schema

from codeact_cli.acp.outbox import Outbox
from codeact_cli.config.sections import EFFORTS, Config
from codeact_cli.core.errors import UsageError
from codeact_cli.model.choice import suggested_names
from codeact_cli.session.session import SessionStatus

_MODES = {
    "code": "Run actions in the sandbox, unasked.",
    "ask": "Ask before each action.",
    "plan": "Agree on a plan first. Until then the workspace is read-only.",
}
_DEFAULT = "default"


class EditorSettings:
    def __init__(self, config: Config, outbox: Outbox) -> None:
        self.plans = config.agent.plan
        self.asks = config.agent.approve == "always"  # during a plan too, and after it
        self._outbox = outbox
        self._model, self._effort = config.model.model, config.model.effort
        self._models = suggested_names(config.model)

    @property
    def mode(self) -> str:
        if self.plans:
            return "plan"
        return "ask" if self.asks else "code"

    def offered(self) -> dict[str, Any]:
        """The mode is there twice, since some clients read only the older form."""
        modes = [schema.SessionMode(id=m, name=m.title(), description=d) for m, d in _MODES.items()]
        state = schema.SessionModeState(current_mode_id=self.mode, available_modes=modes)
        return {"modes": state, "config_options": self.options()}

    def options(self) -> list[schema.SessionConfigOptionSelect]:
        options = [_menu("mode", "mode", self.mode, _MODES)]
        if self._model:  # Otherwise one is chosen as the session starts.
            self._models = list(dict.fromkeys([*self._models, self._model]))
            options.append(_menu("model", "model", self._model, self._models))
        efforts = (_DEFAULT, *EFFORTS)
        return [*options, _menu("effort", "thought_level", self._effort or _DEFAULT, efforts)]

    def set_mode(self, mode: str) -> None:
        if mode not in _MODES:
            raise UsageError(f"There is no mode {mode}. Choose one of {', '.join(_MODES)}.")
        self.plans = mode == "plan"
        if not self.plans:
            self.asks = mode == "ask"
        self._announce_mode()

    def set_planning(self, plans: bool) -> None:
        if plans != self.plans:
            self.plans = plans
            self._announce_mode()

    def end_asking(self) -> None:
        self.asks = False
        self._announce_mode()

    def follow(self, status: SessionStatus) -> None:
        if (status.model, status.effort) != (self._model, self._effort):
            self._model, self._effort = status.model, status.effort
            self._announce()

    def _announce_mode(self) -> None:
        self._outbox.put(schema.CurrentModeUpdate(current_mode_id=self.mode))
        self._announce()

    def _announce(self) -> None:
        self._outbox.put(schema.ConfigOptionUpdate(config_options=[*self.options()]))


def _menu(
    id: str, category: str, current: str, values: Iterable[str]
) -> schema.SessionConfigOptionSelect:
    choices = [schema.SessionConfigSelectOption(value=value, name=value) for value in values]
    return schema.SessionConfigOptionSelect(
        id=id, name=id.title(), category=category, current_value=current, options=choices
    )
