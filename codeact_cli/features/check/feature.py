"""Runs the check when the model answers, and sends the answer back if the check fails."""

from codeact_cli.agent.participant import Rejection, Step, with_demand
from codeact_cli.core.events import Asked
from codeact_cli.core.records import Answer, Observation
from codeact_cli.core.text import listed, one_line
from codeact_cli.session.feature import Feature

_DEMAND = "When you answer, this command will be run in the workspace, and must succeed: {command}"
_FAILED = "The check failed, so the task is not done.\n$ {command}\n{output}"
_LACKS_VARIABLES = (
    "The check runs in a fresh shell, without your changes to these environment variables: {names}."
)
_CANNOT_START = ("Exit status 126.", "Exit status 127.")


class Check(Feature):
    def for_sub_agent(self) -> None:
        return None

    async def before_turn(self, asked: Asked) -> Asked:
        if not (command := self.config.agent.check):
            return asked
        return with_demand(asked, _DEMAND.format(command=command))

    async def on_answer(self, answer: Answer, step: Step) -> Answer | Rejection:
        if not (command := self.config.agent.check):
            return answer
        timeout = self.config.sandbox.timeout
        outcome = await self.session.runner.run_check(step.number, command, timeout)
        if not outcome.failed:
            return answer
        reason = _FAILED.format(command=command, output=outcome.observation.output)
        if names := listed(self.session.interpreter.exported, 20):
            reason += "\n" + _LACKS_VARIABLES.format(names=names)
        return Rejection(reason, _cause(command, outcome.observation))


def _cause(command: str, seen: Observation) -> str:
    """Even a command that cannot start goes back to the model, whose task may be to make it."""
    printed = seen.output.removesuffix(seen.note).strip()
    said = one_line((printed or seen.note).rpartition("\n")[2], 200).rstrip(".")
    check = f"--check `{one_line(command, 80)}`"
    if seen.note.startswith(_CANNOT_START):
        return f"{check} cannot start: {said}. Correct it, or install it with --with."
    return f"{check} fails: {said}. Correct it if it is wrong, or add a hint to the task."
