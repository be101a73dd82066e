"""Tells the usual files of secrets by their names and by what they hold."""

import contextlib
import io
import os
import re

from codeact_cli.workspace.folder import Folder

LARGEST = 64 * 1024  # of a file that is judged by its contents
# Tools read these at a project's top, so there they are no fixtures, even if git has them.
LOGIN_FILES = (".netrc", ".npmrc", ".pypirc")

# This covers the backups that editors make, too.
_DOTENV = re.compile(r"\.env(rc)?(\..+|~|___jb_.*)?|#\.env.*#")
_EXAMPLE = re.compile(r"\.(example|sample|template|dist)(\.|$)")
_EXAMPLES = (
    *(".env.example", ".env.sample", ".env.template", ".env.dist"),
    *("example.env", "sample.env", "env.example", "env.sample"),
)
_NAMES = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)[\w-]*|.+\.(p12|pfx|ppk|jks|keystore)|master\.key"
    r"|[._]netrc|\.(pgpass|git-credentials|s3cfg|boto|terraformrc|vault-token)"
    r"|application_default_credentials\.json|credentials\.tfrc\.json"
)
_PLACES = re.compile(
    r"(^|/)(\.aws/(credentials|(sso|cli)/cache/.*)|\.azure/.*(?i:token).*|\.kube/config"
    r"|\.docker/config\.json|\.cargo/credentials(\.toml)?|gcloud/.*(credentials|tokens).*)$"
)
# These also hold plain settings, and count only with a login that is written out.
_SETTINGS = (".npmrc", ".yarnrc", ".yarnrc.yml", ".pypirc", "pip.conf", ".gitmodules")
_LOGIN = re.compile(
    rb"""(?i)(auth|token|ident|password)["']?[ \t]*[=:][ \t]*["']?(?!true\b|false\b)[^\s"'$]"""
    rb"|https?://[^\s/@$]+@"
)
# Each pattern is tried only on a file that has its word, since a plain search is much quicker.
_KEYS = {
    b"PRIVATE KEY": rb"""(?m)(^[ \t]*|["'])-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----"""
    rb"(\s+|(\\r)?\\n)[\w+/]",
    b"PuTTY-User-Key-File-": rb"\APuTTY-User-Key-File-",
    b"AGE-SECRET-KEY-1": rb"(?m)^AGE-SECRET-KEY-1",
    b"aws_secret_access_key": rb"(?m)^aws_secret_access_key[ \t]*=[ \t]*[\w/+-]+\s*$",
    b"client-key-data": rb"(?m)^\s*client-key-data: *\w",
    b'"refresh_token"': rb'"type":\s*"authorized_user"',
}

_ASSIGNMENT = re.compile(rb"""[ \t]*(?:export +)?([\w.]+)[ \t]*=[ \t]*["']?(.*?)["']?\s*""")
_SECRET_NAME = re.compile(rb"(?i)key|token|secret|pass|pwd|auth|cred|dsn|private|api|salt")
_SHORTEST = 8  # bytes, below which another file may well have the same by chance


def is_dotenv(name: str) -> bool:
    return bool(_DOTENV.fullmatch(name)) and not is_example(name)


def is_example(name: str) -> bool:
    return bool(_EXAMPLE.search(name))


def example_of(path: str, folder: Folder) -> str | None:
    """Return the file that shows which settings belong in the `.env` at that path."""
    above, name = os.path.split(path)
    for example in _EXAMPLES if is_dotenv(name) else ():
        with contextlib.suppress(OSError), folder.open(found := os.path.join(above, example)):
            return found
    return None


def holds_secret(path: str, contents: bytes) -> bool:
    """`contents` are empty for a file over the largest size."""
    name = path.rpartition("/")[2]
    if _NAMES.fullmatch(name) or _PLACES.search(path):
        return True
    if name in _SETTINGS and _LOGIN.search(contents):
        return True
    return any(word in contents and re.search(key, contents) for word, key in _KEYS.items())


def marks_of(contents: bytes, *, is_original: bool) -> set[bytes]:
    """Return what a copy of a secret file has in common with it, even after an edit.

    That is all of its contents and, in a file of variables, the values. Of an original's values,
    those that may be plain settings are left out.
    """
    marks = {contents}
    lines = (line for line in io.BytesIO(contents) if line.strip()[:1] not in (b"", b"#"))
    for match in map(_ASSIGNMENT.fullmatch, lines):
        if not (match or is_original):
            break  # it is no file of variables, or no longer one from here on
        if match and (not is_original or _SECRET_NAME.search(match[1]) or b"@" in match[2]):
            marks.add(match[2])
    return {mark for mark in marks if len(mark) >= _SHORTEST}
