"""Which modules the model's code may import."""

from dataclasses import dataclass, field
from typing import Any

_COMPUTATION = """
    __future__ abc array base64 binascii bisect calendar cmath collections colorsys contextlib copy
    csv dataclasses datetime decimal difflib enum fractions functools graphlib hashlib heapq
    itertools json keyword math numbers operator pprint queue random re statistics string struct
    textwrap time typing unicodedata zoneinfo
"""
_EVERYDAY = """
    __main__ argparse ast asyncio atexit builtins bz2 cProfile codecs compileall compression
    concurrent configparser contextvars copyreg dbm dis doctest email encodings errno fcntl filecmp
    fileinput fnmatch gc getopt getpass gettext glob gzip hmac html http importlib inspect io
    ipaddress linecache locale logging lzma mailbox mimetypes mmap multiprocessing ntpath os
    pathlib pickle pkgutil platform plistlib posixpath profile pstats pwd grp py_compile pydoc
    quopri reprlib resource runpy sched secrets select selectors shelve shlex shutil signal site
    sqlite3 stat subprocess symtable sys sysconfig tarfile tempfile threading timeit token tokenize
    tomllib traceback tracemalloc types unittest urllib uuid venv warnings wave weakref wsgiref xml
    zipfile zlib
    bdb cmd code codeop faulthandler pdb pty termios trace tty
    ftplib imaplib netrc poplib smtplib socket socketserver ssl xmlrpc
"""


@dataclass
class Allowlist:
    strict: bool = False
    extra: list[str] = field(default_factory=list)
    packages: list[str] = field(
        default_factory=list
    )  # of --with; their modules may be named otherwise

    def describe(self) -> str:
        if "*" in self.extra:
            return "anything that is installed"
        if self.strict:
            return "only " + ", ".join([*_COMPUTATION.split()[1:], *self.extra, *self.packages])
        standard = "the everyday standard library" + " (not ctypes)" * ("ctypes" not in self.extra)
        return ", ".join([standard, *self.extra, "installed packages and the workspace's modules"])

    def policy(self) -> dict[str, Any]:
        """What the guest enforces. A name covers its submodules."""
        standard = _COMPUTATION if self.strict else _COMPUTATION + _EVERYDAY
        return {
            "names": [*standard.split(), *self.extra],
            "any_package": not self.strict,
            "installed_for_it": self.packages,
            "advice": f"You may import {self.describe()}.",
        }
