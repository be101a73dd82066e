"""A folder that ignores case and keeps it, as one shared from macOS or Windows does. On FUSE."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from tests.harness import eventually

_FIELDS = ("st_mode", "st_nlink", "st_size", "st_uid", "st_gid", "st_ino")


@contextlib.contextmanager
def mounted(store, folder):
    """Yield whether it could be."""
    command = [sys.executable, "-m", __name__, store, folder]
    with subprocess.Popen(command, cwd=Path(__file__).parents[1]) as server:
        try:
            eventually(lambda: os.path.ismount(folder) or server.poll() is not None)
            yield server.poll() is None
        finally:
            server.terminate()


def _on_real_path(function):
    return lambda self, path, *more: function(self.real(path), *more)


class Caseless:
    use_ns = True
    chmod, mkdir, rmdir, unlink = map(_on_real_path, (os.chmod, os.mkdir, os.rmdir, os.unlink))
    open, readlink, chown = map(_on_real_path, (os.open, os.readlink, os.lchown))

    def __init__(self, store):
        self.store = store

    def real(self, path):
        found = self.store
        for name in Path(path).parts[1:]:
            alike = (other for other in os.listdir(found) if other.lower() == name.lower())
            found = os.path.join(found, next(alike, name))
        return found

    def getattr(self, path, fh=None):
        status = os.lstat(self.real(path))
        times = {f"st_{c}time": getattr(status, f"st_{c}time_ns") for c in "amc"}
        return {name: getattr(status, name) for name in _FIELDS} | times

    def statfs(self, path):
        status = os.statvfs(self.store)
        return {name: getattr(status, name) for name in dir(status) if name.startswith("f_")}

    def utimens(self, path, times):
        os.utime(self.real(path), ns=times, follow_symlinks=False)

    def readdir(self, path, fh):
        return [(found.name, {"st_ino": found.inode()}, 0) for found in os.scandir(self.real(path))]

    def create(self, path, mode, fi=None):
        return os.open(self.real(path), os.O_RDWR | os.O_CREAT, mode)

    def rename(self, old, new):
        os.rename(self.real(old), target := self.real(new))
        os.rename(target, Path(target).with_name(Path(new).name))

    def symlink(self, target, source):
        os.symlink(source, self.real(target))

    def truncate(self, path, length, fh=None):
        os.truncate(self.real(path), length)

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def release(self, path, fh):
        os.close(fh)


if __name__ == "__main__":
    import mfusepy

    options = {"foreground": True, "nothreads": True, "entry_timeout": 0, "attr_timeout": 0}
    with contextlib.suppress(RuntimeError):  # which is how it ends on a signal
        mfusepy.FUSE(Caseless(sys.argv[1]), sys.argv[2], use_ino=True, **options)
