import contextlib
import dataclasses
import itertools
import json
import re
import sqlite3

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from mastrad import Agent, Mastra, MastradError, Memory
from mastrad.core.messages import Call, Message, Reply, ToolResult
from mastrad.job.progress import project as projection
from mastrad.models.openai_chat import _messages
from mastrad.models.providers import WELL_KNOWN, Target
from tests.support.provider import Gate, Refusal, call, calls, delta, says, unpaired

TOO_LONG = Refusal(400, {"error": {"code": "context_length_exceeded", "message": "too long"}})


async def ping() -> str:
    return "pong"


def seen(provider, index=-1):
    """The contents of a request, after the system prompt."""
    return [message["content"] for message in provider.requests[index]["messages"][1:]]


def is_summary(request):
    return request["messages"][0]["content"].startswith("Summarise")


def summarising(request):
    if not is_summary(request):
        return says("ok")
    return says("Heard " + " ".join(dict.fromkeys(re.findall(r"#\d+", str(request["messages"])))))


async def test_a_thread_is_remembered_across_restarts_and_nothing_else_is(open_agent, provider):
    provider.script(call("ping"), "Noted")
    async with open_agent(memory=Memory(), tools=[ping]) as app:
        await app.run("main", "One", thread="t")
        await app.run("main", "Aside", thread="other")
        await app.run("main", "Alone")
        assert seen(provider) == ["Alone"]
    async with open_agent(memory=Memory()) as app:
        await app.run("main", "Two", thread="t")
    assert seen(provider) == ["One", None, "pong", "Noted", "Two"]
    assert provider.requests[-1]["messages"][0]["content"] == "You are main."


async def test_a_thread_belongs_to_one_agent_and_one_resource(project):
    agents = {id: Agent("fake/main", instructions="Hi", memory=Memory()) for id in "ab"}
    async with Mastra(agents=agents).open(project.root) as app:
        await app.run("a", "Mine", thread="t", resource="ada")
        for agent, resource in ("a", "eve"), ("a", None), ("b", "ada"):
            with pytest.raises(MastradError, match="belongs to another"):
                await app.run(agent, "Hi", thread="t", resource=resource)
        for method in "threads.messages", "threads.export", "threads.delete":
            with pytest.raises(MastradError, match="there is no thread"):
                await app.call(method, thread="t", resource="eve")
        assert len(await app.call("runs.list")) == 1
        assert (await app.run("a", "Again", thread="t", resource="ada")).status == "completed"


async def test_runs_on_a_thread_queue_even_across_processes(open_agent, provider):
    provider.script([gate := Gate(), *says("A")])
    async with open_agent(memory=Memory()) as app, open_agent(memory=Memory()) as other:
        for caller, text in (app, "a"), (app, "b"), (app, "dropped"), (other, "c"), (app, "d"):
            await caller.run("main", text, thread="t", run_id=text, detach=True)
        await app.call("runs.cancel", run_id="dropped")
        await trio.to_thread.run_sync(gate.reached.wait)
        for caller in app, other:  # a turn that did not queue would be ahead of these
            await caller.run("main", "later", thread="another")
        assert [each["messages"][-1]["content"] for each in provider.requests] == [
            "a",
            "later",
            "later",
        ]
        gate.opened.set()
        await app.call("runs.attach", run_id="d")
    assert seen(provider) == ["a", "A", "b", "b", "dropped", "c", "c", "d"]


async def test_a_window_is_cut_between_whole_turns(open_agent, provider):
    provider.script("1", calls(("ping", {}), ("ping", {})), "2", "3")
    async with open_agent(memory=Memory(last_messages=6), tools=[ping]) as app:
        for text in "abc":
            await app.run("main", text, thread="t")
        assert seen(provider) == ["b", None, "pong", "pong", "2", "c"]
        await app.run("main", "d", thread="t")
        assert seen(provider) == ["c", "3", "d"]


async def test_a_cancelled_turn_keeps_its_words_and_pairs_its_calls(open_agent, provider):
    provider.script([delta(content="Once"), Gate()], calls(("ping", {}), ("hang", {})))
    tools = {"ping": ping, "hang": trio.sleep_forever}
    async with open_agent(memory=Memory(), tools=tools) as app:
        for text, cue in ("a", "text-delta"), ("b", "tool-result"):
            async for event in app.stream("main", text, thread="t"):
                if event.type == cue and not event.get("is_error"):
                    await app.call("runs.cancel", run_id=event.run_id)
        assert (await app.run("main", "c", thread="t")).status == "completed"
        stored = (await app.call("threads.messages", thread="t"))["messages"]
    assert seen(provider)[:5] == ["a", "Once [interrupted]", "b", None, "pong"]
    assert "effect is unknown" in seen(provider)[5]
    assert (stored[1]["content"], stored[1]["interrupted"]) == ("Once", True)


async def test_what_the_provider_refused_does_not_spoil_the_thread(open_agent, provider):
    provider.always(lambda request: Refusal(400) if "poison" in str(request) else says("ok"))
    provider.script("ok", Refusal(400), call("big"))
    async with open_agent(memory=Memory(), tools={"big": lambda: "x" * 5000 + "poison"}) as app:
        statuses = [
            (await app.run("main", t, thread="t")).status for t in ("a", "poison", "b", "c")
        ]
    assert statuses == ["completed", "failed", "failed", "completed"]
    assert seen(provider)[:3] == ["a", "ok", "b"]


async def test_a_child_writes_nothing_into_the_thread(open_agent, provider):
    kid = Agent("fake/kid", description="Kid.", instructions="Hi", tools=[ping], memory=Memory())
    provider.script(call("agent-kid", prompt="Go"), "Done")
    provider.script(call("ping"), "From kid", model="kid")
    async with open_agent(memory=Memory(), agents={"kid": kid}) as app:
        for text in "ab":
            await app.run("main", text, thread="t")
    assert seen(provider) == ["a", None, "From kid", "Done", "b"]


async def test_old_turns_are_summarised_and_the_prompts_start_seldom_changes(open_agent, provider):
    provider.always(summarising)
    async with open_agent(memory=Memory(context_window=1000)) as app:
        results = [await app.run("main", f"#{n} " + "word " * 40, thread="t") for n in range(40)]
        stored = await app.call("threads.export", thread="t")
    prompts = [request["messages"] for request in provider.requests if not is_summary(request)]
    changes = sum(new[: len(old)] != old for old, new in itertools.pairwise(prompts))
    assert 2 <= changes <= 5
    assert max(len(" ".join(m["content"] for m in prompt)) for prompt in prompts) < 4000
    assert re.findall(r"#(\d+)", str(prompts[-1])) == list(map(str, range(40)))
    assert len(stored["messages"]) == 80
    assert sum(result.usage.input_tokens for result in results) == 10 * len(provider.requests)


async def test_the_providers_own_count_is_believed(open_agent, provider):
    provider.always(summarising)
    provider.script("ok", [delta("stop", content="ok"), {"usage": {"prompt_tokens": 90_000}}])
    async with open_agent(memory=Memory()) as app:
        for number in range(3):
            await app.run("main", f"#{number}", thread="t")
    assert "Heard #0" in seen(provider)[0]


@pytest.mark.parametrize("memory", [Memory(), Memory(last_messages=100)])
async def test_a_prompt_that_the_provider_finds_too_long_is_shortened(open_agent, provider, memory):
    provider.always(lambda r: TOO_LONG if len(str(r["messages"])) > 2500 else summarising(r))
    async with open_agent(memory=memory) as app:
        for number in range(20):
            assert (await app.run("main", f"#{number} " + "word " * 60, thread="t")).text == "ok"
        assert ("#0" in str(seen(provider))) == (not memory.last_messages)
        before = len(provider.requests)
        assert (await app.run("main", "x" * 500_000, thread="t")).error.code == "context_too_long"
        assert len(provider.requests) == before + 1
        assert (await app.run("main", "Short", thread="t")).text == "ok"


async def test_messages_and_threads_come_in_pages(open_agent):
    async with open_agent(memory=Memory()) as app:
        for number in range(3):
            await app.run("main", f"m{number}", thread="long", resource="ada")
            await app.run("main", "Hi", thread=f"t{number}", resource="bob")

        async def pages(method, key, field, **params):
            found, cursor = [], None
            while cursor or not found:
                page = await app.call(method, cursor=cursor, **params)
                found.append([each[field] for each in page[key]])
                cursor = page["cursor"]
            return found

        threads = await pages("threads.list", "threads", "thread", resource="bob", limit=2)
        messages = await pages("threads.messages", "messages", "content", thread="long", limit=3)
        with pytest.raises(MastradError, match="cursor"):
            await app.call("threads.list", cursor="x")
    assert threads == [["t2", "t1"], ["t0"]]
    assert messages == [["m0", "m0", "m1"], ["m1", "m2", "m2"]]


async def test_a_deleted_thread_is_in_no_byte_of_the_state(open_agent, provider, project):
    memory = Memory(recall=True, working_memory="Notes", working_memory_scope="thread")
    provider.script(call("update_working_memory", notes="zanzibar"), "ok", "ok", [gate := Gate()])
    async with open_agent(memory=memory) as app:
        await app.run("main", "I live in zanzibar", thread="gone", resource="ada")
        await app.run("main", "Something else", thread="kept", resource="ada")  # indexes the first
        await app.run("main", "zanzibar again", thread="gone", resource="ada", detach=True)
        await trio.to_thread.run_sync(gate.reached.wait)
        await app.call("threads.delete", thread="gone")
        assert not any(
            b"anzibar" in f.read_bytes() for f in project.root.glob(".mastra/mastra.db*")
        )
        assert [t["thread"] for t in (await app.call("threads.list"))["threads"]] == ["kept"]
        await app.run("main", "What else?", thread="gone", resource="ada")
    assert "Something else" in seen(provider)[0]
    with contextlib.closing(sqlite3.connect(project.root / ".mastra/mastra.db")) as database:
        database.execute(
            "INSERT INTO passage_words (passage_words, rank) VALUES ('integrity-check', 1)"
        )


async def test_a_template_follows_the_resource_and_leaves_the_history_alone(open_agent, provider):
    provider.script(call("update_working_memory", notes="Name: Ada"), "Hello")
    async with open_agent(memory=Memory(working_memory="Name: ?")) as app:
        await app.run("main", "I am Ada", thread="a", resource="ada")
        await app.run("main", "Next", thread="a", resource="ada")
        assert seen(provider)[0] == "I am Ada" and "Name: Ada" in seen(provider)[-2]
        for thread, resource, notes in ("b", "ada", "Ada"), ("c", "bob", "?"), ("d", None, "?"):
            await app.run("main", "Who?", thread=thread, resource=resource)
            assert seen(provider)[0].endswith(f"Name: {notes}")
        assert await app.call("memory.get", agent="main", resource="ada") == "Name: Ada"
        await app.call("memory.clear", agent="main", resource="ada")
        assert await app.call("memory.get", agent="main", resource="ada") is None


@dataclasses.dataclass
class Profile:
    name: str
    age: int


async def test_a_schema_is_checked_and_merged(open_agent, provider):
    updates = [{"name": "Ada"}, {"age": "old"}, {"age": 36}]
    provider.script(calls(*[("update_working_memory", fields) for fields in updates]))
    async with open_agent(memory=Memory(working_memory=Profile)) as app:
        await app.run("main", "Hi", resource="ada")
        notes = await app.call("memory.get", agent="main", resource="ada")
    assert json.loads(notes) == {"name": "Ada", "age": 36}
    assert "invalid" in provider.results()[1]


ENTRIES = st.lists(
    st.one_of(
        st.just(Message("Hi")),
        st.builds(
            Reply, st.just("p/m"), st.sampled_from(["", "Said"]), finish=st.just("interrupted")
        ),
        st.lists(st.booleans(), max_size=3),
    )
)


@given(ENTRIES, st.randoms())
def test_any_journal_projects_to_a_history_that_providers_accept(entries, random):
    journal = []
    for number, entry in enumerate(entries):
        if not isinstance(entry, list):
            journal.append(entry)
            continue
        made = [Call(f"{number}-{n}", "t", "{", {"id": "same"}) for n in range(len(entry))]
        results = [ToolResult(c.id, "t", "ok") for c, done in zip(made, entry, strict=True) if done]
        journal += [Reply("p/m", calls=tuple(made)), *random.sample(results, len(results))]
    target = Target("p/m", WELL_KNOWN["ollama"])
    assert unpaired(list(_messages(target, projection(journal)))) is None


async def test_an_attachment_that_no_model_has_accepted_is_not_repeated(
    open_agent, provider, clock
):
    provider.script(lambda request: clock.skip(30) or [Gate()])
    parts = [{"type": "text", "text": "See"}, {"type": "image", "url": "data:odd"}]
    async with open_agent(memory=Memory()) as app:
        await app.run("main", [{"content": parts}], thread="t", options={"timeout": 30})
        await app.run("main", "Next", thread="t")
    assert seen(provider) == ["See [image]", "Next"]


async def test_the_log_is_wiped_once_another_reader_lets_go(open_agent, project):
    def is_there():
        return any(b"zanzibar" in f.read_bytes() for f in project.root.glob(".mastra/mastra.db*"))

    async with open_agent(memory=Memory()) as app:
        await app.run("main", "zanzibar", thread="t")
        with contextlib.closing(sqlite3.connect(project.root / ".mastra/mastra.db")) as reader:
            reader.execute("BEGIN").execute("SELECT * FROM runs").fetchall()
            await app.call("threads.delete", thread="t")
        with trio.fail_after(20):
            while is_there():
                await trio.sleep(0.05)
