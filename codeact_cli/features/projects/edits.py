"""Drops what was edited by hand in a workspace's installed packages."""

import contextlib
from collections.abc import AsyncIterator

from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.language import Language
from codeact_cli.features.projects.python import project as python
from codeact_cli.features.projects.seal import Seal
from codeact_cli.features.projects.steps import StepRunner

_OWED = "to-reinstall"


def are_edited(own: cache.WorkspaceCache, kind: type[Language]) -> bool:
    """Blocks."""
    return bool(kind.installed) and Seal(own, kind.name, kind.installed).is_broken()


async def drop(own: cache.WorkspaceCache, kind: type[Language]) -> bool:
    """Remove a language's packages if any was edited. It then counts as not prepared."""
    async with own.exclusively():
        if not await in_thread(are_edited, own, kind):
            return False
        if kind is python.Python:
            versions = await in_thread(python.installed_versions, own)
            own.remember(_OWED, own.recall(_OWED) | versions)
        async with cache.scratch() as doomed:
            seal = Seal(own, kind.name, kind.installed)
            await uninterrupted(in_thread(seal.move_contents, doomed))
        await in_thread(seal.renew)
    return True


async def reinstall(jobs: StepRunner) -> list[str]:
    """Bring back what had been installed in mid-session. Return the names of what is lost."""
    if not (versions := jobs.cache.recall(_OWED)):
        return []
    async with installing(jobs.cache, python.Python):
        lost = await python.reinstall(jobs, versions)
        jobs.cache.remember(_OWED, {})
    return lost


@contextlib.asynccontextmanager
async def installing(own: cache.WorkspaceCache, kind: type[Language]) -> AsyncIterator[None]:
    """Wraps codeact's own changes to a language's packages, which are no edits."""
    async with own.exclusively():
        try:
            yield
        finally:
            if kind.installed:
                await uninterrupted(in_thread(Seal(own, kind.name, kind.installed).renew))
