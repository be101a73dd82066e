"""What a build says of how far it is, and what the default image must still be able to do."""

import pytest

from codeact_cli.sandbox.backends.docker.build_progress import BuildProgress
from codeact_cli.sandbox.backends.docker.engine import LABEL
from codeact_cli.sandbox.image_sources import default_tag
from tests.harness import of_type
from tests.scripted import bash

COMPILING = r"""cd /tmp
echo 'int main() { int *p = new int; delete p; return *p; }' > freed.cc
g++ -fsanitize=address,undefined freed.cc && ./a.out 2>&1 | grep -om1 heap-use-after-free
printf '#include <Python.h>\nint main(int n, char **v) { return Py_BytesMain(n, v); }' > own.c
gcc -flto own.c $(python3-config --includes --ldflags --embed) && ./a.out -c 'print(6 * 7)'"""


def test_steps_and_packages_are_counted():
    progress = BuildProgress()
    for line, shown in [
        ("Step 2/3 : RUN apt-get install a b", "Step 2 of 3"),
        ("---> Running in f27264352d50", ""),
        ("Get:1 InRelease", "Step 2 of 3: Get:1 InRelease"),
        ("1 upgraded, 1 newly installed, 0 to remove and 0 not upgraded.", ""),
        ("Get:1 a", "Step 2 of 3: 16% of 2 system packages, fetching"),
        ("Get:2 b", "Step 2 of 3: 33% of 2 system packages, fetching"),
        ("Preparing to unpack a.deb ...", ""),
        ("Unpacking a ...", "Step 2 of 3: 50% of 2 system packages, unpacking"),
        ("Unpacking b ...", "Step 2 of 3: 66% of 2 system packages, unpacking"),
        ("Setting up a ...", "Step 2 of 3: 83% of 2 system packages, setting up"),
        ("Setting up b ...", "Step 2 of 3: 100% of 2 system packages, setting up"),
        ("Collecting pytest", "Step 2 of 3: Collecting pytest"),
        ("STEP 3/3: USER 0", "Step 3 of 3"),
    ]:
        assert progress.after(line) == shown


def test_the_default_image_is_small_and_can_be_pruned(engine):
    image = engine.api.inspect_image(default_tag())
    unpacked = sum(step["Size"] for step in engine.api.history(default_tag()))
    assert unpacked < 800e6 and image["Config"]["Labels"][LABEL] == "image"


@pytest.mark.slow
def test_it_has_sanitizers_link_time_optimisation_and_pythons_library(codeact):
    (seen,) = of_type(codeact.events(bash(COMPILING), "Done."), "observation")
    assert seen["output"].split() == ["heap-use-after-free", "42"]
