"""The commands that look at the set-up and take no turn: `doctor`, `tools` and `sandbox build`."""

from rich.console import Console
from rich.text import Text

from codeact_cli.agent.tool import rank
from codeact_cli.config.sections import Config
from codeact_cli.core.streams import reserve_stdout
from codeact_cli.core.text import printable
from codeact_cli.core.threads import from_any_thread
from codeact_cli.doctor import examine
from codeact_cli.sandbox.base import build_image
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.runtime import Runtime
from codeact_cli.terminal.screen import StreamScreen
from codeact_cli.terminal.transcript import Transcript

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


async def report_findings(config: Config, is_live: bool) -> int:
    """Return the exit status that a run would fail with, or 0."""
    console, progress, exit_status = Console(soft_wrap=True), StreamScreen(), 0
    async for finding in examine(config, is_live, from_any_thread(Transcript(progress))):
        progress.show(None)
        verdict = (f"{finding.verdict:8}", _COLOURS[finding.verdict])
        detail = printable(finding.detail).replace("\n", "\n" + " " * 19)
        console.print(Text.assemble(verdict, (f"{finding.subject:11}", "bold"), detail))
        exit_status = exit_status or finding.exit_status
    return exit_status


async def list_tools(config: Config, query: str) -> int:
    stdout, transcript = reserve_stdout(), Transcript(StreamScreen())
    offered = await Runtime().list_tools(config, transcript)
    for tool in rank(offered, query):
        remark = " [needs approval]" if tool.needs_approval else ""
        print(printable(tool.summary) + remark, file=stdout, flush=True)
    if not offered:
        transcript.say("There are no tools. Add some with --tools, --mcp-config or --web.")
    return 0


async def build_sandbox(config: Config) -> int:
    screen = StreamScreen()
    spec = SandboxSpec(config.sandbox, config.workspace)
    try:
        backend, _ = await build_image(spec, from_any_thread(Transcript(screen)))
    finally:
        screen.show(None)
    print(backend.image)
    return 0
