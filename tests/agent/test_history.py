"""No stored turn can spoil a thread, or push good turns out of it."""

import itertools
import json

import pytest

from mastrad import Attachment, Memory, Processor, Tripwire
from mastrad.memory import refusals, turns
from mastrad.store import history
from tests.support.apis import APIS, Turn
from tests.support.provider import Gate, Refusal, call, says

MEMORIES = pytest.mark.parametrize(
    "memory", [Memory(), Memory(last_messages=20)], ids=["all", "20"]
)
NOTE = "You can no longer see"


def linked(*names, text="See"):
    images = [{"type": "image", "url": f"http://files.invalid/{name}"} for name in names]
    return [{"content": [{"type": "text", "text": text}, *images]}]


def attached(name, size, media_type="application/pdf"):
    file = {"type": "file", "name": name, "media_type": media_type, "data": b"x" * size}
    return [{"content": [{"type": "text", "text": "Read"}, file]}]


def error(status, message):
    return Refusal(status, {"error": {"message": message}})


def refusing(word, refusal, answer="ok"):
    return lambda request: refusal if word in json.dumps(request) else answer


def last(server):
    return json.dumps(server.requests[-1])


async def say(app, *inputs):
    return [(await app.run("main", each, thread="t", resource="ada")) for each in inputs][-1]


@pytest.fixture
def decoded(monkeypatch):
    """The size of each stored entry that is decoded for a history."""
    sizes, read = [], history.read_entry
    monkeypatch.setattr(history, "read_entry", lambda k, b: sizes.append(len(b)) or read(k, b))
    return sizes


class Trips(Processor):
    async def process_input(self, messages):
        if "bad input" in str(messages):
            raise Tripwire("No")

    async def process_step(self, request):
        if "bad step" in str(request.messages):
            raise Tripwire("No")


@pytest.mark.parametrize("memory", [Memory(last_messages=4), Memory(context_window=2000)])
@pytest.mark.parametrize(
    "kind", ["failed", "bad input", "bad step", "filtered", "empty", "stopped", "failed later"]
)
async def test_turns_that_did_not_finish_take_no_room(
    open_agent, provider, clock, decoded, memory, kind
):
    script = {
        "failed": [Refusal(400)],
        "filtered": [says(finish="content_filter")],
        "empty": [says()],
        "stopped": [lambda request: clock.skip(30) or [Gate()]],
        "failed later": [call("ping"), Refusal(400)],
    }.get(kind, [])
    provider.always(refusing("filtered", says(finish="content_filter")))
    fields = {"input_processors": [Trips()], "tools": {"ping": lambda: "pong"}}
    async with open_agent(memory=memory, **fields) as app:
        await say(app, "Good")
        for _ in range(20):
            provider.script(*script)
            await app.run(
                "main", kind + " word" * 100, thread="t", resource="ada", options={"timeout": 30}
            )
        await say(app, "Next")
        decoded.clear()
        assert (await say(app, "Last")).text == "ok"
    said = [message["content"] for message in provider.requests[-1]["messages"][1:]]
    assert said[:2] == ["Good", "ok"] and said[-3:] == ["Next", "ok", "Last"]
    assert str(said).count(kind) == {"empty": 1, "stopped": 1}.get(kind, 0) * (
        turns.MAX_UNFINISHED if memory.last_messages else 1
    ) + (turns.MAX_UNFINISHED if kind == "failed later" else 0)
    assert len(decoded) <= 4 + 3 * turns.MAX_UNFINISHED


async def test_a_thread_longer_than_a_page_is_read_whole(open_agent, provider, monkeypatch):
    monkeypatch.setattr(history, "PAGE", 3)
    inputs = [[{"content": f"{turn}.{n}"} for n in range(turn)] for turn in range(1, 8)]
    provider.always("ok")
    async with open_agent(memory=Memory(), input_processors=[Trips()]) as app:
        for each in inputs:
            await say(app, "bad input", each)
    said = [message["content"] for message in provider.requests[-1]["messages"][1:]]
    assert [*said, "ok"] == [m["content"] for each in inputs for m in [*each, {"content": "ok"}]]


@pytest.mark.parametrize(
    ("api", "refusal"),
    [
        ("chat", error(400, "Error while downloading the URL")),
        ("chat", error(422, "Unprocessable")),
        ("chat", error(500, "failed to process image")),
        ("oai", error(404, "No endpoints found that support image input")),
        ("ant", error(413, "Request exceeds the maximum size")),
        ("gem", error(403, "You do not have permission to access it")),
    ],
)
async def test_the_thread_goes_on_without_the_image_that_is_refused(open_agent, apis, api, refusal):
    async with open_agent(f"{api}/m", memory=Memory()) as app:
        await say(app, linked("first.png"), linked("expired.png", "second.png"))
        apis.always(refusing("expired.png", refusal, Turn("ok")))
        result = await say(app, "Hi")
        assert result.text == "ok" and result.usage.input_tokens > 100
    sent = len(apis.requests)
    async with open_agent(f"{api}/m", memory=Memory()) as app:
        assert (await say(app, "Again")).text == "ok"
        assert "expired.png" in str(await app.call("threads.export", thread="t"))
    assert len(apis.requests) == sent + 1
    assert "first.png" in last(apis) and "second.png" in last(apis) and NOTE in last(apis)


@MEMORIES
async def test_a_tools_attachment_gives_way_at_the_cost_of_two_requests(
    open_agent, provider, memory
):
    provider.script(call("shot"), "Seen")
    provider.always(refusing("base64", Refusal(400)))
    tools = {"shot": lambda: Attachment(b"\x89PNG", name="shot.png")}
    async with open_agent(memory=memory, tools=tools) as app:
        assert (await say(app, "Look", "Hi", "Again")).text == "ok"
    assert len(provider.requests) == 6 and f"{NOTE} shot.png" in provider.results()[0]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("refusal", [error(400, "It was flagged"), Turn(ending="refusal")])
async def test_text_that_a_filter_comes_to_refuse_gives_way(open_agent, apis, api, refusal):
    async with open_agent(f"{api}/m", memory=Memory(recall=True)) as app:
        await say(app, linked("good.png"), "My dog is poison", "Fine")
        apis.always(refusing("poison", refusal, Turn("ok")))
        assert (await say(app, "Hi")).text == "ok"
        sent = len(apis.requests)
        assert (await say(app, "Again")).text == "ok"
        assert all(each in last(apis) for each in ("good.png", "Fine", "refused it"))
        assert (await app.run("main", "My dog?", thread="new", resource="ada")).text == "ok"
    assert len(apis.requests) == sent + 2


async def test_a_summary_and_a_recalled_passage_may_be_what_is_refused(open_agent, provider):
    provider.always(lambda r: "poison" if "Summarise" in str(r) else "ok")
    async with open_agent(memory=Memory(context_window=500, recall=True)) as app:
        await app.run("main", "My dog is poison", thread="other", resource="ada")
        await say(app, "word " * 200, "more " * 200, "Hi")
        assert "poison" in last(provider)
        provider.always(refusing("poison", Refusal(403)))
        assert (await say(app, "My dog?")).text == "ok"
        sent = len(provider.requests)
        assert (await say(app, "Again")).text == "ok"
    assert len(provider.requests) == sent + 1


@MEMORIES
@pytest.mark.parametrize("status", [400, 403, 413])
@pytest.mark.parametrize("own", ["poison", linked("poison.png")], ids=["text", "image"])
async def test_a_turns_own_fault_fails_it_and_costs_the_thread_nothing(
    open_agent, provider, memory, status, own
):
    provider.always(refusing("poison", error(status, "Bad content here")))
    async with open_agent(memory=memory) as app:
        await say(app, linked("good.png"))
        assert "Bad content here" in (await say(app, own)).error.message
        assert (await say(app, "Hi")).text == "ok"
    assert "good.png" in last(provider) and "refused it" not in last(provider)


@pytest.mark.parametrize(
    "refusals",
    [[error(400, "Please try again")], [error(403, "No")], [error(503, "Vision is down")] * 2],
)
async def test_a_fault_that_passes_costs_the_thread_nothing(open_agent, provider, refusals):
    provider.always("ok")
    async with open_agent(memory=Memory(), max_retries=0) as app:
        await say(app, linked("good.png"))
        provider.script(*refusals)
        assert (await say(app, "Hi", "Again")).text == "ok"
    assert "good.png" in last(provider) and "refused it" not in last(provider)


async def test_the_last_two_photos_are_kept_if_they_fit(open_agent, provider, monkeypatch):
    monkeypatch.setattr(turns, "MAX_ATTACHED", 8000)
    provider.always("ok")
    async with open_agent(memory=Memory()) as app:
        await say(app, *(attached(f"{n}.pdf", 3000) for n in range(3)), "Compare the last two")
    assert last(provider).count("base64") == 2


async def test_images_that_are_too_many_only_beside_new_ones_come_back(open_agent, provider):
    provider.always(lambda r: Refusal(400) if str(r).count(".png") > 2 else "ok")
    async with open_agent(memory=Memory()) as app:
        await say(app, linked("old.png", "kept.png"))
        assert (await say(app, linked("new.png"))).text == "ok"
        provider.always("ok")
        await say(app, "Hi")
    assert last(provider).count(".png") == 3


async def test_a_search_is_bounded_and_the_next_turns_finish_it(open_agent, provider):
    async with open_agent(memory=Memory()) as app:
        provider.script("ok")
        await say(app, linked(*(f"expired{n}" for n in range(20)), "good.png"))
        provider.always(refusing("expired", Refusal(400)))
        assert (await say(app, "Hi")).text == "ok"
        assert len(provider.requests) == 1 + refusals.MAX_PROBES + 5
        await say(app, "Hi")
        sent = len(provider.requests)
        await say(app, "Hi")
    assert len(provider.requests) == sent + 1 and "good.png" in last(provider)


@MEMORIES
async def test_large_files_give_way_to_notes_and_are_not_read_again(
    open_agent, provider, decoded, memory
):
    provider.always("ok")
    provider.remember = False
    async with open_agent(memory=memory) as app:
        await say(app, attached("small.pdf", 1000))
        await say(app, *(attached(f"{n}.pdf", turns.MAX_ATTACHED + 1) for n in range(6)), "Hi")
        provider.remember = True
        decoded.clear()
        await say(app, "Hi")
    assert sum(decoded) < 10_000 and len(last(provider)) < 10_000
    assert all(f"{NOTE} {n}.pdf" in last(provider) for n in range(6))
    assert last(provider).count("base64") == 1


@MEMORIES
async def test_recent_files_are_seen_and_the_prompts_start_seldom_changes(
    open_agent, provider, monkeypatch, memory
):
    monkeypatch.setattr(turns, "MAX_ATTACHED", 4000)
    provider.always("ok")
    async with open_agent(memory=memory) as app:
        await say(app, *(attached(f"{n}.pdf", 1000) for n in range(9)), "And that one?")
    assert [str(each).count("base64") for each in provider.requests] == [
        1,
        2,
        3,
        4,
        5,
        3,
        4,
        5,
        3,
        3,
    ]
    prompts = [request["messages"] for request in provider.requests]
    assert sum(new[: len(old)] != old for old, new in itertools.pairwise(prompts)) == 2
    assert f"{NOTE} 8.pdf" not in last(provider)


@pytest.mark.parametrize(("size", "is_seen"), [(4000, True), (4004, False)])
async def test_a_text_file_counts_as_its_text(open_agent, provider, size, is_seen):
    provider.always("ok")
    async with open_agent(memory=Memory(context_window=2000)) as app:
        await say(app, "Good", attached("a.txt", size, "text/plain"), "Hi")
    assert ("xxx" in last(provider)) == is_seen and "Good" in last(provider)


async def test_the_count_of_a_file_that_gave_way_causes_no_summary(open_agent, provider):
    provider.script("ok", [*says("ok")[:2], {"usage": {"prompt_tokens": 90_000}}], Refusal(400))
    async with open_agent(memory=Memory()) as app:
        await say(app, "Good", attached("a.pdf", turns.MAX_ATTACHED + 1), "Fails", "Hi")
    assert len(provider.requests) == 4 and "Good" in last(provider)


async def test_deleting_a_thread_erases_its_replacements(open_agent, provider, project):
    provider.always("ok")
    async with open_agent(memory=Memory(context_window=2000)) as app:
        await say(app, attached("zanzibar.txt", 5000, "text/plain"), "Hi")
        await app.call("threads.delete", thread="t")
        assert all(b"zanzibar" not in f.read_bytes() for f in project.root.glob(".mastra/*.db*"))
