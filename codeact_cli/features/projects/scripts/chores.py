"""The chores around a project's own tools. `chores.py NAME ARGUMENT...` does one, in a sandbox."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
import site
import string
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

_PROJECT = Path(os.environ.get("CODEACT_PROJECT", ""))
_VENV = _PROJECT / "python/venv"
_WORKSPACE = Path("/workspace").resolve()
_OF_SETUP = Path("/opt/codeact/kept/.venv")  # what --setup made in the workspace
_BORROWED = "# From the image, to run in this environment.\n"
_PIP = "#!python\nimport sys\nfrom pip._internal.cli.main import main\nsys.exit(main())\n"
_NEVER_COPIED = (".git", ".venv", "node_modules", "__pycache__", ".tox", ".nox")
_COPIED = "copied"  # is made beside a copy when that is whole
_LARGEST_COPIED = 16 * 1024**2
_SOURCES = (".c", ".cc", ".cpp", ".h", ".hpp", ".pxd", ".pxi", ".pyx", ".rs")
_MAX_SOURCES = 5000


def make_venv(wanted: str = "") -> None:
    """Make the virtual environment. What it holds stays, unless its Python changes."""
    os.nice(19)  # The first action may be starting, and need no package.
    own = os.path.realpath(sys.executable)
    candidates = (wanted, _PROJECT / "conda/env/bin/python", _OF_SETUP / "bin/python", own)
    python = os.path.realpath(next(filter(os.path.exists, map(str, candidates))))
    if os.path.realpath(_VENV / "bin/python") != python or not (_VENV / "pyvenv.cfg").exists():
        shutil.rmtree(_VENV, ignore_errors=True)
        subprocess.run([python, "-Im", "venv", "--without-pip", _VENV], check=True)
    other_version = _PROJECT / "python/other-version"
    other_version.unlink(missing_ok=True)
    if python != own:
        other_version.symlink_to(python)

    # The packages and commands of --setup, and of that Python itself, show through.
    inner = _site_packages().relative_to(_VENV)
    prefix = Path(python).parent.parent
    below = [_OF_SETUP / inner, *(site.getsitepackages() if python == own else [prefix / inner])]
    lines = [f"import site; site.addsitedir({str(x)!r})" for x in below if os.path.isdir(x)]
    here = str(Path(__file__).parent)
    lines.append(f"import sys; sys.path.append({here!r}); import codeact_startup; sys.path.pop()")
    (_site_packages() / "zz_codeact.pth").write_text("\n".join(lines) + "\n")
    commands = Path(sysconfig.get_path("scripts")) if python == own else prefix / "bin"
    _borrow_commands([_OF_SETUP / "bin", commands])


def _site_packages() -> Path:
    return next(_VENV.glob("lib/*/site-packages"))


def _borrow_commands(folders: list[Path]) -> None:
    """The image's pytest, say, would start the image's Python and miss the project's packages."""
    for command in (_VENV / "bin").iterdir():
        if _BORROWED in _short_script(command):
            command.unlink()
    scripts = {"pip": _PIP, "pip3": _PIP}
    for command in (command for folder in folders for command in folder.glob("*")):
        scripts.setdefault(command.name, _short_script(command))
    for name, text in scripts.items():
        if text and not os.path.lexists(command := _VENV / "bin" / name):
            body = text.partition("\n")[2]
            command.write_text(f"#!{_VENV}/bin/python\n{_BORROWED}{body}", encoding="utf-8")
            command.chmod(0o755)


def _short_script(path: Path) -> str:
    """Return the text of a short script in Python, and nothing for any other file."""
    with contextlib.suppress(OSError, UnicodeError):
        if path.stat().st_size < 10_000:
            text = path.read_text(encoding="utf-8")
            return text if re.match(r"#!\S*python[\d.]*\n", text) else ""
    return ""


def copy_workspace(target: str) -> None:
    """Make the copy in which a tool installs, so that the user's tree stays as it is."""
    listed = _git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    ignored = {_WORKSPACE / path for path in listed.split("\0") if path.endswith("/")}

    def is_left_out(path: Path) -> bool:
        is_made = any((path / mark).exists() for mark in ("pyvenv.cfg", "CACHEDIR.TAG"))
        return path.name in _NEVER_COPIED or path in ignored or is_made

    def ignore(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if is_left_out(Path(folder, name))]

    def copy(source: str, to: str) -> None:
        if os.path.isfile(source) and os.path.getsize(source) <= _LARGEST_COPIED:
            shutil.copy2(source, to)
        else:
            os.symlink(source, to)

    with contextlib.suppress(shutil.Error):  # What cannot be read is left out.
        shutil.copytree(_WORKSPACE, target, symlinks=True, ignore=ignore, copy_function=copy)
    Path(target).with_name(_COPIED).touch()
    # A source package states its version, which a repository without tags could only guess.
    asks_git = _git("describe", "--tags") or not (_WORKSPACE / "PKG-INFO").exists()
    repository = (_WORKSPACE / ".git").exists() and _git("rev-parse", "--absolute-git-dir")
    if asks_git and repository:
        Path(target, ".git").write_text(f"gitdir: {repository}")


def _git(*arguments: str) -> str:
    with contextlib.suppress(OSError):
        done = subprocess.run(["git", *arguments], cwd=_WORKSPACE, capture_output=True)
        return "" if done.returncode else os.fsdecode(done.stdout)
    return ""


def finish_python(copy: str, root: str) -> list[str]:
    """Point what was installed from the copy at the workspace. Return the compiled sources."""
    packages = _site_packages()
    for pattern in ("*.pth", "__editable__*.py", "_*_editable*.py", "*/direct_url.json"):
        _point_at_workspace(copy, packages.glob(pattern))
    files = [path.relative_to(copy) for path in _files_in(Path(copy))]
    made = [path for path in files if path.suffix in (".py", ".so") and _is_made(Path(copy), path)]
    shutil.rmtree(_VENV / "generated" / root, ignore_errors=True)
    for path in made:  # such as an extension, or a module with the version
        (kept := _VENV / "generated" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(copy / path, kept)

    # These serve a project that is no package, or did not build.
    folders = [_WORKSPACE / root / "src", _WORKSPACE / root]
    later = "import os, sys; os.path.isdir({0!r}) and sys.path.append({0!r})\n"
    lines = [later.format(str(each)) for each in folders if not (each / "__init__.py").exists()]
    (packages / f"zy_workspace_{root.strip('.')}.pth").write_text("".join(lines))

    own = [x.parent for x in packages.glob("*/direct_url.json") if '"dir_info"' in x.read_text()]
    has_extension = any(".so," in (each / "RECORD").read_text() for each in own)
    if has_extension or any(path.suffix == ".so" for path in made):
        sources = (x for x in files if x.suffix in _SOURCES and (_WORKSPACE / x).exists())
        return sorted(map(str, sources))[:_MAX_SOURCES]
    return []


def _is_made(copy: Path, path: Path) -> bool:
    """An extension counts even if the user has built one there, and a module only if it is new."""
    if not (own := _WORKSPACE / path).exists():
        return (copy / path).stat().st_ctime >= (copy.parent / _COPIED).stat().st_ctime
    return path.suffix == ".so" and (copy / path).stat().st_mtime > own.stat().st_mtime


def _files_in(top: Path) -> list[Path]:
    files = []
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in _NEVER_COPIED]
        files += [Path(folder, name) for name in names]
    return files


def _point_at_workspace(copy: str, files: Iterable[Path]) -> None:
    for path in files:
        if not path.is_symlink() and os.fsencode(copy) in (text := path.read_bytes()):
            path.write_bytes(text.replace(os.fsencode(copy), os.fsencode(_WORKSPACE)))


def leave_out_modules(folder: str, *refused_paths: str) -> list[str]:
    """Take from the copy's package.json each package that was refused, and return their names."""
    manifest = Path(folder, "package.json")
    table, names = json.loads(manifest.read_bytes()), []
    for kind in ("dependencies", "devDependencies", "optionalDependencies"):
        for name in list(table.get(kind, {})):
            if any(f"/{name}/" in f"{path}/" for path in refused_paths):
                del table[kind][name]
                names.append(name)
    manifest.write_text(json.dumps(table))
    return names


def finish_node(copy: str, moves: str) -> list[str]:
    """Return the copy's folders that have a node_modules. With `moves`, put those in place."""
    owners = []
    for folder, folders, _ in os.walk(copy):
        if "node_modules" in folders:
            folders.remove("node_modules")
            owners.append(os.path.relpath(folder, copy))
            _point_at_workspace(copy, Path(folder, "node_modules/.bin").glob("*"))
    for owner in owners if moves else ():
        shutil.rmtree(target := _WORKSPACE / owner / "node_modules", ignore_errors=True)
        if target.parent.is_dir():
            shutil.move(Path(copy, owner, "node_modules"), target)
    return owners


def offer_gradle() -> None:
    """Put the sandbox's Gradle where ./gradlew looks before it downloads one."""
    settings = Path("gradle/wrapper/gradle-wrapper.properties")
    found = settings.exists() and re.search(
        r"(?m)^distributionUrl\s*=\s*(\S+)", settings.read_text()
    )
    if not (found and (program := shutil.which("gradle"))):
        return
    address = found[1].replace("\\", "")
    number, name = int(hashlib.md5(address.encode()).hexdigest(), 16), ""
    while number:  # The wrapper writes that digest in base 36.
        number, digit = divmod(number, 36)
        name = (string.digits + string.ascii_lowercase)[digit] + name
    folder = Path.home() / ".gradle/wrapper/dists" / Path(address).stem / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "gradle").symlink_to(Path(program).resolve().parent.parent)
    (folder / f"{Path(address).name}.ok").touch()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
