"""A feature that no front end knows of, with a command that asks a question of a new kind."""

import sys
from pathlib import Path

from codeact_cli.core.questions import Choice, Question
from codeact_cli.session import feature_list
from codeact_cli.session.command import Command, Table
from codeact_cli.session.feature import Feature
from tests.harness import COMMAND

SIZES = (
    Choice("small", "A small one"),
    Choice("strong", "Strong"),
    Choice("other", "Something else", words="WHAT", asks_for_words="What?", needs_words=True),
    Choice("no", "No tea"),
)


class Tea(Feature):
    def commands(self):
        return [Command("tea", "KIND", "Order some tea.", self._order)]

    async def _order(self, kind):
        decision = await self.user.ask(Question("tea_size", "Which size?", SIZES, widens=False))
        return Table([(kind, decision.choice, decision.words)])


def register():
    sys.modules["codeact_cli.features.tea.feature"] = sys.modules[__name__]
    feature_list.FEATURES += ("tea:Tea",)


def add_tea(codeact):
    """Have each `codeact` that the test starts from now on register the feature."""
    (folder := codeact.home.parent / "site").mkdir()
    (folder / "sitecustomize.py").write_text(f"import {__name__}\n{__name__}.register()\n")
    codeact.environment["PYTHONPATH"] = f"{folder}:{Path(__file__).parents[1]}"
    codeact.command = COMMAND
