import json
from collections import Counter, namedtuple
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from textenvs_sandboxes.guest.plain import COLLECTIONS, NotPlainError, decode, encode

quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)
atoms = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
keys = atoms | st.binary() | st.complex_numbers(allow_nan=False) | st.tuples(atoms) | st.frozensets(atoms, max_size=3)
values = st.recursive(
    keys | st.sets(keys), lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=10,
)  # fmt: skip
tags = st.sampled_from([*COLLECTIONS, "dict", "int", "bytes", "complex"])
forgeries = st.recursive(atoms, lambda inner: st.builds(lambda tag, rest: [tag, *rest], tags, st.lists(inner)))


def sent(value):
    return decode(json.loads(json.dumps(encode(value))))


@quick
@given(values)
def test_plain_data_arrives_unchanged(value):
    assert sent(value) == value and type(sent(value)) is type(value)


@quick
@given(forgeries)
def test_forged_data_is_plain_or_refused(data):
    with suppress(NotPlainError):
        value = decode(data)
        assert sent(value) == value


def test_subclasses_arrive_as_their_base():
    arrived = sent([Counter("aa"), namedtuple("Point", "x")(1), type("Mine", (int,), {})(3), -(10**5000)])
    assert arrived == [{"a": 2}, (1,), 3, -(10**5000)]
    assert list(map(type, arrived)) == [dict, tuple, int, int]


def test_limits_are_kept():
    loop, wide = [], [0] * 1001
    loop.append(loop)
    with pytest.raises(NotPlainError, match="nested"):
        encode(loop)
    with pytest.raises(NotPlainError, match="items"):
        encode([wide] * 1001)
    with pytest.raises(NotPlainError, match="same hash"):
        decode(["set", *(n * (2**61 - 1) for n in range(5000))])
