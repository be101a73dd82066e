"""Failures that the user can act on. Each message names the cause and the remedy."""


class CodeactError(Exception):
    exit_status = 1


class ModelError(CodeactError):
    """The model or its provider failed."""


class PartialError(CodeactError):
    """A part of the work was done and stands, and the rest was left out."""

    exit_status = 5


class ClashError(CodeactError):
    """The user's edits and the model's cannot both be honoured, so nothing was changed."""


class UsageError(CodeactError):
    """An option, a setting or an input file is wrong."""

    exit_status = 2


class LimitError(CodeactError):
    """A limit ended the turn."""

    exit_status = 3


class BlockedError(CodeactError):
    """One of the user's hooks dropped the prompt, or ended the turn."""

    exit_status = 3


class SandboxError(CodeactError):
    """No sandbox could be had."""

    exit_status = 4


class NoEngineError(SandboxError):
    """No container engine can be used, though another kind of sandbox may be."""


class TurnStoppedError(Exception):
    """The user has answered a question in a way that ends the turn, as an interrupt would."""
