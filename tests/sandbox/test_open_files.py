import gzip
import lzma
import tarfile
import zipfile

import pytest

from tests.sandbox.conftest import open_box
from tests.scripted import py


@pytest.mark.parametrize(
    "code",
    [
        "f = open('left', 'w'); f.write('text')",
        "held = {'f': [pathlib.Path('left').open('w')]}; held['f'][0].write('text'); 1 / 0",
        "f = io.TextIOWrapper(io.FileIO('left', 'w')); f.write('text')",
        "f = os.fdopen(os.open('left', os.O_WRONLY), 'wb'); f.write(b'text'); time.sleep(60)",
    ],
)
async def test_what_an_action_wrote_is_in_the_file_however_it_ends(box, code):
    (box.workspace / "left").write_text("")
    await box.py(f"import io, os, pathlib, time; {code}", timeout=2)
    assert (box.workspace / "left").read_text() == "text"


async def test_the_spare_writes_nothing_a_second_time(box):
    await box.prints("import os; log = open('log', 'w'); log.write('once')")
    assert (await box.py("log.flush(); os.kill(os.getpid(), 11)")).status == "killed"
    await box.prints("log.close()")
    assert (box.workspace / "log").read_text() == "once"


async def test_open_still_behaves_as_a_built_in(box):
    code = "import pickle\nclass A: opener = open\nA().opener('/dev/null').read(), open.__name__"
    assert await box.prints(code) == "('', 'open')"
    assert await box.prints("pickle.loads(pickle.dumps(open)) is open") == "True"


@pytest.mark.parametrize("mirrored", [False, True])
async def test_archives_are_mentioned_once_and_closed_at_the_end(any_sandbox, tmp_path, mirrored):
    code = """
import gzip, lzma, tarfile, zipfile
held = [gzip.open('a.gz', 'wt'), lzma.open('a.xz', 'wt')]
for file in held: file.write('text')
z = zipfile.ZipFile('a.zip', 'w'); z.writestr('member', 'text')
t = tarfile.open('a.tgz', 'w:gz'); t.addfile(tarfile.TarInfo('member'))
"""
    async with open_box(tmp_path, mirrored=mirrored) as box:
        assert "a.zip is still open" in await box.prints(code)
        assert await box.prints("pass") == ""
    assert gzip.decompress((tmp_path / "a.gz").read_bytes()) == b"text"
    assert lzma.decompress((tmp_path / "a.xz").read_bytes()) == b"text"
    with zipfile.ZipFile(tmp_path / "a.zip") as zipped, tarfile.open(tmp_path / "a.tgz") as tarred:
        assert (zipped.read("member"), tarred.getnames()) == (b"text", ["member"])


def test_a_run_closes_its_archives_within_the_turn(codeact):
    codeact.run(py("import gzip; kept = 7; f = gzip.open('a.gz', 'wt'); f.write('text')"), "ok")
    assert gzip.decompress((codeact.workspace / "a.gz").read_bytes()) == b"text"
    assert codeact.run(py("final_answer(kept)"), flags=["-c"]).stdout == "7\n"
    codeact("undo")
    codeact("undo")
    assert not (codeact.workspace / "a.gz").exists()
