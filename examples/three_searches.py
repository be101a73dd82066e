"""Three searches, merged and deduplicated in one step, through the Python API.

python examples/three_searches.py
"""

import asyncio

from codeact_cli import Agent

TASK = """Search the web for "sandbox", "container" and "namespace", all in one step.
Merge the results, drop repeated addresses, and answer with the sorted list of addresses."""


async def main() -> None:
    async with Agent(web=True, read_only=True) as agent:
        result = await agent.run(TASK)
    print(result.answer or result.reason)


if __name__ == "__main__":
    asyncio.run(main())
