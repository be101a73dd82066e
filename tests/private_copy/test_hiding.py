"""What never reaches the copy. All the secrets are made up."""

import os
import shutil

import pytest

from tests.private_copy.conftest import git, names, write

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nbWFkZS11cA==\n-----END OPENSSH PRIVATE KEY-----\n"
SECRETS = {
    ".env": "TOKEN=made-up-1\n",
    "api/.env.local": "TOKEN=made-up-2\n",
    ".env~": "TOKEN=made-up-3\n",
    ".envrc": "export TOKEN=made-up-4\n",
    "id_ed25519": "anything",
    "deploy/server": KEY,
    "tls/both.pem": f"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n{KEY}",
    "windows.txt": KEY.replace("\n", "\r\n"),
    "account.json": '{"private_key": "-----BEGIN PRIVATE KEY-----\\nbWFkZS11cA==\\n"}',
    "store.p12": b"\0\1",
    ".netrc": "machine example.com login me password made-up\n",
    ".npmrc": "//example.com/:_authToken=made-up\n",
    "web/.yarnrc.yml": 'npmAuthToken: "made-up"\n',
    ".pypirc": "[own]\nusername = me\npassword = made-up\n",
    ".aws/credentials": "[default]\n",
    "aws.ini": "[default]\naws_secret_access_key = bWFkZS11cA\n",
    ".kube/config": "users: []\n",
}
HARMLESS = {
    ".env.example": "TOKEN=made-up-1\n",
    "id_ed25519.pub": "ssh-ed25519 AAAA\n",
    "web/.npmrc": "always-auth=true\n//example.com/:_authToken=${TOKEN}\n",
    "docs/.pypirc": "[own]\nrepository = https://example.com/\n",
    "parser.py": 'HEADER = "-----BEGIN RSA PRIVATE KEY-----"\n',
    "client.py": "connect(\n    aws_secret_access_key=secret,\n)\n",
    "cert.pem": "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n",
}


@pytest.mark.parametrize("when", ["before", "during", "between"])
def test_the_usual_secrets_are_absent_whenever_they_are_made(work, sit, when):
    write(work, SECRETS | HARMLESS if when == "before" else {})
    sitting = sit()
    if when == "between":
        sitting.close()
    write(work, SECRETS | HARMLESS if when != "before" else {})
    sitting = sit() if when == "between" else sitting
    sitting.exchange()
    assert names(sitting.root) == set(HARMLESS)


def test_a_file_goes_when_it_gets_a_secret_and_returns_when_it_loses_it(work, sit):
    write(work, {".npmrc": "fund=false\n"})
    sitting = sit()
    for text, seen in [(SECRETS[".npmrc"], set()), ("fund=true\n", {".npmrc"})]:
        write(work, {".npmrc": text})
        sitting.exchange()
        assert names(sitting.root) == seen


def test_a_secret_stays_hidden_under_any_name_that_the_user_gives_it(work, sit):
    write(work, {".env": "TOKEN=made-up\n", ".codeactignore": "a/vault/\nplan.txt\n"})
    write(work, {"a/vault/x": "1", "plan.txt": "2"})
    sitting = sit()
    shutil.copy(work / ".env", work / "backup")
    os.link(work / ".env", work / "linked")
    for old, new in [(".env", "renamed"), ("a", "b"), ("plan.txt", "notes.txt")]:
        (work / old).rename(work / new)
    sitting.exchange()
    assert names(sitting.root) == {".codeactignore"}
    sitting.close()
    assert not {"backup", "linked", "renamed"} & names(sit().root)


def test_a_linked_env_file_hides_its_target(work, sit):
    write(work, {"config/live": "TOKEN=made-up\n"})
    (work / ".env").symlink_to("config/live")
    assert names(sit().root) == set()


def test_a_new_line_in_codeactignore_holds_at_once_and_for_the_next_session(work, sit):
    write(work, {"hr/pay.csv": "1", "a.log": "2", "b.txt": "3"})
    sitting = sit()
    write(work, {".codeactignore": "hr/\n"})
    sitting.exchange()
    assert names(sitting.root) == {".codeactignore", "a.log", "b.txt"}
    sitting.close()
    write(work, {".codeactignore": "*.log\n"})
    assert names(sit().root) == {".codeactignore", "hr/pay.csv", "b.txt"}


def test_unhiding_lasts_only_for_the_session_that_asks_for_it(work, sit):
    write(work, {".env": "TOKEN=made-up\n", "key": KEY})
    sitting = sit(unhide=(".env", "key"))
    assert names(sitting.root) == {".env", "key"}
    sitting.close()
    assert names(sit().root) == set()


def test_fixtures_that_git_has_stay_visible_until_the_user_puts_a_secret_in_them(work, sit):
    fixtures = {"tests/id_rsa": KEY, "tests/.netrc": SECRETS[".netrc"]}
    write(work, fixtures | {".env.test": "A=1\n", ".npmrc": SECRETS[".npmrc"]})
    for words in ("init -q", "add -A", "commit -qm start"):
        git(work, *words.split())
    sitting = sit()
    assert names(sitting.root) == set(fixtures)
    write(work, {"tests/id_rsa": KEY.replace("bWFk", "b3du")})
    sitting.exchange()
    assert names(sitting.root) == {"tests/.netrc"}
    assert git(sitting.root, "status", "--short") == ""


def test_the_sandbox_cannot_overwrite_a_hidden_file_but_may_have_its_own(work, sit):
    write(work, {".env": "TOKEN=made-up\n"})
    sitting = sit()
    write(sitting.root, {".env": "TOKEN=test\n"})
    assert "hidden file there: .env" in sitting.exchange()
    assert (work / ".env").read_text() == "TOKEN=made-up\n"
    assert (sitting.root / ".env").read_text() == "TOKEN=test\n"


def test_what_the_sandbox_wrote_stays_visible_to_it_until_the_user_edits_it(work, sit):
    sitting = sit()
    write(sitting.root, {".env": "TOKEN=\n", "test.key": KEY})
    for _ in range(2):
        sitting.exchange()
    assert names(work) == names(sitting.root) == {".env", "test.key"}
    write(work, {".env": "TOKEN=made-up\n"})
    sitting.exchange()
    assert names(sitting.root) == {"test.key"}


def test_a_file_that_is_moved_onto_a_hidden_one_stays_where_it_was(work, sit):
    write(work, {".env": "TOKEN=made-up\n", "settings": "A=1\n"})
    sitting = sit()
    (sitting.root / "settings").rename(sitting.root / ".env")
    sitting.exchange()
    assert (work / "settings").read_text() == (sitting.root / "settings").read_text() == "A=1\n"


def test_a_copy_of_a_secret_stays_hidden_after_an_edit_and_plain_settings_do_not_count(work, sit):
    original = "# mine\nMODE=development\nAPI_KEY='made-up-1'\n"
    write(work, {".env": original})
    sitting = sit()
    write(work, {"longer": original + "X=1\n", "renamed": "OTHER=made-up-1\n"})
    write(work, {"app.conf": "MODE=development\n", "app.py": "import os\nMODE = 'made-up'\n"})
    sitting.exchange()
    assert names(sitting.root) == {"app.conf", "app.py"}
