"""For a cloud sandbox, which can mount nothing: the project's packages are built into its image."""

import os

from codeact_cli.features.projects.indexes import IndexSettings, without_login
from codeact_cli.features.projects.language import ProjectFiles, reading
from codeact_cli.features.projects.python.declarations import MANIFESTS, Declarations
from codeact_cli.features.projects.python.wheels import only_plain
from codeact_cli.features.projects.steps import PreparationError
from codeact_cli.sandbox.mounts import WORKSPACE
from codeact_cli.sandbox.recipe import best_effort_pip_layer
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.workspace.requirements import package_name

ADVICE = (
    "The packages that the project declares are installed, and its own code is on PYTHONPATH. "
    "Run pytest and other commands directly, with no venv, tox or `uv sync` first."
)


class ImagePackages:
    """The service's builder has the network, so it is given names and versions, and no file."""

    def __init__(self, files: ProjectFiles, settings: IndexSettings) -> None:
        """Blocks. Raises PreparationError if nothing can be done."""
        with reading("pyproject.toml"):
            declared = Declarations(files, roots := files.roots(MANIFESTS))
        pins = [*declared.constraints, *declared.locked()]
        names_another = declared.origins.indexes or declared.pages or declared.no_index
        # There, anybody may have published a package under the name of a private one.
        if settings.python.addresses or settings.python.no_index or names_another:
            raise PreparationError(
                "the service would use the public index, and you or the project name another. "
                "Name what is public with --with"
            )
        names = set(map(package_name, declared.requirements))
        elsewhere = sorted(names.intersection(declared.origins.tied(names)) - declared.names)
        self.problems = [f"{name} is not a package in an index" for name in elsewhere]
        self.problems += [f"{without_login(x)} is outside the workspace" for x in declared.outside]
        local = {*declared.names, *elsewhere}
        wanted = [line for line in declared.requirements if package_name(line) not in local]
        packages = only_plain(wanted, self.problems)
        self.layers = (best_effort_pip_layer(packages, only_plain(pins)),) if packages else ()
        folders = [
            os.path.normpath(f"{WORKSPACE}/{folder}/{inner}")
            for folder in dict.fromkeys([*roots, *declared.projects])
            for inner in ("src", ".")
        ]
        self.equipment = SandboxSpec(variables={"PYTHONPATH": ":".join(folders)})
