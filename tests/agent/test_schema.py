import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact_cli.agent.json_schema import JsonSchema
from tests.harness import assert_clear_failure
from tests.scripted import py


def fits(schema, text):
    return not JsonSchema(json.dumps(schema), "it").read(text)[1]


@given(st.integers(-(10**30), 10**30), st.sampled_from([0.01, 0.05, 0.1, 1e-8]))
def test_multiples_are_judged_in_decimal(thousandths, unit):
    is_multiple = thousandths * 10**5 % int(Decimal(str(unit)) * 10**8) == 0
    assert fits({"type": "number", "multipleOf": unit}, f"{thousandths}e-3") == is_multiple


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "number", "maximum": 0.1}, "0.1", "0.10000000000000000001"),
        ({"type": "integer"}, "3.0", "3.0000000000000000001"),
        ({"type": "object"}, '{"a": 1}', '{"a": 1, "a": 2}'),
        ({"format": "date"}, "2025-12-31", "2025-02-30"),
        ({"format": "date-time"}, "2025-12-31T10:00:00Z", "2025-12-31 at ten"),
        ({"format": "uri"}, "https://example.com/a", "no link"),
        ({"format": "email"}, "a@example.com", "write to a@example.com"),
        ({"format": "duration"}, "P3D", "3 days"),
        ({"format": "hostname"}, "example.com", "not a host"),
        (
            {"$schema": "http://json-schema.org/draft-07/schema#", "items": {"$ref": "#"}}
            | {"type": ["array", "integer"]},
            "[[2.0]]",
            "[[2.5]]",
        ),
    ],
)
def test_numbers_and_formats_mean_what_their_author_meant(schema, good, bad):
    assert (fits(schema, good), fits(schema, bad)) == (True, False)


def test_an_inline_schema_and_an_exact_answer(codeact):
    exact = py("from decimal import Decimal; final_answer(Decimal('12345678901234567.89'))")
    flags = ["--schema", '{"type": "number", "multipleOf": 0.01}', "--json"]
    done = codeact.run(py("final_answer(0.125)"), exact, flags=flags)
    assert "0.125 is not a multiple of 0.01" in codeact.model.last_told()
    assert '"answer": 12345678901234567.89,' in done.stdout
    assert codeact("sessions", "export").stdout.endswith("12345678901234567.89\n```\n")
    assert_clear_failure(codeact.run(flags=["--schema", "{oops"]), 2, "--schema is not JSON")


def test_llm_returns_a_checked_value_or_raises(codeact):
    code = "shape = {'type': 'array', 'items': {'type': 'integer'}}\n"
    code += "try: llm('a', schema=shape)\n"
    code += "except ValueError as e: final_answer([str(e), llm('b', shape)])"
    done = codeact.run(py(code), "no", "[0.5]", "{}", '["x"]', "Here:\n```json\n[1, 2]\n```")
    error, value = json.loads(done.stdout)
    assert (value, "3 replies did not match" in error) == ([1, 2], True)
    assert "'x' is not of type 'integer'" in codeact.model.last_told()
