"""The commands on keys, models and settings."""

from typing import Annotated, Any

import typer

from codeact_cli.cli.help_pages import GroupedOptions
from codeact_cli.cli.options import AsJson, all_flags, finish, plain_config, with_options

app = typer.Typer()
_PROVIDER = typer.Argument(metavar="PROVIDER", help="Such as anthropic, openai or gemini.")
_NO_CHECK = typer.Option("--no-check", help="Store the key without trying it.")
_MODEL = typer.Option("--model", "-m", metavar="NAME", help="The model to try the key on.")
_ONLY_THERE = typer.Option("--api-base", metavar="URL", help="The key is for this server alone.")
_SERVER = typer.Option("--api-base", metavar="URL", help="Also list what this server has.")
_ALL = typer.Option("--all", help="Also list the providers that you have no key for.")


@app.command(short_help="Store a provider's API key.")
def login(
    context: typer.Context,
    provider: Annotated[str | None, _PROVIDER] = None,
    no_check: Annotated[bool, _NO_CHECK] = False,
    api_base: Annotated[str | None, _ONLY_THERE] = None,
    model: Annotated[str | None, _MODEL] = None,
) -> None:
    """Read an API key from a prompt or stdin, try it, and store it for you alone.

    Trying it costs a few tokens. A key in the environment wins over a stored one.
    """
    from codeact_cli.terminal.login import log_in

    flags = all_flags(context, {"api_base": api_base, "model": model})
    finish(log_in(provider, flags, checks=not no_check))


@app.command()
def logout(provider: Annotated[str | None, _PROVIDER] = None) -> None:
    """Remove a stored key."""
    from codeact_cli.terminal.login import log_out

    log_out(provider)


@app.command()
def models(
    context: typer.Context,
    every: Annotated[bool, _ALL] = False,
    api_base: Annotated[str | None, _SERVER] = None,
    as_json: AsJson = False,
) -> None:
    """List the models that you can use, with windows and prices."""
    from codeact_cli.terminal.model_list import list_models

    config = plain_config(context, {"api_base": api_base})
    finish(list_models(config.model, every, as_json or config.terminal.json))


@app.command(cls=GroupedOptions)
@with_options()
def config(context: typer.Context, **flags: Any) -> None:
    """Show each setting, and where it came from."""
    from codeact_cli.terminal.settings_list import show_settings

    show_settings(all_flags(context, flags))
