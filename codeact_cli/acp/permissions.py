"""Puts the agent's questions to the editor, as requests for permission."""

from typing import Any

from acp import schema

from codeact_cli.acp.calls import new_call_id, text_content
from codeact_cli.acp.editor_settings import EditorSettings
from codeact_cli.acp.outbox import Outbox
from codeact_cli.acp.updates import UpdateWriter
from codeact_cli.core.questions import Choice, Decision, Question, User
from codeact_cli.core.records import Action
from codeact_cli.core.text import one_line
from codeact_cli.export.markdown import fenced

_ALL = Choice("all", "Allow all in this session", is_lasting=True)


class Permissions(User):
    """Whatever is not one of the options counts as a refusal."""

    types_commands = True

    def __init__(self, outbox: Outbox, writer: UpdateWriter, settings: EditorSettings) -> None:
        self._outbox = outbox
        self._writer = writer
        self._settings = settings

    @property
    def approves_each(self) -> bool:
        return self._settings.asks

    async def ask(self, question: Question) -> Decision:
        """An option carries no words, so code is not edited, and the next prompt amends a plan."""
        choices = [
            each for each in question.choices if not (each.needs_words or each.name == "edit")
        ]
        if question.action:
            return Decision(await self._ask_about_action(question.action, choices))
        title = one_line(question.text.removesuffix("?"), 200)
        call: dict[str, Any] = {"tool_call_id": new_call_id(), "title": title}
        call["kind"] = question.topic
        if question.kind == "tool_call":
            call["content"] = [text_content(fenced(question.subject, "python"))]
        elif question.details:
            call["content"] = [text_content(fenced(question.details, "text"))]
        self._writer.show_call(schema.ToolCallStart(**call, status="pending"))
        choice = await self._settle(call, choices)
        if question.kind == "plan":  # After a refusal, the next prompt amends the plan.
            self._settings.set_planning(choice != "yes")
        return Decision(choice)

    async def _ask_about_action(self, action: Action, choices: list[Choice]) -> str:
        call = self._writer.propose(action)
        if self.approves_each:  # Otherwise it is a hook that wants to ask.
            choices.insert(-1, _ALL)
        if self._writer.is_own(call):  # Its running, or its denial, will end the call.
            choice = await self._choose(call.description, choices)
        else:
            choice = await self._settle(call.description, choices)
        if choice == "all":
            self._settings.end_asking()
            return "yes"
        return choice

    async def _settle(self, call: dict[str, Any], choices: list[Choice]) -> str:
        """Ask, and end the call with the answer."""
        choice = refusal = choices[-1].name
        try:
            choice = await self._choose(call, choices)
        finally:
            ended = schema.ToolCallProgress(tool_call_id=call["tool_call_id"])
            ended.status = "failed" if choice == refusal else "completed"
            self._writer.show_call(ended)
        return choice

    async def _choose(self, call: dict[str, Any], choices: list[Choice]) -> str:
        options = [_option(choice, refuses=choice is choices[-1]) for choice in choices]
        chosen = await self._outbox.ask(schema.ToolCallUpdate(**call), options)
        return next((choice.name for choice in choices if choice.name == chosen), choices[-1].name)


def _option(choice: Choice, refuses: bool) -> schema.PermissionOption:
    option = schema.PermissionOption(option_id=choice.name, name=choice.label, kind="allow_once")
    if refuses:
        option.kind = "reject_once"
    elif choice.is_lasting:
        option.kind = "allow_always"
    return option
