import base64
import io
import re

import pytest
from PIL import Image, ImageColor

from tests.scripted import Fail, Say, py


def test_a_sound_set_up(codeact):
    codeact.model.script = ["OK"]
    done = codeact("doctor", "--memory", "256m")
    verdicts = [line.split()[:2] for line in done.stdout.splitlines()]
    assert verdicts == [["ok", s] for s in ("engine", "memory", "image", "workspace", "model")]
    assert done.returncode == 0


def test_too_little_memory_and_a_missing_image_are_warnings(codeact, engine):
    codeact.model.script = ["OK"]
    report = codeact("doctor", "--memory", "9t", "--image", "not-here").stdout
    assert "lower --memory" in report
    assert "docker pull not-here" in report


def test_each_failure_has_its_remedy(cli):
    cli.environment["DOCKER_HOST"] = f"unix://{cli.home}/no.sock"
    cli.model.script = [Fail(401)]
    done = cli("doctor", "--sandbox", "docker")
    assert done.returncode == 4
    assert "start Docker" in done.stdout
    assert "Check the key" in done.stdout


def test_what_the_host_lacks_is_named(cli):
    (cli.home / "file").touch()
    cli.environment.update(XDG_CACHE_HOME=f"{cli.home}/file/cache", PATH=str(cli.home))
    cli.model.script = ["OK"]
    done = cli("doctor", "--sandbox", "bubblewrap")
    for words in ("set XDG_CACHE_HOME", "git is not installed", "install bubblewrap"):
        assert words in done.stdout
    assert done.returncode == 4


def test_a_workspace_may_hold_only_what_is_hidden(codeact):
    (codeact.workspace / ".env").touch()
    codeact.model.script = ["OK"]
    assert re.search(r"ok +workspace .* is there", codeact("doctor").stdout)


@pytest.mark.parametrize("actions", ["code", "tools"])
def test_live_tries_a_block_a_step_an_image_and_the_cache(codeact, model, actions):
    def name_the_colour(request):
        data = base64.b64decode(request["messages"][-1]["content"][0]["source"]["data"])
        pixel = Image.open(io.BytesIO(data)).getpixel((0, 0))
        return next(name for name in ImageColor.colormap if ImageColor.getrgb(name) == pixel)

    code = "open('ran', 'w')"
    call = Say(reasoning="Hm.", calls=(("python", {"code": code}),))
    model.script = [call if actions == "tools" else Say(py(code), "Hm.")]
    model.script += [lambda _: Say(re.search(r"\d{4}", model.last_told())[0], cached=(900, 0))]
    model.script += [name_the_colour]
    claude = ["-m", "anthropic/claude-sonnet-5-5", "--api-base", model.url]
    done = codeact("doctor", "--live", "--actions", actions, *claude)
    for subject in ("block", "next step", "image", "cache", "model"):
        assert re.search(rf"^ok +{subject} ", done.stdout, re.M), done.stdout
    assert (done.returncode, model.refused, list(codeact.workspace.iterdir())) == (0, [], [])


def test_live_says_what_the_model_cannot_do(codeact):
    codeact.model.script = [py("print(1)"), "It is seven."]
    done = codeact("doctor", "--live")
    assert re.search(r"failed +next step .*seven.*\nwarning +cache", done.stdout)
    assert done.returncode == 1
