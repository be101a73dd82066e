import typer

app = typer.Typer(help="Manage sandbox images.", no_args_is_help=True)


@app.command()
def build() -> None:
    """Build the default image, unless it is up to date, and print its tag."""
    from codeact_cli.cli.signals import run_until_signalled

    raise typer.Exit(run_until_signalled(_build()))


async def _build() -> int:
    from codeact_cli.sandbox import engine
    from codeact_cli.sandbox.images import Images
    from codeact_cli.terminal.screen import StreamScreen
    from codeact_cli.terminal.transcript import Transcript
    from codeact_cli.threads import from_any_thread, in_thread

    screen = StreamScreen()
    images = Images(engine.connect(), from_any_thread(Transcript(screen)))
    try:
        tag = await in_thread(images.ensure, None)
    finally:
        screen.show(None)
    print(tag)
    return 0
