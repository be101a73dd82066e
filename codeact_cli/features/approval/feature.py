"""Asks the user about each of the model's actions."""

from codeact_cli.agent.participant import Rejection, ask_to_run
from codeact_cli.core.records import Action
from codeact_cli.session.feature import Feature


class Approval(Feature):
    async def before_action(self, action: Action) -> Action | Rejection:
        if not self.context.approves_each_action:
            return action
        return await ask_to_run(action, self.user)
