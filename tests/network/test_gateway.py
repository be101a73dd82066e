import subprocess

from tests.harness import of_type
from tests.scripted import bash, py


def test_a_refusal_names_the_flag_and_each_decision_is_logged(codeact, site):
    script = bash(
        f"curl -s http://unlisted.test/; curl -s localhost:{site.port}; curl -s {site.url}/text"
    )
    seen = codeact.events(
        script, "ok", flags=["--allow-host", site.url, "--allow-host", "localhost"]
    )
    assert [(e["host"], e["allowed"]) for e in of_type(seen, "connection")] == [
        ("unlisted.test", False),
        ("localhost", False),
        ("127.0.0.1", True),
    ]
    assert "--allow-host unlisted.test" in codeact.model.last_told()
    assert any(f"--allow-host localhost:{site.port}" in e["text"] for e in of_type(seen, "notice"))
    assert next(codeact.home.glob("sessions/*/log.jsonl")).read_text().count('"contacted"') == 3


def test_requests_git_and_pip_work_through_it(codeact, site, tmp_path):
    making = "git init -q; git -c user.name=a -c user.email=a@b.test commit -qm made --allow-empty"
    (repository := tmp_path / "repository").mkdir()
    subprocess.run(f"{making}; git update-server-info", shell=True, cwd=repository, check=True)
    for path in filter(lambda path: path.is_file(), (repository / ".git").rglob("*")):
        site.pages[f"/r/{path.relative_to(repository / '.git')}"] = "text/plain", path.read_bytes()
    site.pages["/simple/tiny/"] = "text/html", b'<a href="tiny-1.5-py3-none-any.whl">tiny</a>'
    codeact.run(
        py(f"import requests; print(requests.get('{site.url}/text').text)"),
        bash(f"git clone -q {site.url}/r && git -C r log --format=%s"),
        bash(f"pip index versions tiny --index-url {site.url}/simple"),
        "ok",
        flags=["--allow-host", site.url],
    )
    told = codeact.model.everything_told()
    assert all(words in told for words in ("ok]\nhello", "ok]\nmade", "tiny (1.5)"))


def test_the_hosts_own_proxy_is_used_and_its_password_stays_outside(codeact, site):
    proxy = f"http://me:secret@127.0.0.1:{site.port}"
    codeact.environment.update(http_proxy=proxy, https_proxy=proxy)
    script = bash("curl -s http://far.test/text; curl -sp http://far.test/text; env")
    codeact.run(script, "ok", flags=["--allow-host", "far.test"])
    assert "hellohello" in codeact.model.last_told()
    assert "secret" not in codeact.model.last_told()
    asked = {path: headers["Proxy-Authorization"] for path, headers in site.seen}
    assert asked["http://far.test/text"] == asked["far.test:80"] == "Basic bWU6c2VjcmV0"


def test_a_server_in_the_sandbox_needs_no_leave(codeact):
    script = (
        "python -m http.server 8123 &>/dev/null & until curl -s localhost:8123; do sleep .1; done"
    )
    codeact.run(bash(script), "ok")
    assert "Directory listing" in codeact.model.last_told()


def test_the_full_network_needs_no_proxy(codeact, site):
    codeact.run(bash(f"curl -s --noproxy '*' {site.url}/text"), "ok", flags=["--network", "full"])
    assert codeact.model.last_told().endswith("hello")
