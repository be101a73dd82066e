"""The command line of bubblewrap: fresh namespaces, the system's folders and a Python."""

import contextlib
import functools
import glob
import os
import shutil
import subprocess
import sys
from pathlib import Path

from codeact_cli.core.errors import NoEngineError
from codeact_cli.core.text import one_line

OWN = "/opt/codeact"  # where the cached environment appears, whichever it is
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# Only these parts of /etc are shown, since the rest has keys and passwords that root could read.
_OF_ETC = """alternatives ca-certificates fonts group java* ld.so.* localtime mime.types
    nsswitch.conf os-release passwd pki/ca-trust pki/tls/certs protocols python3* resolv.conf
    services ssl/cert.pem ssl/certs ssl/openssl.cnf"""
_OF_PYTHON = ("bin", "lib", "lib64", "include", "share/zoneinfo", "ssl/cert.pem")
_SYSCTL = Path("/proc/sys")
# The value at which each forbids user namespaces, with the remedy.
_SETTINGS = {
    "user/max_user_namespaces": ("0", "Run `sudo sysctl user.max_user_namespaces=15000`."),
    "kernel/unprivileged_userns_clone": (
        "0",
        "Run `sudo sysctl kernel.unprivileged_userns_clone=1`.",
    ),
    "kernel/apparmor_restrict_unprivileged_userns": (
        "1",
        "AppArmor forbids it. Install apparmor-profiles, and enable bwrap-userns-restrict.",
    ),
}


def check_usable() -> None:
    if sys.platform != "linux":
        raise NoEngineError("bubblewrap runs only on Linux.")
    if not shutil.which("bwrap"):
        raise NoEngineError(
            "bubblewrap is not installed. On Debian: sudo apt-get install bubblewrap"
        )
    trial = subprocess.run([*jail_command(network=False), "true"], capture_output=True, text=True)
    if trial.returncode:
        cause = one_line(trial.stderr, 200).rstrip(".")
        raise NoEngineError(f"bubblewrap cannot start here ({cause}). {_how_to_allow()}")


def _how_to_allow() -> str:
    for setting, (forbidding, remedy) in _SETTINGS.items():
        with contextlib.suppress(OSError):
            if (_SYSCTL / setting).read_text().strip() == forbidding:
                return remedy
    if any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv"))):
        return "This container forbids namespaces. If it is sandbox enough, use --sandbox host."
    return "Allow unprivileged user namespaces."


def jail_command(*own_folders: str, network: bool) -> list[str]:
    """`own_folders` are options that make /tmp and its like, in which the Python may lie."""
    command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--unshare-user", "--as-pid-1"]
    command += ["--die-with-parent", "--new-session", "--cap-drop", "ALL", "--hostname", "codeact"]
    if knows("--disable-userns"):
        command.append("--disable-userns")
    command += ["--proc", "/proc", "--dev", "/dev", *own_folders]
    if network:
        command += ["--share-net", "--ro-bind-try", "/etc/hosts", "/etc/hosts"]
    for path in _SYSTEM:
        if os.path.islink(path):
            command += ["--symlink", os.readlink(path), path]
        else:
            command += ["--ro-bind-try", path, path]
    python = [str(Path(sys.base_prefix, name)) for name in _OF_PYTHON]
    etc = [path for name in _OF_ETC.split() for path in glob.glob(f"/etc/{name}")]
    for path in (*etc, *(path for path in python if not path.startswith("/usr/"))):
        command += ["--ro-bind-try", path, path]
    return command


def jail_environment() -> dict[str, str]:
    return {
        "PATH": f"{OWN}/python/bin:/usr/local/bin:/usr/bin:/bin:{OWN}/stand-ins",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }


def knows(option: str) -> bool:
    """Whether this bubblewrap has the option. Older versions lack some."""
    return option in _usage()


@functools.cache
def _usage() -> list[str]:
    return subprocess.run(["bwrap", "--help"], capture_output=True, text=True).stdout.split()
