"""The manual's workflow, cron line and pre-commit hook, as they are written."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from codeact_cli.features.projects.toolchains import WantedTool
from tests import prefetch
from tests.handing_on.forge import TOKEN
from tests.harness import COMMAND
from tests.sandbox.test_git import sh
from tests.scripted import bash
from tests.verify.conftest import BREAK, FIX

PAGE = (Path(__file__).parents[2] / "docs/scripts.md").read_text()
WORKFLOW, PRE_COMMIT = re.findall(r"(?s)```yaml\n(.*?)```", PAGE)

pytestmark = pytest.mark.whole


def shell(codeact, script, folder, **variables):
    path = f"{Path(COMMAND).parent}:{os.environ['PATH']}"
    environment = {**codeact.environment, "PATH": path, "CODEACT_VERIFY": "auto", **variables}
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, **options)


def test_the_workflow_passes_actionlint():
    actionlint = prefetch.tools(WantedTool("actionlint")) / "actionlint"
    done = subprocess.run([actionlint, "-"], input=WORKFLOW, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_workflows_jobs_fix_a_test_and_propose_it(codeact, shop, forge, tmp_path):
    jobs = yaml.safe_load(WORKFLOW)["jobs"]
    fix, propose = ([x["run"] for x in job["steps"] if "run" in x][-1] for job in jobs.values())
    assert "token" not in str(jobs["fix"]) and jobs["fix"]["permissions"] == {"contents": "read"}
    sh(shop, "sed -i 's/assert False/pass/' test_calc.py; git commit -qam Hope; git push -q")
    sh(tmp_path, f"for job in fix propose; do git clone -q --depth 1 {forge.url} $job; done")
    sh(tmp_path / "fix", "git checkout -q --detach")
    run = {"BRANCH": "codeact/fix-1", "GITHUB_REF_NAME": "main"}

    codeact.model.script += [bash(FIX), "Add now adds, @ann."]
    done = shell(codeact, fix, tmp_path / "fix", **run, GIT_CONFIG_GLOBAL=os.devnull)
    assert done.returncode == 0, done.stderr

    (tmp_path / "fix/fix.bundle").rename(tmp_path / "propose/fix.bundle")
    (tmp_path / "config.yml").write_text(f'version: "1"\nhttp_unix_socket: {forge.serve_api()}\n')
    gh = {"GH_CONFIG_DIR": str(tmp_path), "GH_ENTERPRISE_TOKEN": TOKEN, "GH_HOST": "127.0.0.1"}
    done = shell(codeact, propose, tmp_path / "propose", **run, **gh, no_proxy="127.0.0.1")
    assert done.returncode == 0, done.stderr
    assert "a + b" in sh(forge.bare, "git show codeact/fix-1:calc.py")
    (request,) = forge.pull_requests
    assert request["body"].startswith("    Add now adds, @ann") and "1 fixed" in request["body"]


def test_the_cron_line_leaves_a_branch(codeact, shop, tmp_path):
    line = re.search(r"```crontab\n(?:\S+ ){5}(.*)", PAGE)[1].replace("\\%", "%")
    line = line.replace("~/.local/bin/", "").replace("~/src/shop", str(shop))
    codeact.model.script += [bash("echo requests >requirements.in"), "Updated all of them."]
    assert shell(codeact, line.replace("~", str(tmp_path)), tmp_path).returncode == 0
    assert sh(shop, "git log -1 --format=%s --branches=deps") == "Updated all of them"


def test_the_hook_stops_only_a_commit_that_breaks_a_test(codeact, shop):
    (hook,) = yaml.safe_load(PRE_COMMIT)["repos"][0]["hooks"]
    (script := shop / ".git/hooks/pre-commit").write_text(f"#!/bin/sh\n{hook['entry']}\n")
    script.chmod(0o755)
    for change in ("echo Words >README.md; git add .", FIX):
        done = shell(codeact, f"{change}; git commit -qam Good", shop)
        assert done.returncode == 0, done.stderr
    done = shell(codeact, f"{BREAK}; git commit -qam Bad", shop)
    assert done.returncode == 1 and "1 broken" in done.stderr
    assert sh(shop, "git log --format=%s").split() == ["Good", "Good", "Start"]
