"""`codeact models`."""

import json
import sys

from codeact_cli.config.sections import ModelConfig
from codeact_cli.core.events import Event, Notice
from codeact_cli.core.text import printable
from codeact_cli.model.listing import usable_models
from codeact_cli.terminal.plain_table import print_table

_NONE = "No model is set up. `codeact login` stores a key, and --all lists what keys would give."


async def list_models(config: ModelConfig, every: bool, as_json: bool) -> int:
    models = await usable_models(config, _warn, every=every)
    if not models:
        _warn(Notice(_NONE))
    elif as_json:
        print("\n".join(json.dumps(model._asdict()) for model in models))
    else:
        rows = [
            (name, f"{window:,}" if window else "-", _dollars(given), _dollars(written))
            for name, window, given, written in models
        ]
        print_table([("model", "window", "input/1M", "output/1M"), *rows])
    return 0


def _dollars(price: float | None) -> str:
    return "-" if price is None else f"${price:.{2 if round(price, 2) == price else 3}f}"


def _warn(event: Event) -> None:
    if isinstance(event, Notice):
        print(printable(event.text), file=sys.stderr)
