"""`codeact login` and `logout`, and the same steps for a REPL that starts without a key."""

import contextlib
import os
import sys
import termios
from collections.abc import Iterator, Mapping
from typing import Any

from codeact_cli.config import logins
from codeact_cli.config.masking import without_secrets
from codeact_cli.core.errors import CodeactError, UsageError
from codeact_cli.core.events import Event, Notice
from codeact_cli.core.text import decoded, printable
from codeact_cli.core.threads import in_thread
from codeact_cli.model import choice
from codeact_cli.model.providers import WITH_KEYS
from codeact_cli.model.signing_in import SignIn, check_provider
from codeact_cli.session.configuring import config_for

_LONGEST_KEY = 16 * 1024


async def log_in(provider: str | None, flags: Mapping[str, Any], *, checks: bool = True) -> int:
    if not provider and os.isatty(0):
        provider = await _ask_provider()
    if not provider:
        raise UsageError(f"Name a provider, as in `codeact login openai`: {', '.join(WITH_KEYS)}.")
    sign_in = await in_thread(SignIn, provider, flags)
    await _keep(provider, sign_in, await _read_key(provider, sign_in), checks)
    return 0


def log_out(provider: str | None) -> None:
    stored = logins.providers()
    if provider:
        check_provider(provider)
    elif len(stored) > 1:
        raise UsageError(f"Name the provider whose key is to go: {', '.join(stored)}.")
    going = [each for each in stored if provider in (None, each)]
    if not going:
        print(f"No key is stored{f' for {provider}' if provider else ''}.")
    for each in going:
        logins.remove(each)
        print(f"Removed the key for {each}.")
        if variable := choice.key_variable(each):
            print(f"{variable} is set, and is still used.")


async def offer_login(flags: Mapping[str, Any]) -> None:
    """If the REPL would have no key, ask until one works or the user goes on without."""
    if not (lack := await choice.missing_key(config_for(flags).model)):
        return
    _say("codeact needs an API key, which it stores as `codeact login` does. Enter skips this.")
    while provider := lack.provider or await _ask_provider():
        try:
            sign_in = await in_thread(SignIn, provider, flags)
        except UsageError as error:
            _say(str(error))
            if lack.provider:
                return
            continue
        if not (key := await _read_key(provider, sign_in)):
            return
        try:
            await _keep(provider, sign_in, key, checks=True)
            return
        except CodeactError as error:
            _say(str(error))


async def _keep(provider: str, sign_in: SignIn, key: str, checks: bool) -> None:
    login = sign_in.login(key)
    if checks:
        _say(f"{await sign_in.try_key(login.key, _show)} answers.")
    path = logins.store(provider, login)
    only = f" It is sent only to {without_secrets(login.address)}." if login.address else ""
    print(printable(f"Stored the key for {provider} in {path}.{only}"))
    if variable := choice.key_variable(provider):
        _say(f"{variable} is set, and wins over the stored key. Unset it to use this one.")


async def _ask_provider() -> str:
    numbered = {str(number): name for number, name in enumerate(WITH_KEYS, 1)}
    _say("\n".join(f"  {number}. {name}" for number, name in numbered.items()))
    answer = await _ask("Which provider? ")
    return numbered.get(answer, answer)


async def _read_key(provider: str, sign_in: SignIn) -> str:
    if not os.isatty(0):
        return decoded(await in_thread(_read_all)).strip()
    where = f" at {without_secrets(sign_in.address)}" if sign_in.address else ""
    with _without_echo():
        return await _ask(f"API key for {provider}{where} (not shown): ")


async def _ask(question: str) -> str:
    """This reads the descriptor, since a thread that Ctrl-C leaves in `sys.stdin` blocks exit."""
    print(printable(question), end="", file=sys.stderr, flush=True)
    return (await in_thread(os.read, 0, _LONGEST_KEY)).decode(errors="replace").strip()


def _read_all() -> bytes:
    data = b""
    while sys.stdin and (chunk := os.read(0, _LONGEST_KEY)):
        if len(data := data + chunk) > _LONGEST_KEY:
            raise UsageError("That is too long for a key. Pipe in the API key alone.")
    return data


@contextlib.contextmanager
def _without_echo() -> Iterator[None]:
    before, silent = termios.tcgetattr(0), termios.tcgetattr(0)
    silent[3] = silent[3] & ~termios.ECHO | termios.ECHONL
    termios.tcsetattr(0, termios.TCSANOW, silent)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSANOW, before)


def _show(event: Event) -> None:
    if isinstance(event, Notice):
        _say(event.text)


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
