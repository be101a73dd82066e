"""A package index on loopback, for pip and uv, cargo, npm, Go, Maven and Bundler at once."""

import base64
import gzip
import hashlib
import io
import json
import ssl
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

# A build back end with no dependencies. It runs the project's build_hook.py, if there is one.
BACKEND = """
import os, runpy, tomllib, zipfile

def build(folder, is_editable):
    if os.path.exists("build_hook.py"):
        runpy.run_path("build_hook.py")
    files = {"editable.pth": os.path.abspath("lib")}
    if not is_editable:
        files = {name: open(f"lib/{name}").read() for name in os.listdir("lib")}
    table = tomllib.load(open("pyproject.toml", "rb"))
    name, version = table["project"]["name"], table["tool"]["tiny"]["version"]
    needs = "".join(f"Requires-Dist: {line}\\n" for line in table["tool"]["tiny"].get("needs", []))
    info, wheel = f"{name}-{version}.dist-info", f"{name}-{version}-py3-none-any.whl"
    head = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n"
    files[f"{info}/METADATA"] = head + needs
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(os.path.join(folder, wheel), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return wheel

def build_wheel(folder, *_, **__):
    return build(folder, False)

def build_editable(folder, *_, **__):
    return build(folder, True)
"""


def pyproject(name, version="1.0", needs=(), more=""):
    return f"""
        build-system = {{ requires = ["tiny"], build-backend = "tiny" }}
        project = {{ name = "{name}", dynamic = ["version", "dependencies"] }}
        tool.tiny = {{ version = "{version}", needs = {json.dumps(list(needs))} }}
        {more}
    """


def wheel(name, version="1.0", needs=(), code=None):
    info, data = f"{name}-{version}.dist-info", io.BytesIO()
    required = "".join(f"Requires-Dist: {line}\n" for line in needs)
    files = {
        f"{name}.py": code or f"ID = '{name} {version}'\ndef main(): print(ID)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{required}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return data.getvalue()


def tarball(top, files, mode="w:gz"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as archive:
        for path, text in files.items():
            content = text.encode() if isinstance(text, str) else text
            entry = tarfile.TarInfo(f"{top}/{path}".lstrip("/"))
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


class Registry(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, authority=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if authority else 'http'}://{self.address}"
        if authority:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.pages = {"/crates/config.json": json.dumps({"dl": f"{self.url}/crates/dl"}).encode()}
        self.login = None  # as "user:password"
        self.seen = []
        self.is_answering = threading.Event()
        self.is_answering.set()
        self.add_wheel("tiny", code=BACKEND)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.is_answering.set()
        self.shutdown()
        self.server_close()

    def add_wheel(self, name, version="1.0", **options):
        self._list(name, f"{name}-{version}-py3-none-any.whl", wheel(name, version, **options))

    def add_source(self, name, version="1.0", needs=(), hook=""):
        files = {"pyproject.toml": pyproject(name, version, needs), "build_hook.py": hook}
        files[f"lib/{name}.py"] = f"ID = '{name} {version}'"
        self._list(name, f"{name}-{version}.tar.gz", tarball(f"{name}-{version}", files))

    def add_crate(self, name, code):
        manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\n'
        data = tarball(f"{name}-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": code})
        entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}}
        entry["cksum"] = hashlib.sha256(data).hexdigest()
        self.pages[f"/crates/{name[:2]}/{name[2:4]}/{name}"] = json.dumps(entry).encode()
        self.pages[f"/crates/dl/{name}/1.0.0/download"] = data

    def add_module(self, name, version="1.0.0", files=None, **fields):
        manifest = {"name": name, "version": version, **fields}
        files = {"index.js": f"module.exports = '{name} {version}'", **(files or {})}
        path = f"/npm/{name}/-/{name}-{version}.tgz"
        self.pages[path] = tarball("package", {"package.json": json.dumps(manifest), **files})
        versions = json.loads(self.pages.get(f"/npm/{name}", "{}")).get("versions", {})
        versions[version] = {**manifest, "dist": {"tarball": self.url + path}}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        self.pages[f"/npm/{name}"] = json.dumps(listing).encode()

    def add_go_module(self, module, code):
        """Return its lines for a go.sum."""
        files = {"go.mod": f"module {module}\n", "lib.go": code}
        zipped = {f"{module}@v1.0.0/{name}": text for name, text in files.items()}
        with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
            for path, text in zipped.items():
                archive.writestr(path, text)
        self.pages |= {
            f"/go/{module}/@v/list": b"v1.0.0\n",
            f"/go/{module}/@v/v1.0.0.info": b'{"Version": "v1.0.0"}',
            f"/go/{module}/@v/v1.0.0.mod": files["go.mod"].encode(),
            f"/go/{module}/@v/v1.0.0.zip": data.getvalue(),
        }

        def h1(texts):
            lines = (f"{hashlib.sha256(x.encode()).hexdigest()}  {n}\n" for n, x in texts.items())
            return base64.b64encode(hashlib.sha256("".join(lines).encode()).digest()).decode()

        of_manifest = h1({"go.mod": files["go.mod"]})
        return f"{module} v1.0.0 h1:{h1(zipped)}\n{module} v1.0.0/go.mod h1:{of_manifest}\n"

    def add_jar(self, name):
        pom = f"""<project><modelVersion>4.0.0</modelVersion><groupId>fruit</groupId>
            <artifactId>{name}</artifactId><version>1.0</version></project>"""
        with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
            archive.writestr(f"{name}.txt", f"{name} 1.0")
        self.pages[f"/maven/fruit/{name}/1.0/{name}-1.0.pom"] = pom.encode()
        self.pages[f"/maven/fruit/{name}/1.0/{name}-1.0.jar"] = data.getvalue()

    def add_gem(self, name, files, extensions=()):
        described = f"""--- !ruby/object:Gem::Specification
        name: {name}
        version: !ruby/object:Gem::Version {{version: '1.0'}}
        platform: ruby
        authors: [none]
        summary: none
        dependencies: []
        require_paths: [lib]
        specification_version: 4
        files: {json.dumps(list(files))}
        extensions: {json.dumps(list(extensions))}"""
        parts = {
            "metadata.gz": gzip.compress(described.encode()),
            "data.tar.gz": tarball("", files),
        }
        gem = self.pages[f"/gems/gems/{name}-1.0.gem"] = tarball("", parts, mode="w")
        info = f"---\n1.0 |checksum:{hashlib.sha256(gem).hexdigest()}\n".encode()
        self.pages[f"/gems/info/{name}"] = info
        listing = self.pages.get("/gems/versions", b"created_at: 2026-01-01T00:00:00Z\n---\n")
        self.pages["/gems/versions"] = (
            listing + f"{name} 1.0 {hashlib.md5(info).hexdigest()}\n".encode()
        )

    def add_conda_package(self, name, version, program, needs=()):
        """The program prints the package's name and version."""
        about = {"name": name, "version": version, "build": "0", "build_number": 0}
        about |= {"subdir": "noarch", "noarch": "generic", "depends": needs}
        files = {"info/index.json": json.dumps(about), "info/files": f"bin/{program}\n"}
        files[f"bin/{program}"] = f"#!/bin/sh\necho {name} {version}\n"
        data, file = tarball("", files, mode="w:bz2"), f"{name}-{version}-0.tar.bz2"
        listed = json.loads(self.pages.get("/conda/conda-forge/noarch/repodata.json", "{}"))
        about |= {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        listed = {"packages": {**listed.get("packages", {}), file: about}}
        self.pages[f"/conda/conda-forge/noarch/{file}"] = data
        self.pages["/conda/conda-forge/noarch/repodata.json"] = json.dumps(listed).encode()

    def _list(self, name, file, data):
        self.pages[f"/files/{file}"] = data
        link = f'<a href="/files/{file}#sha256={hashlib.sha256(data).hexdigest()}">{file}</a>'
        self.pages[f"/simple/{name}/"] = self.pages.get(f"/simple/{name}/", b"") + link.encode()


def logins(secret):
    """As a password, as npm's token and as cargo's."""
    return f"Basic {base64.b64encode(secret.encode()).decode()}", f"Bearer {secret}", secret


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_POST(self):
        self.do_GET()

    def do_HEAD(self):
        registry = self.server
        registry.seen.append(unquote(self.path))
        registry.is_answering.wait()
        body = registry.pages.get(unquote(self.path), b"")
        status = 200 if body else 404
        if registry.login and self.headers["Authorization"] not in logins(registry.login):
            status, body = 401, b""
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if "/simple/" in self.path else "x/data")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body
