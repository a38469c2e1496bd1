import pytest

from mastrad.core.secrets import EnvRef, redact, scrub
from mastrad.models.providers import Provider


@pytest.mark.parametrize(
    ("value", "stripped", "verbatim"),
    [(None, None, None), ("", None, ""), (" ", None, "> "), ("a\n", ">a", ">a\n")],
)
def test_a_reference_reads_its_variable(monkeypatch, value, stripped, verbatim):
    if value is not None:
        monkeypatch.setenv("GIVEN", value)
    ref = EnvRef("GIVEN", prefix=">")
    assert (ref.read(), ref.read(verbatim=True)) == (stripped, verbatim)


def test_a_secret_that_holds_another_is_removed_whole():
    values = {"A_KEY": "12345678", "nested": {"token": "Bearer 12345678-and-more"}}
    assert redact("12345678-and-more, 12345678", values) == "[token], [A_KEY]"


def test_a_referenced_value_is_a_secret_unless_it_is_a_path_or_short(monkeypatch):
    given = {"LONG": "long-enough", "FOLDER": "/some/folder", "SHORT": "short"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    refs = {name.lower(): EnvRef(name) for name in (*given, "ABSENT")}
    assert redact(" ".join(given.values()), refs) == "[LONG] /some/folder short"


def test_a_short_secret_is_removed_inside_words_unless_the_caller_says_otherwise():
    assert scrub("max x", {"x": "*"}) == "ma* *"
    assert scrub("max x", {"x": "*"}, whole_words_under=8) == "max *"


def test_a_providers_header_takes_a_prefix_which_is_no_part_of_the_secret(monkeypatch):
    monkeypatch.setenv("GIVEN", "hunter2")
    provider = Provider("http://127.0.0.1/v1", headers={"x-badge": EnvRef("GIVEN", "id=")})
    assert provider.sign(None, "authorization") == ({"x-badge": "id=hunter2"}, ["hunter2"])
