import json

import attrs
import pytest
import trio

from mastrad import Agent, Memory, Message, Processor, RunContext, Tripwire, tool
from tests.support.project import agent
from tests.support.provider import CUT, Refusal, call, calls, delta, echo, says


def scrub(text):
    return text.replace("hunter2", "***")


def block(text):
    if "hunter2" in text:
        raise Tripwire("That is a password.")


def again(text):
    if "hunter2" in text:
        raise Tripwire("Leave passwords out.", retry=True)


class Streaming(Processor):
    async def process_stream(self, text, final):
        words, space, rest = text.rpartition(" ")
        return scrub(text) if final else (scrub(words + space), rest)


def said(events):
    return "".join(event["text"] for event in events if event["type"] == "text-delta")


def on_disk(project):
    return b"".join(path.read_bytes() for path in (project.root / ".mastra").glob("mastra.db*"))


def lookup(name: str) -> str:
    """Looks something up."""
    return f"{name}: hunter2"


@pytest.mark.parametrize("params", [{}, {"thread": "t"}, {"run_id": "mine"}])
async def test_what_input_processors_remove_reaches_neither_model_nor_disk(
    ask, provider, project, params
):
    provider.script(echo)
    parts = [{"content": [{"type": "text", "text": "I use hunter2"}]}, {"content": "hunter2!"}]
    result, _ = await ask(parts, input_processors=[scrub], memory=Memory(), params=params)
    assert result.text == "***!"
    assert "hunter2" not in json.dumps(provider.asked("main"))
    assert b"I use ***" in on_disk(project)
    assert b"hunter2" not in on_disk(project)


async def test_a_tripwire_on_input_ends_the_run_and_stores_none_of_it(
    open_agent, provider, project
):
    provider.script(echo)
    async with open_agent(input_processors=[block], memory=Memory()) as app:
        stream = app.stream("main", "hunter2", thread="t")
        kinds = [event["type"] async for event in stream]
        assert (await app.run("main", "Hello", thread="t")).text == "Hello"
    assert kinds == ["start", "tripwire", "finish"]
    assert (stream.result.status, stream.result.finish_reason) == ("completed", "tripwire")
    assert stream.result.tripwire == "That is a password."
    assert b"hunter2" not in on_disk(project)


async def test_a_detached_run_answers_once_its_input_is_stored(open_agent, provider, settle):
    async def slowly(text):
        await settle()  # by when an answer that did not wait would have been given
        return scrub(text)

    provider.script(echo)
    async with open_agent(input_processors=[slowly], memory=Memory()) as app:
        await app.run("main", "hunter2", thread="t", detach=True)
        page = await app.call("threads.messages", thread="t")
    assert page["messages"][0]["content"] == "***"


async def test_a_run_interrupted_before_its_input_passed_says_so(open_agent):
    reached = trio.Event()

    async def stuck(text):
        reached.set()
        await trio.sleep_forever()

    async with open_agent(input_processors=[stuck]) as app, trio.open_nursery() as nursery:
        nursery.start_soon(lambda: app.run("main", "Hi", run_id="r"))
        await reached.wait()
        await app.runtime.runs.interrupt_all()
    async with open_agent(input_processors=[scrub]) as app:
        assert (await app.call("runs.resume", run_id="r"))["error"]["code"] == "input_lost"


@pytest.mark.parametrize("processor", [scrub, Streaming()])
async def test_what_output_processors_remove_reaches_no_client(
    open_agent, provider, project, processor
):
    provider.script(
        [delta(content="Is it hunter2? "), *call("agent-child", prompt="Well?")],
        [delta(reasoning_content="So, hunter2."), *says("It is hun", "ter2", " indeed")],
    )
    provider.script(says("hunt", "er2"), model="child")
    child = Agent("fake/child", instructions="Help.", description="Helps.")
    fields = {"output_processors": [processor], "agents": {"child": child}, "memory": Memory()}
    async with open_agent(**fields) as app:
        stream = app.stream("main", "Hi", thread="t")
        live = [event async for event in stream]
        run_id = stream.result.run_id
        replayed = [event async for event in app.stream_call("runs.attach", run_id=run_id)]
        history = await app.call("threads.messages", thread="t")
    assert stream.result.text == "It is *** indeed"
    assert said(live) == said(replayed) == "Is it ***? ***It is *** indeed"
    assert "hunter2" not in json.dumps([live, replayed, history, provider.asked("main")])


async def test_a_stream_hook_keeps_the_reply_streaming(ask, provider):
    provider.script(says("one two"))
    _, events = await ask(output_processors=[Streaming()])
    assert [e["text"] for e in events if e["type"] == "text-delta"] == ["one ", "two"]


async def test_processors_run_in_order_and_know_the_final_answer(ask, provider):
    def sign(text, final, ctx: RunContext):
        return f"{text} ({ctx.resource})" if final else None

    provider.script([delta(content="wait"), *call("lookup", name="a")], "done")
    fields = {"output_processors": [sign, str.upper], "tools": [lookup]}
    _, events = await ask(**fields, params={"resource": "ann"})
    assert said(events) == "WAITDONE (ANN)"


async def test_a_blocked_reply_is_paid_for_and_never_seen(ask, provider, project):
    provider.script([delta(content="hunter2"), *call("lookup", name="a")])
    result, events = await ask(output_processors=[block], tools=[lookup])
    assert (result.finish_reason, result.text, result.usage.total_tokens) == ("tripwire", "", 15)
    assert [e["type"] for e in events[2:]] == ["tripwire", "step-finish", "finish"]
    assert b"hunter2" not in on_disk(project)


async def test_a_retry_tells_the_model_why_twice_at_most(ask, provider):
    provider.script("hunter2", "No.", "hunter2", "hunter2", "hunter2")
    result, events = await ask(output_processors=[again])
    assert (result.text, result.steps, said(events)) == ("No.", 2, "No.")
    assert "Leave passwords out." in provider.asked("main")[1]["messages"][-1]["content"]
    result, _ = await ask(output_processors=[again])
    assert (result.finish_reason, result.steps) == ("tripwire", 3)


async def test_text_that_was_held_is_dropped_when_the_provider_is_tried_again(ask, provider):
    provider.script([delta(content="stale"), CUT], "fresh")
    result, events = await ask(output_processors=[scrub])
    assert result.text == said(events) == "fresh"


@pytest.mark.parametrize("side", ["input_processors", "output_processors"])
@pytest.mark.parametrize("broken", [lambda text: {}[text], lambda text: [text]])
async def test_a_broken_processor_fails_the_run_closed(ask, provider, project, side, broken):
    provider.script("hunter2")
    result, events = await ask("hunter2" if "input" in side else "Hi", **{side: [broken]})
    assert (result.status, result.error.code) == ("failed", "processor_failed")
    assert "test_processors.py" in result.error.message
    assert "hunter2" not in json.dumps(events)
    assert b"hunter2" not in on_disk(project)


async def test_tool_hooks_rewrite_refuse_and_withhold(ask, provider):
    class Gatekeeper(Processor):
        def process_tool_call(self, tool, args):
            if args["name"] == "root":
                raise Tripwire("Not root.", retry=True)
            return {"name": args["name"] + "!"}

        def process_tool_result(self, tool, result):
            if result.startswith("vault"):
                raise Tripwire("Too secret.", retry=True)
            return scrub(result)

    @tool
    def lookup(name: str, ctx: RunContext) -> str:
        """Looks something up."""
        ctx.emit("found hunter2")
        return f"{name}: hunter2"

    wanted = [("lookup", {"name": name}) for name in ("a", "root", "vault")]
    provider.script(calls(*wanted, ("lookup", "{hunter2")), "done")
    both = [Gatekeeper()]
    result, events = await ask(tools=[lookup], input_processors=both, output_processors=both)
    assert result.text == "done"
    assert [m["content"] for m in provider.asked("main")[1]["messages"][-4:]] == [
        "a!: ***",
        "The call was refused, so it did not run: Not root.",
        "The call ran, but its result is withheld: Too secret.",
        "The call was refused, so it did not run: its arguments are not a JSON object.",
    ]
    assert "hunter2" not in json.dumps(events)


async def test_a_hook_can_stop_a_delegation(ask, provider):
    class NoHelp(Processor):
        def process_tool_call(self, tool, args):
            raise Tripwire(f"No {tool}.")

    provider.script(call("agent-child", prompt="Go"))
    child = Agent("fake/child", instructions="Help.", description="Helps.")
    result, _ = await ask(agents={"child": child}, input_processors=[NoHelp()])
    assert result.tripwire == "No agent-child."
    assert not provider.asked("child")


async def test_input_and_step_hooks_shape_the_request(ask, provider):
    class Shaper(Processor):
        def process_input(self, messages):
            return [*messages, Message("Be brief.")]

        def process_step(self, request):
            return attrs.evolve(request, system="Changed.")

    provider.script(Refusal(500, headers={"retry-after": 0}), "ok")
    await ask(input_processors=[Shaper()])
    contents = [m["content"] for m in provider.asked("main")[-1]["messages"]]
    assert contents == ["Changed.", "Hi", "Be brief."]


def test_files_run_after_the_config_in_name_order(project, provider):
    def appending(name):
        return f"def {name}(text):\n    return text + ' {name}'\n"

    provider.script(echo)
    project.write(
        agent(extra="input_processors=[lambda text: text + ' config']"),
        {
            "agents/main/processors/input/10-early.py": appending("early"),
            "agents/main/processors/input/2_late.py": appending("late"),
            "agents/main/processors/Output/last.py": appending("last"),
        },
    )
    assert project.cli("run", "main", "go").stdout == "go config late early last\n"


@pytest.mark.parametrize(
    ("file", "code", "complaint"),
    [
        ("guard.py", "def guard(text): ...", "no processor is read from here"),
        ("inputs/guard.py", "def guard(text): ...", "no processor is read from here"),
        ("input/guard.py", "guard = 3", "cannot be a int"),
        ("input/guard.py", "def guard(): ...", "does not take what it is called with"),
        ("input/guard.py", "class guard(Processor): ...", "cannot be a class"),
        ("input/guard.py", "guard = make('process_imput')", "Did you mean 'process_input'?"),
        ("input/guard.py", "guard = make('process_output')", "would do nothing among the input"),
    ],
)
def test_a_processor_that_would_not_run_is_an_error(project, file, code, complaint):
    head = (
        "from mastrad import *\nmake = lambda n: type('P', (Processor,), {n: lambda s, x: x})()\n"
    )
    project.write(agent(), {f"agents/main/processors/{file}": head + code})
    done = project.cli("check")
    assert done.returncode == 1
    assert complaint in done.stdout + done.stderr
