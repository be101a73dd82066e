"""Where the sandbox has the project."""

import os

import pytest

from codeact_cli.sandbox.image_sources import default_tag
from tests.sandbox.conftest import open_box
from tests.sandbox.test_container import derived_image
from tests.sandbox.test_git import sh


@pytest.fixture(params=["docker", "bubblewrap"])
def backend(request):
    request.getfixturevalue("engine" if request.param == "docker" else "bubblewrap")
    return request.param


async def assert_is_at_its_own_path(workspace, **options):
    workspace.mkdir()
    (workspace / "given").write_text("mine\n")
    (workspace.parent / "beside").touch()
    async with open_box(workspace, **options) as box:
        script = f"pwd; cat '{workspace}/given'; ls ..; ls /workspace; touch /workspace/made"
        seen = await box.prints(script, "bash")
    assert seen.split("\n") == [str(workspace), "mine", workspace.name, "given"]
    assert sorted(os.listdir(workspace)) == ["given", "made"]


async def test_it_is_at_the_users_own_path(backend, tmp_path):
    await assert_is_at_its_own_path(tmp_path / "my: prójèct, 1", sandbox=backend)


@pytest.mark.parametrize(
    ("name", "making", "changes"),
    [
        ("workspace-folder", "mkdir /workspace; touch /workspace/old", ["WORKDIR /workspace"]),
        ("workspace-link", "ln -s /srv /workspace", []),
        ("workspace-volume", "true", ["VOLUME /workspace"]),
    ],
)
async def test_an_image_may_have_a_workspace_of_its_own(engine, tmp_path, name, making, changes):
    image = derived_image(engine, default_tag(), name, making, changes)
    await assert_is_at_its_own_path(tmp_path / "work", sandbox="docker", image=image)


async def test_no_folder_above_a_subfolder_can_give_way_to_a_symlink(backend, tmp_path):
    """The host would then follow it, and take its own files for the copy."""
    sh(
        tmp_path,
        """mkdir -p top/a/b/c decoy/b/c decoy/c; echo hunter2 | tee decoy/{,b/}c/private
        cd top; git init -q; touch a/b/c/f; git add .; git commit -qm Start""",
    )
    top, listing = tmp_path / "top", "find decoy top/a -printf '%p %y\\n' | sort"
    before = sh(tmp_path, listing)
    async with open_box(top / "a/b/c", sandbox=backend) as box:
        for folder in (top / "a", top / "a/b", top / "a/b/c"):
            moving = f"import os; os.rename('{folder}', '{folder}-moved')"
            assert "busy" in (await box.py(moving)).output
        await box.prints(f"ln -s {tmp_path}/decoy {top}/a/link; touch ../beside", "bash")
        await box.sandbox.restart()
        assert await box.prints("ls", "bash") == "f"
    assert sh(tmp_path, listing) == before
