"""What is taken from a compose file or a workflow, and what never is."""

import pytest

from codeact_cli.core.errors import UsageError
from codeact_cli.features.services.definition import read_definition
from codeact_cli.workspace.folder import Folder


@pytest.fixture
def read(tmp_path):
    def read(text, **others):
        for name, content in {"compose.yaml": text, **others}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        return read_definition(Folder(tmp_path, {".env", "key.pem"}), "compose.yaml")

    return read


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("$A-${A}", "a-a"),
        ("${EMPTY:-d} ${EMPTY-d}.", "d ."),
        ("${NONE:-${NONE:-$A}}", "a"),
        ("${A:+yes}${NONE:+no}${NONE:?say}", "yes"),
        ("$$A", "$A"),
        ("${SECRET}${HOME}", ""),
    ],
)
def test_variables_come_from_the_example_alone(read, written, value):
    files = {".env": "SECRET=made-up\nA=real", ".env.example": "A=a\nEMPTY="}
    found = read(f"services: {{db: {{image: x, environment: {{V: '{written}'}}}}}}", **files)
    assert found.services[0].environment == {"V": value}


def test_ports_in_each_form(read):
    ports = """[22:22, "127.0.0.1:5433:5432", 6379, "[::1]:81:80/tcp", "53:53/udp", "1-9:1-9",
        "127.0.0.1::7000", {target: 9000, published: 9001}, {target: 9100}]"""
    assert read(f"services: {{db: {{image: x, ports: {ports}}}}}").services[0].published == {
        22: 22,
        5433: 5432,
        6379: 6379,
        81: 80,
        7000: 7000,
        9001: 9000,
        9100: 9100,
    }


def test_nothing_that_reaches_the_host_is_taken(read, tmp_path):
    (tmp_path / "link").symlink_to("/etc/passwd")
    text = """
x-base: &base {image: x, privileged: true, network_mode: host, env_file: [.env, .git/config]}
services:
  app: {build: .}
  runner: {image: node, volumes: [".:/app"]}
  tools: {image: x, profiles: [debug]}
  db:
    <<: *base
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock
      - ./data:/var/lib/postgresql/data
      - ./key.pem:/key
      - ./link:/link
      - ./.git/config:/config
      - named:/named
      - {type: bind, source: ./init, target: /docker-entrypoint-initdb.d}
"""
    files = {".env": "A=made-up", "key.pem": "made-up", "data/rows": "mine", "init/1.sql": "sql"}
    found = read(text, **files, **{".git/config": "url = made-up"})
    (db,) = found.services
    assert (db.environment, db.files) == ({}, {"/docker-entrypoint-initdb.d/1.sql": b"sql"})
    left_out = " ".join(found.left_out)
    assert all(x in left_out for x in ("app", "runner", "db.privileged", "docker.sock", "of data"))


def test_an_override_adds_to_a_file_that_windows_has_saved(read):
    text = "services:\r\n  db:\r\n    image: x\r\n    environment: [A=1]\r\n".encode("utf-16")
    override = "services: {db: {ports: [5432], environment: {B: 2}}}"
    (db,) = read(text, **{"compose.override.yaml": override}).services
    assert (db.environment, db.published) == ({"A": "1", "B": "2"}, {5432: 5432})


def test_a_workflows_services(read):
    (db,) = read("""
on: push
jobs:
  lint: {runs-on: x}
  test:
    strategy: {matrix: {pg: [15, 16]}}
    services:
      db:
        image: postgres:${{ matrix.pg }}
        env: {POSTGRES_PASSWORD: pa$s, OTHER: "${{ secrets.X }}"}
        ports: [5432/tcp]
        volumes: [/:/host]
        options: --privileged --health-cmd "pg_isready -q" --health-interval 10s
""").services
    assert (db.image, db.published, db.files) == ("postgres:15", {5432: 5432}, {})
    assert db.environment == {"POSTGRES_PASSWORD": "pa$s", "OTHER": ""}
    assert db.health_test == ("CMD-SHELL", "pg_isready -q")


@pytest.mark.parametrize(
    "text",
    [
        "services: [",
        "services: 3",
        "[services]",
        "services: {db: {image: [a]}}",
        f"a: &a {'x' * 9999}\nservices: {{db: {{image: x, command: [{'*a, ' * 999}]}}}}",
        "services: {'a b': {image: x}}",
    ],
)
def test_a_broken_file_is_named(read, text):
    with pytest.raises(UsageError, match=r"compose\.yaml cannot be read"):
        read(text)
