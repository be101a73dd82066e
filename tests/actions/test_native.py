import re

from codeact_cli.actions.native import Function, NativeCalls, is_written_call
from codeact_cli.core.records import ToolCall


def test_each_tool_has_a_name_of_its_own_that_providers_accept():
    tail = "_x" * 40
    names = [f"mcp.s.read{tail}", f"mcp.s.drop{tail}", "größe", "grüße", "a.b", "a__b", "bash"]
    native = NativeCalls(["bash"], [Function(name, "", {}) for name in names])
    offered = [definition["name"] for definition in native.definitions]
    assert len(set(offered)) == len(names) + 1
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in offered)
    codes = [native.action(ToolCall("id", name, "{}")).code for name in offered[1:]]
    assert codes == [f"print({name}())" for name in names]


def test_a_call_written_as_plain_json_is_told_from_an_answer():
    call = '{\n "name": "get_time",\n "arguments": {"city": "Oslo"}}'
    assert all(is_written_call(text, ["get_time"]) for text in (call, f"```json\n[{call}]\n```"))
    assert is_written_call('{"name": "bash", "parameters": {"code": "ls"}}')
    assert not any(map(is_written_call, [call, '{"name": "python"}', "[]", "It is 3."]))


def test_no_tool_takes_a_name_that_stands_for_a_language():
    names = ["python", "bash", "run_python", "run_bash"]
    native = NativeCalls([], [Function(name, "", {}) for name in names])
    assert {definition["name"] for definition in native.definitions}.isdisjoint(names)
