"""An allowed HOST:PORT works for a driver that knows of no proxy."""

import socket
import socketserver
import threading

import pytest

from tests.harness import of_type
from tests.scripted import bash, py


class Greeter(socketserver.StreamRequestHandler):
    """It speaks first, as MySQL does, and answers again once its client has finished."""

    def handle(self):
        self.wfile.write(b"hello\n")
        self.wfile.write(self.rfile.read().upper())


@pytest.fixture
def port():
    socketserver.ThreadingTCPServer.request_queue_size = 200
    with socketserver.ThreadingTCPServer(("", 0), Greeter) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def converse(codeact, allowed, host, port, *flags, clients=1):
    code = f"""
import socket
pool = [socket.create_connection(({host!r}, {port})) for _ in range({clients})]
greetings = {{each.recv(6) for each in pool}}
pool[0].sendall(b"bye"); pool[0].shutdown(socket.SHUT_WR)
print(greetings, pool[0].recv(3))
"""
    flags = ["--allow-host", f"{allowed}:{port}", "--allow-import", "socket", *flags]
    return of_type(codeact.events(py(code), "Done.", flags=flags), "observation")[0]["output"]


@pytest.mark.parametrize(
    ("allowed", "host"),
    [("localhost", "127.0.0.1"), ("127.0.0.1", "localhost"), ("127.0.0.7", "127.0.0.7")],
)
def test_the_loopback(codeact, port, allowed, host):
    assert converse(codeact, allowed, host, port, clients=100) == "{b'hello\\n'} b'BYE'\n"


def test_no_other_address_is_opened(codeact, port):
    assert "ConnectionRefusedError" in converse(codeact, "localhost", "127.0.0.7", port)


@pytest.mark.parametrize("sandbox", ["docker", "bubblewrap"])
def test_a_name(codeact, port, sandbox, request):
    request.getfixturevalue("engine" if sandbox == "docker" else sandbox)
    name = socket.gethostname()
    assert "b'BYE'" in converse(codeact, name, name, port, "--sandbox", sandbox)


def test_an_address_of_this_machines_that_is_not_the_loopback(engine, codeact, port):
    with socket.socket(type=socket.SOCK_DGRAM) as unused:
        unused.connect(("192.0.2.1", 9))  # This sends nothing, and only chooses a route.
        address = unused.getsockname()[0]
    assert "b'BYE'" in converse(codeact, address, address, port)


def test_an_address_that_cannot_be_opened_is_named(bubblewrap, codeact):
    flags = ["--sandbox", "bubblewrap", "--allow-host", "192.0.2.1:5432"]
    done = codeact.run(bash("true"), "Done.", flags=flags)
    assert "Only HTTP, through the proxy, can reach 192.0.2.1:5432" in done.stderr
