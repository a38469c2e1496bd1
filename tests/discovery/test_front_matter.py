import contextlib
import random
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mastrad.core.problems import ConfigError
from mastrad.project.discovery.front_matter import read_front_matter


def read(text):
    Path("file.md").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_front_matter(Path("file.md"))


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("a: Use for review: style and bugs", "Use for review: style and bugs"),
        ("a: Use for: this\n  and that", "Use for: this and that"),
        ("a:\n  Use for this\n  and that", "Use for this and that"),
        ("a: >-\n  folded: twice\n  over", "folded: twice over"),
        ("a: |\n  kept\n  ---\n  apart", "kept\n---\napart\n"),
        ("a: closes issue #12 too", "closes issue #12 too"),
        ("a: runs #!/bin/sh too", "runs #!/bin/sh too"),
        ("a: one\u2028two: three", "one two: three"),
        ("a: 3 # a comment", 3),
        ("a: */5 * * * *", "*/5 * * * *"),
        ("a: !important things", "!important things"),
        ("a: [beta] does things", "[beta] does things"),
        ('a: "Quoted" at first', '"Quoted" at first'),
        ('a: "1: #2"', "1: #2"),
        ("a:tight", "tight"),
        ("a: no", "no"),
        ("a: 12:30", "12:30"),
        ("a: 007", "007"),
        ("a: 2026-01-02", "2026-01-02"),
        ("a: False", False),
        ("a:", None),
        ("a:\n- :1", [":1"]),
        ("# about\na:\n- 1\n- b: [x, 2.5]", [1, {"b": ["x", 2.5]}]),
    ],
)
def test_a_value_reads_as_it_was_meant(written, value):
    assert read(f"---\n{written}\nz: 1\n---\nBody") == ({"a": value, "z": 1}, "Body")


@pytest.mark.parametrize(
    "text",
    [
        "---\na: b\n---\n\nOne\n---\nTwo\n",
        "\ufeff---\r\na: b\r\n---\r\nOne\r\n---\r\nTwo\r\n",
        "\n\n--- \ra: b \r---\t\rOne\r---\rTwo",
    ],
)
def test_the_way_that_a_file_was_saved_makes_no_difference(text):
    assert read(text) == ({"a": "b"}, "One\n---\nTwo")


def test_a_file_may_have_none():
    assert read("One\n---\na: b\n---\n") == ({}, "One\n---\na: b\n---")
    assert read("---\n---") == ({}, "")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("\n---\na: b\n", 2, "never ends"),
        ('---\na: b\nc: "open\nd: e\n---', 3, "end of stream"),
        ("---\na: [1, 2\n---", 2, "expected"),
        ("---\na: b\nstray words\n---", 3, "':'"),
        ("---\na: b\na: c\n---", 3, "'a' is given twice"),
        ("---\njust words\n---", 2, "key: value"),
        ("---\na:\n  b: &x [1]\n  c: *x\n---", 2, "needs quotes"),
        ("---\na: " + "[" * 40 + "]" * 40 + "\n---", 2, "nested"),
        ("---\na: " + "b" * 70_000 + "\n---", 1, "longer than"),
        ("---\na: café\n---".encode("cp1252"), 2, "not UTF-8"),
        ("---\na: b\n---".encode("utf-16"), 1, "not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_named_with_its_line(text, line, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        read(text)
    assert caught.value.problem.location.line == line


KEYS = st.from_regex(r"k[a-z_-]{0,8}", fullmatch=True)
TEXT = st.text(st.sampled_from("ab1 :#-'\"[]{},&*!|>\né"), max_size=120)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(KEYS, DATA), TEXT, st.sampled_from(["\n", "\r\n"]))
def test_what_a_yaml_library_writes_reads_back(fields, body, newline):
    text = f"---\n{yaml.safe_dump(fields, allow_unicode=True)}---\n{body}"
    assert read(text.replace("\n", newline)) == (fields, body.strip())


@given(st.lists(st.sampled_from(["use", "for:", "it's", '"this"', "a,", "#1", "[x]", "-", "50%"])))
def test_a_sentence_is_never_cut_short(words):
    sentence = " ".join(["Do", *words])
    assert read(f"---\na: {sentence}\n---")[0] == {"a": sentence}


@given(st.text(st.sampled_from("ak: \t\n-#'\"[]{}?&*!|>%\x07\x85\u2028")))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(ConfigError):
        assert isinstance(read(f"---\n{text}\n---\n")[0], dict)


PIECES = [
    *("k: ", "j:", "a", "b c", "1.0", "é", "\n", "\n  ", "\n- ", " ", "\t", "\r", "\x85", "\ufeff"),
    *(
        ": ",
        " #",
        "? ",
        "&x ",
        "*x",
        "!!int ",
        "|",
        ">-",
        "%",
        "---",
        "...",
        "\\U0011",
        *"\"'[]{},",
    ),
]


@pytest.mark.parametrize("needed", [(), ("k", "z")])
def test_no_jumble_crashes_it_or_swallows_the_next_field(needed):
    chance = random.Random(1)
    for _ in range(1500):
        jumble = "".join(chance.choices(PIECES, k=chance.randint(1, 9)))
        Path("file.md").write_text(f"---\nk: {jumble}\nz: last\n---\nBody", "utf-8")
        try:
            fields, body = read_front_matter(Path("file.md"), needed)
        except ConfigError as error:
            assert 1 <= error.problem.location.line <= 12, jumble
        else:
            assert fields.get("z") == "last" or "z: last" in body, jumble


@pytest.mark.parametrize("unit", ["\n", "\n ", "\n#", " #", " ", "\n\n#"])
def test_a_long_run_of_one_thing_is_got_through(unit):
    with pytest.raises(ConfigError):
        read(f"---\na: b{unit * (60_000 // len(unit))}\n!x\n---")
