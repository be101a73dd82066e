import itertools
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact_cli.actions.parser import Repetition, ReplyParser
from codeact_cli.core.records import Action


def parse(*chunks, cut_off=False):
    parser = ReplyParser()
    shown = [line for chunk in chunks for line in parser.feed(chunk.replace("<F>", "```"))]
    rest, reply = parser.finish(cut_off=cut_off)
    return shown + rest, reply


def codes(text):
    return [action.code.replace("```", "<F>") for action in parse(text)[1].actions]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The folder holds 12 files.", []),
        ("Log:\n<F>\ndisk full\n<F>\n<F>py\nprint(7)\n<F>", ["print(7)"]),
        ('<F>py\nd = """Use:\n<F>sh\nmake\n<F>\n"""\n<F>', ['d = """Use:\n<F>sh\nmake\n<F>\n"""']),
        ("<F>py\nd = '''a \\''' \n<F>\n'''\n<F>", ["d = '''a \\''' \n<F>\n'''"]),
        ("<F>py\nx = 1  # '''\n<F>\n<F>py\ny = '\"\"\"'\n<F>", ["x = 1  # '''", 'y = \'"""\'']),
        ('<F>py\nprint("oops)\n<F>', ['print("oops)']),
        ("<F>sh\necho 'oops\n<F>", ["echo 'oops"]),
        ("<F>py\na = 2\n<F>\nthen\n<F>py\nprint(a)\n<F>", ["a = 2", "print(a)"]),
        ("<think>\n<F>py\ndraft\n<F>\n</think>\n<F>py\nf('<think>')\n<F>", ["f('<think>')"]),
        ("<think>hm</think><F>py\nreal\n<F>", ["real"]),
        ("<F>py\ndraft\n<F>\n</think>\n<F>py\nreal\n<F>", ["real"]),
        ("<think>\n<F>py\ndraft\n<F>", []),
        ("<F>py\ndraft\n<F>\nNo, don't.</think><F>py\nreal\n<F>", ["real"]),
        ("<F>sh\nrm -r draft\n</think>\n<F>py\nreal\n<F>", ["real"]),
        ("<F>py\na\n<F>\n<F>py\nfinal_answer(a)\n<F>\nHm.</think>\n<F>py\nreal\n<F>", ["real"]),
        ("<F>py\na\n<F>\nObservation: 3\nHm.</think>\n<F>py\nreal\n<F>", ["real"]),
        ("<F>py\nt.split('</think>')  # </think>\n<F>", ["t.split('</think>')  # </think>"]),
        ("<F>sh\ncat <<E\n</think>\nE\n<F>", ["cat <<E\n</think>\nE"]),
        ("<F>py\ndraft\n<F>\nNo. </think> so it is nine", []),
        ("<F>py\ndraft\n<F>\nIt gives\n<F>\n3\n</think>\n<F>py\nreal\n<F>", ["real"]),
        ("<F>py\nreal\n<F>\nThis shows how </think> is handled.", ["real"]),
        ("Plan:\n    <think>\n<F>py\ndraft\n<F>\n    </think>\n<F>py\nreal\n<F>", ["real"]),
        ("The <think> tag:\n<F>py\nreal\n<F>", ["real"]),
        ("<F>Python\na\n<F>\n<F>bash  \nb\n<F>\n<F> SH\nc\n<F>", ["a", "b", "c"]),
        ("<F>py\r\na\r\nb\r\n<F>\r\n", ["a\nb"]),
        ("<F>`py\na\n<F>\nb\n<F>`", ["a\n<F>\nb"]),
        ("1. Run:\n   <F>py\n   if a:\n       b\n   <F>", ["if a:\n    b"]),
        ("- <F>sh\n  cat <<E\n  x\n  E\n  <F>", ["cat <<E\nx\nE"]),
        ("Let me look: <F>py\nprint(1)\n<F>", ["print(1)"]),
        ("<F>py\n    a\n    b\n<F>", ["a\nb"]),
        ("<F>py\nprint(1)<F>\nDone.", ["print(1)"]),
        ("<F>py\na\n<F>bash\nb\n<F>", ["a", "b"]),
        ("<F>py\nunclosed", ["unclosed"]),
        ("~~~py\nshown\n~~~\n<F>js\nshown\n<F>\n<F>python-repl\nshown\n<F>", []),
        ("~~~\n<F>py\nshown\n<F>\n~~~", []),
        ("<F>md\n<F>sh\none\n<F>\n<F>sh\ntwo\n<F>\n<F>", []),
        ("> <F>sh\n> quoted\n> <F>", []),
        ("Write <F>py<F> to run code.", []),
    ],
)
def test_which_code_runs(text, expected):
    assert codes(text) == expected


@pytest.mark.parametrize(
    "code",
    [
        "cat > HOWTO.md <<'END'\n<F>bash\ntouch ran\n<F>\nEND",
        'cat <<-"A B"\n\t<F>\n\tA B',
        "cat <<A <<\\B\n<F>\nA\n<F>\nB",
        "git commit -m \"$(cat <<'EOF'\nit's\n<F>\nEOF\n)\"",
        "echo $((1 << 2)) $(( (3) <<x ))",
        "echo '<<A' \"<<B\" <<<word # <<C",
        "echo ${#x} $# it\\'s $'a\\'b'\ncat <<E\n<F>\nE",
    ],
)
def test_a_bash_block_ends_where_its_heredocs_allow(code):
    assert codes(f"<F>bash\n{code}\n<F>\n<F>py\nnext\n<F>") == [code, "next"]


@pytest.mark.parametrize("header", ["Observation: 41", "**Observation:** 41", "[output: ok]"])
def test_an_invented_observation_is_cut_off(header):
    _, reply = parse(f"Hm.\n<F>py\nprint(6*7)\n<F>\n{header}\n<F>py\nprint(41)\n<F>")
    assert reply.actions == (Action("python", "print(6*7)"),)
    assert (reply.text, reply.flaw) == ("Hm.\n```py\nprint(6*7)\n```", "invented_output")


def test_an_answer_may_start_with_the_word_observation():
    assert parse("Observation: sales fell.")[1].text == "Observation: sales fell."


def test_a_later_block_may_not_answer():
    _, reply = parse("<F>py\nprint(x)\n<F>\n<F>py\nfinal_answer(3)\n<F>\n<F>sh\nls\n<F>")
    assert (reply.text, reply.flaw) == ("```py\nprint(x)\n```", "early_answer")
    assert len(codes("<F>py\na\n<F>\n<F>py\nprint('final_answer(')  # final_answer()\n<F>")) == 2


@pytest.mark.parametrize(
    ("text", "cut_off", "flaw"),
    [
        ("<F>bash\nrm -r out", True, "cut_off"),
        ("<F>bash\nrm -r out\n<F>\nand then", True, "cut_off"),
        ("The answer is", True, "cut_off"),
        ("<F>py\nx = '''a\n<F>", False, "unclosed"),
        ("<F>bash\ncat <<E\na\n<F>", False, "unclosed"),
    ],
)
def test_an_unfinished_reply_runs_nothing(text, cut_off, flaw):
    _, reply = parse(text, cut_off=cut_off)
    assert (reply.actions, reply.flaw) == ((), flaw)


def test_history_closes_the_last_action_and_drops_reasoning():
    assert parse("<think>no</think>Go.\n<F>py\nx")[1].text == "Go.\n```py\nx\n```"


@pytest.mark.parametrize(
    "answer",
    [
        "It ends at `</think>`, and a call starts at `<tool_call>`.",
        'Split on "</think>" or "<tool_call>".',
        "It strips <think>...</think> blocks, a lone </think> tag and the <tool_call> tag.",
        "~~~\n<tool_call>\n</think>\n~~~",
        "It drops <function=name> too, and the [TOOL_CALLS] token, and <|tool_call|>.",
        'Claude writes <invoke name="x"> in place of ``<tool_call>`` or **<tool_call>**.',
        "Both tags (</think>) are gone: <think>/</think>, **</think>** and\n| </think> | this |",
        'It wrote:\n\n    <think>\n    <tool_call>\n    {"name": "x"}\n\nand then stopped.',
        "The log says:\n> <tool_call>{}\n> </think>\nThat is the bug.",
    ],
)
def test_an_answer_may_speak_of_tags(answer):
    _, reply = parse(answer)
    assert (reply.text, reply.flaw) == (answer, None)


@pytest.mark.parametrize(
    "call",
    [
        'Let me see. <tool_call>{"name": "bash"}</tool_call>',
        "<tool_call>\n<function=bash>\n</function>\n</tool_call>",
        '<minimax:tool_call>\n<invoke name="bash">',
        '[TOOL_CALLS]bash{"code": "ls"}',
        '[TOOL_CALLS] bash{"code": "ls"}',
        '    <tool_call>{"name": "bash"}',
        'I will look:\n<invoke name="bash">\n    <parameter name="code">',
        "<｜tool▁calls▁begin｜>bash",
        "<|tool_calls_section_begin|>",
        "<|channel|>commentary to=functions.bash",
        "<F>tool_code\nbash('ls')\n<F>",
    ],
)
def test_a_call_in_the_models_own_markup_is_no_answer(call):
    assert parse(call)[1].flaw == "tool_markup"


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ("So. " + "the " * 2000, True),
        ("".join(f"Step {n} of my plan.\n" for n in range(50)) * 8, True),
        ("".join(f"row {n},0,0,0,0\n" for n in range(5000)), False),
        ("=" * 3000 + "".join(map(str, range(2000))), False),
    ],
    ids=range(4),
)
def test_repetition(text, loops):
    repetition = Repetition()
    assert any(repetition.feed(text[at : at + 9]) for at in range(0, len(text), 9)) == loops


PIECES = [
    *["```", "````", "~~~", "py", "bash", "```py\n", "\n```\n", "\n", "\r\n", "\r", " ", "  "],
    *['"""', "'", '"', "\\", "#", "<<E", "\nE\n", "$((", ")", "x", "é", "- ", "> "],
    *["<think>", "</think>", "Observation:", "final_answer("],
]
replies = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)


@given(replies, st.lists(st.integers(0, 200)), st.booleans())
def test_any_chunking_gives_the_same_result(text, cuts, cut_off):
    bounds = [0, *sorted(cuts), len(text) + 200]
    chunks = [text[start:end] for start, end in itertools.pairwise(bounds)]
    whole = parse(text, cut_off=cut_off)
    assert parse(*chunks, cut_off=cut_off) == whole
    assert parse(*text, cut_off=cut_off) == whole


def calls_to_parse(text):
    """Work is counted rather than timed, so that a busy machine cannot fail the test."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        parse(*(text[start : start + 7] for start in range(0, len(text), 7)))
    finally:
        sys.setprofile(None)
    return calls


@given(st.sampled_from(["", "```py\n", "```sh\n"]), replies)
def test_work_is_linear_in_the_length_of_the_reply(opening, unit):
    assert calls_to_parse(opening + unit * 32) <= 12 * calls_to_parse(opening + unit * 4) + 200


@pytest.mark.parametrize(
    "unit", ["x", " ", "`", "a```b ", "<<", "'", "-", "<think></think>", "<function=", "x<think>"]
)
@pytest.mark.parametrize("opening", ["", "```py\n", "```sh\n"])
@pytest.mark.slow
def test_a_line_of_a_megabyte_is_taken_in_small_chunks(opening, unit):
    chunk = unit * (30 // len(unit))
    _, reply = parse(opening, *[chunk] * 35_000, "\nend")
    assert reply.text.endswith(("end", "`"))
