import pytest


async def prints(box, code):
    return await box.prints(code, "bash")


async def test_directory_variables_and_functions_are_carried(box):
    await prints(box, "mkdir sub; cd sub; v=$'1\\n2'; declare -A m=([k]=w); f() { echo hi; }")
    assert await prints(box, 'basename "$PWD"; echo "$v" ${m[k]}; f') == "sub\n1\n2 w\nhi"
    await prints(box, "unset v; unset -f f; cd ..")
    assert await prints(box, "echo ${v-gone}; type -t f || echo gone") == "gone\ngone"


async def test_python_and_bash_share_a_directory_and_an_environment(box):
    await prints(box, "mkdir -p a/b; cd a; export FROM_BASH=1 DOOMED=1")
    code = "import os; os.chdir('b'); os.environ['FROM_BASH'] += '2'; del os.environ['DOOMED']"
    await box.prints(code)
    assert await prints(box, "echo ${PWD##*/} $FROM_BASH ${DOOMED-gone}; cd ../..") == "b 12 gone"


async def test_options_traps_and_exit_are_not_carried(box):
    first, second = await box.bash("set -eu; w=1; ls /nope"), await box.bash("w=$w$w; exit 4")
    assert first.output.endswith("Exit status 2.")
    assert (second.status, second.output) == ("error", "Exit status 4.")
    assert await prints(box, "trap 'echo bye' EXIT; set -x; w=$w$w") == "++ w=1111\nbye"
    assert await prints(box, "false; echo alive $w $unset") == "alive 1111"


async def test_a_deleted_directory_is_left(box):
    await prints(box, "mkdir /tmp/gone; cd /tmp/gone; rmdir /tmp/gone")
    assert "no longer exists" in await prints(box, "pwd")


async def test_a_background_job_lives_on_and_its_output_does_no_harm(box):
    said = await prints(box, "(sleep 0.2; seq 200000; touch done; sleep 300) & echo up")
    assert said.startswith("up\n[1] ")
    assert await prints(box, "until [ -e done ]; do sleep 0.05; done; echo fine") == "fine"


@pytest.mark.parametrize("code", ["sleep 303 | cat", "yes 303", "trap '' TERM; sleep 303"])
async def test_the_whole_group_ends_at_the_limit(box, code):
    seen = await box.bash(code, timeout=0.5)
    assert seen.status == "timeout"
    assert len(seen.output) <= 10_000
    assert await prints(box, "sleep 0.1; pgrep -f '^(sleep|yes) 303' || echo none") == "none"


@pytest.mark.parametrize(
    "code",
    [
        "cat",
        "git init -q /tmp/r; cd /tmp/r; git commit --allow-empty -m a; git log; cd -",
        "git -C /tmp/r commit --allow-empty",
        "read x </dev/tty",
        "exec >/dev/null",
        "exec true",
        "cat <<END\nnever closed",
        "echo 'never closed",
    ],
)
async def test_nothing_waits_for_a_person(box, code):
    assert (await box.bash(code, timeout=30)).status in ("ok", "error")
    assert await prints(box, "echo next") == "next"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (r"printf 'a\376\000b'", "a\ufffd\ufffdb"),
        (r"printf '\303'; sleep 0.1; printf '\251'", "é"),
        (r"printf '1%%\r50%%\rdone\n'", "done"),
        (r"printf '\033[31mred\033[0m \033]0;title\aa\r\nb'", "red a\nb"),
    ],
)
async def test_output_becomes_plain_text(box, code, expected):
    assert await prints(box, code) == expected


async def test_errors_give_the_actions_own_line_numbers(box):
    assert "line 2: nope: command not found" in (await box.bash("true\nnope")).output
