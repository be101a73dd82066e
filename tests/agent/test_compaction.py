from itertools import pairwise

from tests.scripted import Say, py, text_of


def size(request):
    return sum(len(text_of(message)) for message in request["messages"])


def test_a_long_turn_stays_in_the_window_with_its_task_and_a_stable_prefix(codeact):
    steps = iter(range(80))

    def reply(request):
        tokens = (size(request) // 3, 10)
        if "Summarise the work" in text_of(request["messages"][-1]):
            return Say("THE SUMMARY", tokens=tokens)
        step = next(steps, None)
        code = py(f"kept = {step}  # {'padding ' * 20}\nprint('x' * 1500, 'step', kept)")
        return Say("done" if step is None else code, tokens=tokens)

    codeact.model.fallback = reply
    done = codeact.run(flags=["--context-window", 8000, "--max-steps", 100], task="THE TASK")
    assert done.stdout == "done\n"
    requests = codeact.model.requests
    assert max(map(size, requests)) // 3 < 8000
    assert all("THE TASK" in text_of(request["messages"][1]) for request in requests)
    assert all(
        words in codeact.model.everything_told()
        for words in ("THE SUMMARY", "kept (int)", "step 79")
    )
    extended = [b["messages"][: len(a["messages"])] == a["messages"] for a, b in pairwise(requests)]
    assert sum(extended) > 0.7 * len(extended)
