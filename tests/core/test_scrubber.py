import concurrent.futures
import json
import os
import urllib.parse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mastrad.core import scrubber
from mastrad.core.errors import describe
from mastrad.core.scrubber import Scrubber, output_scrubber, scrub, scrubbing
from mastrad.core.secrets import EnvRef, Secret, in_context

UUID = "0a1b2c3d-0a1b-4c2d-8e3f-0a1b2c3d4e5f"


@pytest.mark.parametrize(
    ("value", "stripped", "verbatim"),
    [(None, None, None), ("", None, ""), (" ", None, "> "), ("a\n", ">a", ">a\n")],
)
def test_a_reference_reads_its_variable(monkeypatch, value, stripped, verbatim):
    if value is not None:
        monkeypatch.setenv("GIVEN", value)
    ref = EnvRef("GIVEN", prefix=">")
    assert (ref.read(), ref.read(verbatim=True)) == (stripped, verbatim)


@pytest.mark.parametrize(
    "pasted",
    [
        "sk-live/x+y==",
        "sk_live_4eC39HqLyjWD",
        "sk_live_" + "a1B2" * 6,
        "AKIA" + "Q7" * 8,
        "hf_" + "aBcD" * 8,
        "two words",
    ],
)
def test_a_key_in_place_of_a_name_is_refused_without_being_quoted(pasted):
    with pytest.raises(ValueError, match="not the key") as caught:
        EnvRef(pasted)
    assert pasted not in str(caught.value)


def test_an_unusual_name_is_taken_if_it_could_be_one_or_is_set(monkeypatch):
    monkeypatch.setenv("my-key", "x")
    for name in "my-key", "ConnectionStrings__ShopDatabaseConnection", "S3_KEY_2":
        assert EnvRef(name).env == name


@pytest.mark.parametrize(
    ("name", "value", "secret", "in_errors", "in_output"),
    [
        ("MY_API_KEY", "sk-abc-123", None, True, True),
        ("AUTHORIZATION", "Bearer abcdef123", "abcdef123", True, True),
        ("DATABASE_URL", "postgres://app:hunter2@db/shop", "hunter2", True, True),
        ("DB", "postgres://app:p%40ss-word@db/shop", "p@ss-word", True, True),
        ("CACHE", "redis://:tiger@cache", "tiger", True, False),
        ("DSN", "host=db user=app password=hunter2", "hunter2", True, True),
        ("ODBC", "Server=db;Uid=app;Pwd=hunter2;", "hunter2", True, True),
        ("ACCOUNT", '{"id": 1, "private_key": "abc123xyz"}', "abc123xyz", True, True),
        ("MAPS", "https://maps.example/?q=1&key=abc123xyz", "abc123xyz", True, True),
        ("SENTRY", "https://0123456789abcdef01@s.example/1", "0123456789abcdef01", True, True),
        ("STRIPE", "rk_live_0a1b2c3d4e", None, True, False),
        ("HOOK", "https://hooks.example/T01/B02/aB3dE5", None, True, False),
        ("POSTGRES_PASSWORD", "postgres", None, True, False),
        ("DB_PASS", "tiger", None, True, False),
        ("PIN_SECRET", "482913", None, True, False),
        ("QUOTED", "host=db password='correct horse 9'", "correct horse 9", True, True),
        ("SORT_KEY", "created_at", None, True, False),
        ("TOKEN_FILE", "/etc/shop/token", None, True, False),
        ("FEED", "https://feed.example/?sort_key=name", "name", False, False),
        ("COOKIE_DOMAIN", "shop.example", None, False, False),
        ("OLLAMA_API_KEY", "ollama", None, False, False),
        ("MAX_TOKENS", "4096", None, False, False),
        ("OLDPWD", "/home/ada/Project2", None, False, False),
        ("STAGE", "production", None, False, False),
        ("BASE_URL", "http://127.0.0.1:8000/v1", None, False, False),
    ],
)
def test_what_counts_as_a_secret_in_the_environment(name, value, secret, in_errors, in_output):
    os.environ[name] = value
    text = f"saw {secret or value}, sorry"
    assert scrub(text) == (f"saw [{name}], sorry" if in_errors else text)
    assert output_scrubber().mask(text) == (f"saw [{name}], sorry" if in_output else text)


@pytest.mark.parametrize(
    ("context", "secret", "in_output"),
    [
        ({"a": [{"b": ["c0ffee00c0ffee11"]}]}, "c0ffee00c0ffee11", True),
        ({"today": "2027-01-08"}, "2027-01-08", False),
        ({"order": "ORD-100234"}, "ORD-100234", False),
        ({"id": UUID}, UUID, False),
        ({"sort_key": "created_at"}, "created_at", False),
        ({"credentials": {"x": "swordfish"}}, "swordfish", True),
        ({"pin": 482193}, "482193", False),
        ({"name": "Ada Lovelace"}, "Ada Lovelace", False),
        ({"repo": "acme/web-shop"}, "acme/web-shop", False),
        ({"db": "mysql://u:hunter2@h"}, "hunter2", True),
    ],
)
def test_errors_lose_all_of_the_context_and_output_only_its_keys(context, secret, in_output):
    with scrubbing(in_context(context)):
        assert secret not in scrub(f"saw {secret}.")
        assert (secret not in output_scrubber().mask(f"saw {secret}.")) == in_output
    assert secret in scrub(f"saw {secret}.")


def test_a_secret_is_found_however_it_is_quoted():
    os.environ["A_KEY"] = key = 'line/one+of "the" key\\\nline two of the kéy=='
    for text in (
        key,
        repr(key),
        repr(key.encode()),
        json.dumps(key),
        urllib.parse.quote(key),
        key.split("\n")[1],
    ):
        assert "line" not in scrub(text)


def test_an_error_loses_the_password_of_a_url_that_nobody_declared():
    assert scrub("no route to amqp://u:p4ss@host/") == "no route to amqp://u:[password]@host/"
    for url in "http://host:80/a@b", "https://host:8443?email=a@b.example":
        assert scrub(url) == url


def test_short_words_in_the_context_and_a_region_do_not_garble_text(monkeypatch):
    monkeypatch.setenv("REGION", "ap-southeast-2")
    scrubber.register("REGION", EnvRef("REGION"))
    with scrubbing(in_context({"role": "user"})):
        assert scrub("user messages must alternate") == "user messages must alternate"
        assert output_scrubber().mask("ap-southeast-2") == "ap-southeast-2"


def test_a_context_is_searched_whole_by_each_thread_and_again_once_it_has_changed():
    context = {"ids": [f"id-{n:09}" for n in range(5000)], "token": "first-token"}
    source = scrubber.context_secrets(context)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert [len(found) for found in pool.map(lambda _: source(), range(4))] == [5001] * 4
    context["token"] = "second-token"
    assert source()[-1].text == "second-token"


def test_a_long_message_is_cut_but_never_through_a_secret():
    os.environ["A_KEY"] = "zq-0123456789"
    for shift in range(14):
        text = describe(ValueError("." * shift + "zq-0123456789 " * 20_000))
        assert "zq" not in text and text.endswith("[The rest was cut.]")


def test_a_secret_that_holds_or_overlaps_another_is_removed_whole():
    known = Scrubber.of(
        [Secret("12345678", "a"), Secret("12345678-and", "b"), Secret("-and-more", "c")]
    )
    assert known.mask("12345678-and, 12345678, 12345678-and-more") == "[b], [a], [b][c]"


def test_a_short_secret_is_removed_only_as_a_whole_word():
    assert Scrubber.of([Secret("1234", "pin")]).mask("1234 512345 (1234)") == "[pin] 512345 ([pin])"


def test_a_referenced_value_is_masked_unless_it_is_a_path_or_short(monkeypatch):
    given = {"LONG": "long-enough", "FOLDER": "/some/folder", "SHORT": "short"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    for name in *given, "ABSENT":
        scrubber.register(name.lower(), EnvRef(name))
    assert scrub(" ".join(given.values())) == "[LONG] /some/folder short"


def test_a_context_of_many_values_is_masked_like_a_small_one():
    with scrubbing(in_context({"ids": [f"id-{n:09}" for n in range(scrubber.MANY + 1)]})):
        assert scrub("id-000000200 id-000000201") == "[ids] id-000000201"


def test_an_exception_that_cannot_be_printed_is_named():
    class Odd(Exception):
        def __str__(self):
            raise SystemExit

    assert describe(Odd()) == "Odd"


SECRETS = st.lists(st.text("abc -", min_size=8, max_size=12), min_size=1, max_size=3)


@given(SECRETS, st.data())
def test_no_secret_comes_through_a_stream_wherever_it_is_cut(secrets, data):
    words = st.sampled_from([f"<{each}>" for each in secrets]) | st.text("xyab \n", max_size=5)
    text = "".join(data.draw(st.lists(words, max_size=8)))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=12)))
    known = Scrubber.of(Secret(each, "key") for each in secrets)
    stream = known.stream()
    pieces = [stream.feed(text[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    assert "".join([*pieces, stream.flush()]) == known.mask(text)


def test_what_a_stream_holds_back_does_not_show_whether_a_guess_is_right():
    known = Scrubber.of([Secret("sk-right-key", "key")])
    assert known.stream().feed("is sk-rig") == known.stream().feed("is sk-wro") == "is "
    assert known.stream().feed("Working...") == "Working..."
