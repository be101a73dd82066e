"""The `codeact` command. Each subcommand imports what it needs only once it runs."""

import gc
import os
import resource
import sys

_OPEN_FILES = 10_240  # the most that macOS grants; its usual 256 would hold about 25 sessions


def main() -> None:
    # A stream may be closed, as by `>&-`, or be in a locale that lacks some characters.
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: SIM115
        stream.reconfigure(errors="replace")
        setattr(sys, name, stream)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    gc.set_threshold(250_000)  # The imports make about that many objects, and little garbage.
    sys.setswitchinterval(0.001)  # A thread that computes must hold up no key and no request.
    try:
        from codeact_cli.cli.app import invoke

        invoke(sys.argv[1:])
    except Exception as error:
        from codeact_cli.core.debug import explained

        failure = explained(error)
        print(failure, file=sys.stderr)
        sys.exit(failure.exit_status)
    finally:
        gc.freeze()  # Without this, exiting would take longer than a dozen steps.
