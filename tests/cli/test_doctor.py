from tests.scripted import Fail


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
