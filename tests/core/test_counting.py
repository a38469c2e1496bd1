import json

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mastrad.core import counting
from mastrad.core.convert import MAX_FAULTS, Invalid, parse, parse_json
from mastrad.core.counting import MAX_VALUES, JsonCounter, MsgpackCounter, TooManyValues
from mastrad.core.messages import Message

TEXT = st.text('\\"[]{},:aé')
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(0, 1) | TEXT,
    lambda inner: st.lists(inner, max_size=20) | st.dictionaries(TEXT, inner, max_size=20),
)
EVERY_FORMAT = [
    *(sign * 2**bits for bits in (1, 7, 8, 16, 32) for sign in (1, -1)),
    *(piece * size for piece in ("\x91", b"\x91") for size in (0, 15, 16, 200, 2**16)),
    *(msgpack.ExtType(1, b"\x91" * size) for size in (1, 2, 3, 4, 8, 16, 256, 2**16)),
    *(make(range(size)) for make in (list, dict.fromkeys) for size in (15, 16, 2**16)),
]


def count(value):
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(count, value.values()))
    return 1 + sum(map(count, value)) if isinstance(value, list) else 1


def feed(counter, data, size):
    for start in range(0, len(data), size):
        counter.feed(data[start : start + size])


@given(JSON, st.integers(1, 20))
def test_json_is_counted_by_what_is_outside_its_strings(value, size):
    data, values = json.dumps(value).encode(), count(value)
    feed(JsonCounter(values), data, size)
    with pytest.raises(TooManyValues):
        feed(JsonCounter(values - 1), data, size)


@pytest.mark.parametrize("size", [1, 3, 2**20])
@pytest.mark.parametrize("single", [False, True])
def test_each_msgpack_document_is_counted_exactly(monkeypatch, size, single):
    value = [*EVERY_FORMAT, 0.5, None, [None]]
    data = msgpack.packb(value, use_single_float=single)
    monkeypatch.setattr(counting, "MAX_VALUES", count(value))
    feed(counter := MsgpackCounter(), data, size)
    counter.feed(data)
    with pytest.raises(TooManyValues):
        counter.feed(b"\x91" + data)


@pytest.mark.parametrize("item", ["[]", "{}", "null", "0", '""'])
def test_parse_json_takes_the_limit_and_no_more(item):
    items = ",".join([item] * (MAX_VALUES - 1))
    assert len(parse_json(f"[{items}]")) == MAX_VALUES - 1
    with pytest.raises(Invalid, match="more than 250,000 values"):
        parse_json(f"[{items},0]")


def test_checking_stops_once_there_are_enough_faults():
    for data in [[]] * 1000, [dict.fromkeys(map(str, range(1000)))]:
        with pytest.raises(Invalid) as invalid:
            parse(tuple[Message, ...], data)
        assert len(invalid.value.faults) == MAX_FAULTS
