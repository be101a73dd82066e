"""Nothing is dropped or rounded on the way to an answer, to a tool or back."""

import collections
import json
import sqlite3
from datetime import UTC
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from codeact_cli.portable import exact_json
from codeact_cli.portable.jsonable import jsonable
from codeact_cli.portable.packing import pack, unpack
from codeact_cli.portable.plain import plain

decimals = st.decimals(allow_nan=False, allow_infinity=False)
times = st.times() | st.datetimes(timezones=st.sampled_from([None, UTC]))
moments = st.dates() | times.map(lambda time: time.replace(fold=0))  # which only a zone heeds
words = st.text() | st.sampled_from(["$bytes", "$dict", "$int"])
keys = (
    st.none() | st.integers() | words | st.binary() | st.dates() | st.tuples(st.integers(), words)
)
scalars = keys | moments | st.timedeltas() | st.floats() | st.decimals() | st.fractions()
values = st.recursive(
    scalars | st.booleans(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=10,
)


def carried(value):
    return unpack(json.loads(json.dumps(pack(plain(value)))))


def answered(value):
    """As a reader that keeps every digit would find it on stdout."""
    on_host = exact_json.loads_strictly(exact_json.dumps(jsonable(value)))
    return json.loads(exact_json.dumps(on_host), parse_float=Decimal, parse_int=Decimal)


@given(values)
def test_a_value_reaches_a_tool_as_it_was(value):
    assert repr(carried(value)) == repr(value)


@given(st.sets(keys) | st.integers(1, 9).map(lambda n: [n * 10**5000 + 1]).map(set))
def test_so_do_sets_and_huge_integers(value):
    assert carried(value) == value


@given(decimals | st.integers())
@example(Decimal("12345678901234567890.123456789"))
@example(Decimal("1e400"))
@example(Decimal("-1e-400"))
def test_a_number_keeps_every_digit_in_an_answer(number):
    assert answered({"n": [number]}) == {"n": [number]}


def test_a_huge_integer_does_too():
    assert answered(7**9000) == Decimal(7**9000)


@given(st.fractions())
def test_a_fraction_is_exact_or_refused(fraction):
    try:
        assert Fraction(answered(fraction)) == fraction
    except ValueError as error:
        assert "float(x)" in str(error) and 10**200 % fraction.denominator


@given(st.dictionaries(st.integers(-5, 3000), st.integers(-(2**62), 2**62), min_size=1))
def test_whole_number_labels_can_be_read_back(table):
    answer = answered(pd.Series(table))
    pairs = enumerate(answer) if isinstance(answer, list) else answer.items()
    assert {int(label): value for label, value in pairs} == table


@given(
    st.lists(st.sampled_from(["a", "b", 1, "1", "index"]), min_size=1, max_size=4), st.booleans()
)
def test_no_cell_of_a_table_is_lost(columns, is_labelled):
    cells = [2**60 + n for n in range(len(columns))]
    table = pd.DataFrame([cells], [2025] if is_labelled else None, columns)
    expected = [2025] * is_labelled + cells
    if len({*map(str, columns), *["index"] * is_labelled}) == len(expected):
        assert list(answered(table)[0].values()) == expected
    else:
        with pytest.raises(ValueError, match="Rename"):
            answered(table)


CITIES = pd.DataFrame({"city": ["b", "a"], "v": [2**60 + 1, 3], "share": [0.5, None]})
ROW = sqlite3.connect(":memory:")
ROW.row_factory = sqlite3.Row


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (CITIES.sort_values("v")[["city"]], '[{"city": "a"}, {"city": "b"}]'),
        (CITIES.iloc[:1], '[{"city": "b", "v": 1152921504606846977, "share": 0.5}]'),
        (CITIES[1:].groupby("city").agg({"v": ["sum"]}), '[{"city": "a", "v, sum": 3}]'),
        (CITIES[1:].set_index("city", drop=False)[["city"]], '[{"city": "a"}]'),
        (pd.Series([1, 2], ["x", "x"]), '[{"index": "x", "value": 1}, {"index": "x", "value": 2}]'),
        (
            np.array(["2026-01-02T00:00:00.000000001"], "M8[ns]"),
            '["2026-01-02T00:00:00.000000001"]',
        ),
        (np.array([90, "NaT"], "m8[s]").astype("m8[ns]"), '["0:01:30", null]'),
        (np.array([(1, 2.5)], [("n", int), ("x", float)]), '[{"n": 1, "x": 2.5}]'),
        (collections.namedtuple("Fit", "slope")(2), '{"slope": 2}'),
        (ROW.execute("select 1 as n").fetchall(), '[{"n": 1}]'),
        (Decimal("1000000000000000000.00"), "1000000000000000000"),
        ([Decimal("19.90"), Decimal("NaN"), Fraction(1, 8)], "[19.9, null, 0.125]"),
    ],
)
def test_labels_and_fine_times_are_kept(value, expected):
    assert exact_json.dumps(jsonable(value)) == expected


@pytest.mark.parametrize(
    ("value", "remedy"),
    [({1: "a", "1": "b"}, "Rename"), ([np.inf], "None"), (b"\xff", "base64"), (object(), "Give")],
)
def test_what_json_cannot_hold_is_refused_with_a_remedy(value, remedy):
    with pytest.raises((ValueError, TypeError), match=remedy):
        jsonable(value)


def test_a_number_that_would_take_forever_is_refused_at_once():
    for read in (
        lambda: exact_json.loads("1e999999999"),
        lambda: unpack({"$Decimal": "1e9999999"}),
    ):
        with pytest.raises(ValueError, match="digits"):
            read()
