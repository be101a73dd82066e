"""agent(isolated=True)."""

from tests.harness import of_type
from tests.sandbox.test_git import sh, succeeds
from tests.scripted import bash, messages_of, py, text_of
from tests.verify.conftest import BREAK, FIX


def play(codeact, *own, flags=()):
    """A sub-agent's task is a script, which it runs. Return what the main agent's code printed."""
    own = [*own, "Done."]

    def reply(request):
        messages = [text_of(message) for message in messages_of(request)]
        if messages[1].startswith("the task"):
            return own.pop(0)
        return bash(messages[1]) if len(messages) == 2 else f"I saw {messages[3].strip()}"

    codeact.model.fallback = reply
    events = codeact.events(flags=flags)
    return [each["output"].strip() for each in of_type(events, "observation")], events


def test_two_ways_are_tried_at_once_and_one_is_kept(codeact, shop):
    del codeact.environment["CODEACT_VERIFY"]
    both = f"""from concurrent.futures import ThreadPoolExecutor
good, bad = ThreadPoolExecutor().map(lambda way: agent(way, isolated=True), {[FIX, BREAK]})
print(bool(good.verified), bool(bad.verified), good.verified["fixed"], bad.verified.broken)
print('a - b' in open('calc.py').read(), '+    return a + b' in good.diff)"""
    seen, events = play(codeact, py(both), py("print(good.merge())"))
    assert seen[0] == "True False ['test_calc.py::test_add'] ['test_calc.py::test_neg']\nTrue True"
    assert seen[1] == "['calc.py']" and "a + b" in sh(shop, "git diff")
    assert [each["broken"] for each in of_type(events, "verified")] == [[]]
    succeeds(codeact("undo"))
    assert sh(shop, "git status -s") == ""


def test_a_clash_changes_nothing_and_other_edits_merge(codeact, shop):
    tries = f"""one = agent("{FIX}; echo >one", isolated=True)
two = agent("sed -i 's/a - b/b + a/' calc.py; echo >two", isolated=True)
three = agent("{BREAK}; rm .gitignore", isolated=True)
one.merge(); three.merge(); two.merge()"""
    (seen,), _ = play(codeact, py(tries))
    assert "nothing was merged" in seen and "calc.py" in seen
    assert sh(shop, "git status -s").split() == ["D", ".gitignore", "M", "calc.py", "??", "one"]
    assert sh(shop, "grep return calc.py").split("return ")[1:] == ["a + b\n    ", "a"]


def test_it_has_the_callers_files_packages_and_history_and_no_secret(codeact, shop):
    sh(shop, "echo KEY=made-up-1 >.env")
    setup = "mkdir -p node_modules/left; echo pad >node_modules/left/x; echo new >draft"
    look = (
        "cat draft node_modules/left/x .env; git commit -qm Own --allow-empty; git log --format=%s"
    )
    seen, _ = play(codeact, bash(setup), py(f"print(agent({look!r}, isolated=True).answer)"))
    assert "new\npad\n" in seen[1] and "Own\nStart" in seen[1] and "made-up" not in seen[1]
    assert sh(shop, "git log --format=%s") == "Start"


def test_its_result_outlasts_the_session_as_data(codeact, shop):
    play(codeact, py("kept = agent('echo 1 >a', isolated=True)"))
    codeact.model.script += [py("print(kept.diff, kept.verified); kept.merge()"), "Done."]
    assert "Apply its .diff" in codeact("run", "Go on.", "-c").stderr
    assert "+1" in codeact.model.last_told() and "Not verified" in codeact.model.last_told()
