import json
import random

import pytest
import trio

from mastrad import MastradError
from mastrad.processors import Redact
from mastrad.processors.redact import MAX_HELD
from tests.support.provider import call, says
from tests.support.text import wide

KEY = "sk-" + "a1" * 12
PEM = "-----BEGIN RSA PRIVATE KEY-----\nDEK-Info: none\n\nab cd\n-----END RSA PRIVATE KEY-----"
FOUND = {
    f"Use {KEY}.": "Use [secret].",
    rf"one\n{KEY}": r"one\n[secret]",
    f"ghp_{'x' * 36} AKIA{'A' * 16}": "[secret] [secret]",
    "eyJhbGc.eyJzdWI.c2ln, then": "[secret], then",
    f"Authorization: Bearer {'t' * 20}": "Authorization: Bearer [secret]",
    f"authorization: Basic {'dXNl' * 5}": "authorization: Basic [secret]",
    "postgres://app:p,w!@db/main": "postgres://app:[secret]@db/main",
    "postgres://app:p@s,s@db/main": "postgres://app:[secret]@db/main",
    "**Password:** hunter2, **Token**: abcdef": "**Password:** [secret], **Token**: [secret]",
    "'password' => 'a b'; token := \"c d\"": "'password' => '[secret]'; token := \"[secret]\"",
    "DB_PASSWORD=hunter2\n": "DB_PASSWORD=[secret]\n",
    '{"apiKey": "two words, or three"}': '{"apiKey": "[secret]"}',
    "secret   = 'a b'": "secret   = '[secret]'",
    r"{\"token\": \"a b\"}": r'{\"token\": \"[secret]"}',
    f"Here:\n{PEM}\nDone. ": "Here:\n[secret]\nDone. ",
    PEM[:52]: "[secret]",
    "<é.b+c@mail.example.org>.": "<[email]>.",
    "请联系help@example.com。": "请联系[email]。",
    "4111111111111111 or 3782 822463 10005": "[card] or [card]",
    "In 2024 4111\xa01111\xa01111\xa01111 123": "In 2024 [card] 123",
    "GB82 WEST 1234 5698 7654 32, DE89370400440532013000": "[iban], [iban]",
    "BE68 5390 0754 7034 EUR": "[iban]",
    "078-05-1120.": "[ssn].",
    "+44 20 7946 0958 or +1 (415) 555-0132": "[phone] or [phone]",
    "(415) 555-0132, 415.555.0132": "[phone], [phone]",
    f"卡号{wide('4111111111111111')}です": "卡号[card]です",
    f"{wide('4111 1111')}ー{wide('1111-1111')}。": "[card]。",
    "카드4111-1111-1111-1111로 บัตร๔๑๑๑๑๑๑๑๑๑๑๑๑๑๑๑ค่ะ": "카드[card]로 บัตร[card]ค่ะ",
    f"ユーザー{wide('help@example.com')}まで": "ユーザー[email]まで",
    f"电话{wide('+81 90-1234-5678,')}密钥{KEY}。": f"电话[phone]{wide(',')}密钥[secret]。",
    f"{wide('GB82 WEST 1234 5698 7654 32')}へ{wide('078-05-1120')}": "[iban]へ[ssn]",
    f"我的密码{wide(':')}hunter2。パスワード={wide('hunter2')}": (
        f"我的密码{wide(':')}[secret]。パスワード=[secret]"
    ),
}
PLAIN = [
    f"密码很重要{wide('! 4111 1111 1111 1112')}",
    "A task-oriented-and-rather-long-name, and max_tokens: 1000000.",
    "4111 1111 1111 1112 and 0.4111111111111111 at 1700000000000",
    "GB00 WEST 1234 5698 7654 32",
    "+2027-01-04 12:30, version 1.2.3, 100 200 3000, @someone",
    "https://example.com:8080/a?nextPageToken=abcdefgh",
    "-----BEGIN CERTIFICATE-----\nabcd\n-----END CERTIFICATE-----",
]


@pytest.mark.parametrize(("text", "clean"), [*FOUND.items(), *zip(PLAIN, PLAIN, strict=True)])
def test_what_is_found_and_what_is_left(text, clean):
    assert Redact().text(text) == clean


def test_kinds_can_be_chosen():
    assert Redact("email").text(f"a@example.com {KEY}") == f"[email] {KEY}"
    with pytest.raises(ValueError, match="Did you mean 'email'"):
        Redact("emails")


async def streamed(pieces):
    redact, released, held = Redact(), [], ""
    for piece in pieces:
        release, held = await redact.process_stream(held + piece, final=False)
        released.append(release)
    release, held = await redact.process_stream(held, final=True)
    assert held == ""
    return [*released, release]


def mixture(dice):
    """Samples, whole or in part, run together."""
    text = ""
    for sample in dice.choices([*FOUND, *PLAIN], k=dice.randint(1, 5)):
        start, end = sorted(dice.choices(range(len(sample) + 1), k=2))
        text += dice.choice([sample, sample, sample[start:], sample[:end], sample[start:end]])
        text += dice.choice(["", "", " ", "\n", ",", '"', "-", "。"])
    return text


async def test_any_cutting_gives_the_same_as_the_whole():
    dice = random.Random(7)
    for text in *FOUND, *(mixture(dice) for _ in range(1500)):
        cuts = sorted(dice.choices(range(len(text) + 1), k=dice.randint(1, 20)))
        pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        for cutting in pieces, text:  # the second is one character at a time
            assert "".join(await streamed(cutting)) == Redact().text(text), (text, cutting)


async def test_prose_streams_a_word_behind():
    assert await streamed(["It", " is", " mild", "."]) == ["", "It ", "is ", "", "mild."]


@pytest.mark.parametrize(
    "unit", ["a", "a.", "a@", "1 ", "eyJ", "eyJ-", "://a:", 'token="', "-----BEGIN PRIVATE KEY"]
)
def test_hostile_text_is_got_through(unit):
    """In quadratic time this would outlast the test's timeout."""
    text = unit * (400_000 // len(unit))
    assert Redact().text(f"{text}\n{KEY}").endswith("[secret]")


def test_what_is_held_back_is_bounded():
    with pytest.raises(MastradError, match="could all be one secret"):
        trio.run(streamed, ["a" * 1024] * (MAX_HELD // 1024 + 1))


def test_every_string_of_a_result_is_cleaned():
    result = {
        "a@example.com": [{"card": 4111111111111111, "count": 7, "ok": True}],
        "b@example.com": {"password": "pw", "token": None, "note": KEY, "secret": 123456},
    }
    assert Redact().process_tool_result("look", result) == {
        "[email]": [{"card": "[card]", "count": 7, "ok": True}],
        "[email] 2": {
            "password": "[secret]",
            "token": None,
            "note": "[secret]",
            "secret": "[secret]",
        },
    }


async def test_nothing_reaches_the_model_the_client_or_the_store(ask, provider, project):
    def look() -> dict:
        """Looks."""
        return {"owner": "tool@example.com"}

    provider.script(call("look"), says("Write to mo", "del@exam", "ple.com", " today."))
    parts = [{"type": "text", "text": "I am part@example.com"}]
    input = [{"content": "I am user@example.com"}, {"content": parts}]
    both = {"input_processors": [Redact()], "output_processors": [Redact()]}
    result, events = await ask(input, tools=[look], **both)
    assert result.text == "Write to [email] today."
    assert [event.text for event in events if event.type == "text-delta"][-1] == "today."
    assert provider.results() == ['{"owner":"[email]"}']
    stored = b"".join(path.read_bytes() for path in project.root.glob(".mastra/mastra.db*"))
    assert b"I am [email]" in stored and b"example.com" not in stored
    assert "example.com" not in json.dumps([provider.requests, events])
