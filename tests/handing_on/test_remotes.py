import pytest

from tests.handing_on.forge import TOKEN
from tests.harness import of_type
from tests.sandbox.test_git import act, sh
from tests.scripted import bash
from tests.verify.conftest import FIX

FREE = ["--git-commit", "--git-push"]
COMMIT = "git switch -qc fix; echo 1 >a; git add a; git commit -qm 'Add a'"
# All that the sandbox could read, but for the image's own files.
EVERYTHING = """{ env; git config -l; git remote -v; cat /proc/[0-9]*/{environ,cmdline}
find . ~/ /run /opt/codeact-git -type f -size -1000k -print0 | xargs -0 cat; } 2>&- |
grep -aoE '[[:graph:]]{16,}' | sort -u"""


def heads(forge):
    return sh(forge.bare, "git for-each-ref --format='%(refname:short) %(subject)'").splitlines()


def by_another(forge, script):
    sh(forge.folder, f"rm -rf other; git clone -q {forge.url} other; cd other; {script}")


@pytest.mark.parametrize("way", ["store", "address", "ssh"])
def test_a_push_arrives_and_no_login_enters_the_sandbox(codeact, shop, forge, tmp_path, way):
    secret = TOKEN
    if way == "address":
        sh(shop, f"git remote set-url origin {forge.url.replace('//', f'//ann:{TOKEN}@')}")
    elif way == "ssh":
        url = forge.serve_ssh(key := tmp_path / "key")
        secret = key.read_text().splitlines()[2]
        ssh = f"ssh -F none -i {key} -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
        sh(shop, f"git remote set-url origin {url}; git config core.sshCommand '{ssh}'")
    steps = bash(f"{COMMIT}; git push -u origin fix"), bash(EVERYTHING), "ok"
    events = codeact.events(*steps, flags=[*FREE, "--max-output", "1000000"])

    assert heads(forge) == ["fix Add a", "main Start"]
    assert sh(shop, "git status -sb") == "## fix...origin/fix"
    new = sh(shop, "git rev-parse fix")
    pushed = {"type": "push", "remote": "origin", "ref": "refs/heads/fix", "old": "", "new": new}
    assert of_type(events, "push") == [pushed] and of_type(events, "commit")[0]["id"] == new
    assert "remote.origin.url" in str(events) and "characters cut" not in str(events)
    assert secret not in str(events)
    assert not any(
        secret.encode() in x.read_bytes() for x in codeact.home.rglob("*") if x.is_file()
    )
    assert "A push cannot be taken back" in codeact("undo").stdout
    assert sh(shop, "git rev-parse origin/fix") == new


def test_nothing_leaves_or_comes_without_leave(codeact, forge):
    (seen,), notices = act(codeact, f"{COMMIT}; ! git push origin fix; ! git fetch")
    assert "--git-push" in seen and "--allow-host 127.0.0.1" in seen and "--git-push" in notices
    assert forge.requests == []


def test_force_deletion_and_the_default_branch_need_a_yes(codeact, shop, forge):
    sh(shop, f"{COMMIT}; git tag v1; git push -qu origin fix v1")
    tries = [
        "git push origin fix:main",
        "git push origin :fix",
        "git commit -q --amend -m Other; git push -f",
        "git push --force-with-lease",
        "git tag -f v1; git push -f origin v1",
    ]
    seen, _ = act(codeact, *(f"{each} && exit 1 || true" for each in tries), flags=FREE)
    assert all("needs a yes" in each for each in seen), seen
    assert heads(forge) == ["fix Add a", "main Start", "v1 Add a"]


def test_a_rejected_push_is_mended_by_a_pull(codeact, shop, forge):
    sh(shop, "echo 1 >.env.test; git add .; git commit -qm Env; git switch -qc fix")
    sh(shop, "git push -qu origin fix")
    by_another(forge, "git switch -q fix; echo 2 >b; git add b; git commit -qm Theirs")
    sh(forge.folder / "other", "git tag -am One v1; git push -q origin fix v1")
    work = "echo 1 >a; git add a; git commit -qm Mine; git push --dry-run && exit 1; ! git push"
    flags = [*FREE, "--allow-host", "127.0.0.1"]
    seen, notices = act(codeact, work, "git pull --rebase; git push; git tag", flags=flags)
    assert "fetch first" in seen[0] and seen[1].endswith("v1") and "stay in the" not in notices
    assert sh(forge.bare, "git log -2 --format=%s fix") == "Mine\nTheirs"
    assert sh(shop, "git status -sb; cat b") == "## fix...origin/fix\n2"


def test_a_fetch_needs_no_leave_to_commit(codeact, shop, forge):
    by_another(forge, "git commit -qm Theirs --allow-empty; git push -q")
    (seen,), notices = act(
        codeact, "git fetch -q; git status -sb", flags=["--allow-host", forge.host]
    )
    assert seen == sh(shop, "git status -sb") == "## main...origin/main [behind 1]"
    assert notices == ""


def test_a_shallow_clone_can_be_deepened(codeact, shop, forge, tmp_path):
    by_another(forge, "git commit -qm Theirs --allow-empty; git push -q")
    sh(tmp_path, f"git clone -q --depth 1 {forge.url} shallow")
    flags = ["--allow-host", forge.host, "-C", tmp_path / "shallow"]
    (seen,), _ = act(codeact, "git fetch -q --unshallow; git log --format=%s", flags=flags)
    assert seen == "Theirs\nStart"


@pytest.mark.parametrize("flags", [["--git-commit"], ["--branch", "fix"]])
def test_lfs_files_go_and_come(codeact, shop, forge, flags):
    sh(shop, "git lfs install; git lfs track '*.bin'; git add .; git commit -qm Big; git push -q")
    by_another(forge, "echo theirs >t.bin; git add .; git commit -qm Theirs; git push -q")
    work = "git pull -q origin main; cat t.bin; echo mine >m.bin; git add .; git commit -qm Mine"
    flags = [*flags, "--git-push", "--allow-host", forge.host]
    (seen, _), _ = act(codeact, work, "git push origin HEAD:fix", flags=flags)
    assert seen.endswith("theirs") and sorted(forge.lfs.values()) == [b"mine\n", b"theirs\n"]
    assert sh(shop, "git log -1 --format=%s origin/fix") == "Mine"


def test_no_script_of_the_workspace_runs_on_the_host(codeact, shop, forge, tmp_path):
    script = f"#!/bin/sh\\ntest ! -d {tmp_path}/forge || touch {tmp_path}/ran"
    plant = f"for x in pre-push reference-transaction git-lfs; do printf '{script}' >tools/$x; done"
    sh(shop, "mkdir tools; git config core.hooksPath tools; mkdir -p .git/lfs/objects")
    codeact.environment["PATH"] = f"{shop}/tools:{codeact.environment['PATH']}"
    act(codeact, f"{COMMIT}; {plant}; chmod +x tools/*; git push origin fix", flags=FREE)
    assert "fix Add a" in heads(forge) and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("by_user", "by_model", "words"),
    [
        ('git config credential.helper "!sh $PWD/login.sh"', ":", "which the model can write"),
        (
            "git config include.path ../shared.ini",
            "git config -f shared.ini credential.helper '!id'",
            "which the model can write",
        ),
        (":", "git config credential.helper '!id'", "has changed git's settings"),
        (":", "git remote set-url origin https://other.example/x", "only the remotes that"),
    ],
)
def test_the_model_cannot_steer_the_hosts_git(codeact, shop, forge, by_user, by_model, words):
    sh(shop, by_user)
    flags = [*FREE, *(["--git-write"] if "settings" in words else [])]
    seen, _ = act(codeact, f"{COMMIT}; {by_model}", "! git push origin fix", flags=flags)
    assert words in seen[1] and forge.requests == []


def test_a_mounted_remote_is_reached_directly(codeact, shop, forge):
    sh(shop, f"git remote set-url origin {forge.bare}")
    flags = ["--git-commit", "--mount", f"{forge.bare}:{forge.bare}:rw"]
    act(codeact, f"{COMMIT}; git push origin fix; git fetch", flags=flags)
    assert sh(shop, "git rev-parse origin/fix") == sh(forge.bare, "git rev-parse fix")


def test_the_repl_asks_about_each_push_and_about_a_fetch(codeact, shop, forge, repl):
    screen = repl("--git-commit", columns=120)
    screen.enter(f"!{COMMIT}; git push origin fix", then="Push fix to origin?")
    assert "fix is new, with 1 commit" in screen.text and " Add a\n" in screen.text
    screen.enter("n", then="has refused the push")
    screen.enter("!git push origin fix", then="Push fix to origin?")
    screen.enter("y", then="[new branch]")
    screen.enter(
        "!git commit -q --amend -m Other; git push -f origin fix", then="Push fix to origin?"
    )
    assert "overwrites fix by force" in screen.text and "and loses 1 commit" in screen.text
    screen.enter("y", then="forced update")
    screen.enter("!git fetch; git fetch; echo $((6 * 7))", then="Let your git reach 127.0.0.1")
    screen.enter("s", then="42")
    assert heads(forge) == ["fix Other", "main Start"]


def test_a_branchs_upstream_reaches_the_user_and_the_next_session(codeact, shop, forge):
    commit = "git commit -qm {} --allow-empty; git push -q"
    act(codeact, f"{commit.format('One')} -u origin fix", flags=["--branch", "fix", "--git-push"])
    events = codeact.events(bash(commit.format("Two")), "ok", flags=["-c", "--git-push"])
    assert [each["subject"] for each in of_type(events, "commit")] == ["Two"]
    assert heads(forge) == ["fix Two", "main Start"]
    assert sh(shop, "git rev-parse fix@{upstream}") == sh(shop, "git rev-parse fix")


def test_pr_shows_the_text_with_its_evidence_and_then_runs_gh(codeact, shop, forge, repl, tmp_path):
    del codeact.environment["CODEACT_VERIFY"]
    (tmp_path / "config.yml").write_text(f'version: "1"\nhttp_unix_socket: {forge.serve_api()}\n')
    codeact.environment |= {"GH_CONFIG_DIR": str(tmp_path), "GH_ENTERPRISE_TOKEN": TOKEN}
    codeact.environment["GH_HOST"] = "127.0.0.1"
    answer = f"--web $(touch {tmp_path}/ran) adds\n\n```` @ann, closes #1"
    codeact.model.script += [bash(FIX), answer]
    screen = repl("--branch", "fix", columns=140)
    screen.enter("/pr", then="has no commit that main lacks")
    screen.enter("Mend add.", then="The branch fix has 1 new commit")
    screen.enter("/pr", then="open this pull request against main of origin?")
    screen.enter("n", then="Nothing was pushed.")
    assert heads(forge) == ["main Start"]
    screen.enter("/pr --web `id`", then="open this pull request against main of origin?")
    screen.enter("y", then="Opened https://forge.example/ann/shop/pull/1")

    (request,) = forge.pull_requests
    assert (request["title"], request["headRefName"]) == ("--web `id`", "fix")
    assert "`````text\n" in request["body"] and answer in request["body"]
    assert "Verified by pytest: 1 fixed" in request["body"].partition("## Evidence")[2]
    assert sh(shop, "git rev-parse origin/fix") == sh(forge.bare, "git rev-parse fix")
    assert not (tmp_path / "ran").exists()
