"""Signs that a weak model's answer is not worth giving. Each returns what to tell it, if so."""

import re
from collections.abc import Callable

from codeact_cli.core.records import Answer, Outcome
from codeact_cli.features.coaching.task import CoachedTask, remark

Doubt = Callable[[CoachedTask, Answer, Outcome | None], str | None]
_SAVES = re.compile(r"write|edit_file|apply_patch|dump|save|\.to_")


def ran_nothing(task: CoachedTask, answer: Answer, last: Outcome | None) -> str | None:
    return remark("ran_nothing") if task.previews and not last else None


def follows_an_error(task: CoachedTask, answer: Answer, last: Outcome | None) -> str | None:
    has_failed = last and last.failed and not last.was_withheld
    return remark("answered_after_error") if has_failed else None


def only_defined(task: CoachedTask, answer: Answer, last: Outcome | None) -> str | None:
    """The model has written out a corrected function, and takes the file for corrected."""
    if not last or last.observation.output or last.action.language != "python":
        return None
    defined = re.search(r"^(?:def|class) (\w+)", last.action.code, re.MULTILINE)
    if not defined or _SAVES.search(last.action.code):
        return None
    return remark("only_defined", name=defined[1])


def left_unwritten(task: CoachedTask, answer: Answer, last: Outcome | None) -> str | None:
    return next((remark("unwritten", name=name) for name in task.missing_files()), None)


def found_nothing(task: CoachedTask, answer: Answer, last: Outcome | None) -> str | None:
    """Far more often than not, a filter that matches nothing is a wrong one."""
    if last and _SAVES.search(last.action.code):  # A second try would write twice.
        return None
    is_nothing = answer.value is not False and answer.value in (0, None, "", [], {})
    return remark("found_nothing", answer=answer.text) if is_nothing else None


ALL: tuple[Doubt, ...] = (
    ran_nothing,
    follows_an_error,
    only_defined,
    left_unwritten,
    found_nothing,
)
# The others are only suspicions, which are not worth the turn's last step.
GRAVE: tuple[Doubt, ...] = (follows_an_error, only_defined)
