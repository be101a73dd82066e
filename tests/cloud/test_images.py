"""What is built at the service."""

from tests.harness import assert_clear_failure, of_type
from tests.scripted import bash


def test_setup_sees_no_secret_and_lasts_into_a_resumed_session(codeact, service):
    (codeact.workspace / ".env").write_text("hunter2")
    (codeact.workspace / ".git").mkdir()
    (codeact.workspace / ".git/config").write_text("# hunter2")
    (codeact.workspace / "shown").write_text("shown")
    setup = "mkdir node_modules; cat .env .git/config shown > node_modules/seen; true"
    assert codeact.run(bash("true"), "Done.", flags=["--setup", setup]).returncode == 0
    seen = codeact.events(bash("cat node_modules/seen"), "Done.", flags=["-c"])
    assert (of_type(seen, "observation")[0]["output"], len(service.builds)) == ("shown", 1)


def test_a_build_that_fails_is_not_taken_for_an_image(codeact, service):
    flags = ["--setup", "test -e /index/mended"]
    assert_clear_failure(codeact("sandbox", "build", *flags), 4, "could not build", "--setup")
    (service.index / "mended").touch()
    assert (codeact("sandbox", "build", *flags).returncode, len(service.builds)) == (0, 2)
