"""Whole runs on each wire API."""

import dataclasses
import itertools
import json
import logging
import re
import socket
import subprocess
import sys

import pytest

from mastrad import MastradError, Memory, Processor, Tripwire
from mastrad.core.messages import Usage
from mastrad.models.embedders import RemoteEmbedder
from mastrad.models.providers import Provider
from mastrad.net.http import Pool
from tests.support.apis import APIS, STREAMS, Turn, candidate
from tests.support.project import agent
from tests.support.provider import CUT, Refusal
from tests.support.sdks import validate

NATIVE = ["oai", "ant", "gem"]
each_api = pytest.mark.parametrize("name", APIS)
each_native_api = pytest.mark.parametrize("name", NATIVE)

ADD = 'def add(a: int, b: int = 0):\n    """Adds."""\n    return a + b'


def add(a: int, b: int = 0) -> int:
    """Adds."""
    return a + b


def working():
    return Turn(["On ", "it"], [("add", {"a": 1, "b": 1233}), ("add", {"a": "x"})], "Hm, é")


def said(events, kind):
    return "".join(event.text for event in events if event.type == kind)


@each_native_api
async def test_a_conversation_with_tools_and_reasoning_fits_the_sdks_types(ask, apis, name):
    apis.script(first := working(), second := Turn("1234", thought="So"), Turn("Bye"))
    fields = {"model": f"{name}/m", "tools": [add], "memory": Memory(), "params": {"thread": "t"}}
    result, events = await ask(**fields)
    assert (result.text, result.usage) == ("1234", Usage(200, 40, 80, 14))
    assert (said(events, "text-delta"), said(events, "reasoning-delta")) == ("On it1234", "Hm, éSo")
    assert [e.is_error for e in events if e.type == "tool-result"] == [True, False]
    assert (await ask("Thanks", **fields))[0].text == "Bye"
    for request in apis.requests:
        validate(name, request)
        assert not {"temperature", "top_p", "generationConfig"} & request.keys()
    last = json.dumps(apis.requests[-1])
    assert last.count(f'"{first.signature}"') == last.count(f'"{second.signature}"') == 1


async def test_anthropic_gets_its_blocks_back_in_order_with_marks_for_its_cache(ask, apis):
    apis.script(turn := working(), Turn("1234"))
    fields = {"model": "ant/m", "tools": [add], "memory": Memory(), "params": {"thread": "t"}}
    await ask(**fields)
    await ask("More", **fields)
    request, cache = apis.requests[-1], {"type": "ephemeral"}
    _, reply, results, answer, _ = (message["content"] for message in request["messages"])
    assert reply[:2] == [
        {"type": "thinking", "thinking": "Hm, é", "signature": turn.signature},
        {"type": "text", "text": "On it"},
    ]
    assert reply[2]["id"].startswith("toolu_") and reply[2]["input"] == {"a": 1, "b": 1233}
    assert [result.get("is_error") for result in results] == [None, True]
    assert request["cache_control"] == request["system"][0]["cache_control"] == cache
    assert answer == [{"type": "text", "text": "1234", "cache_control": cache}]

    await ask(options={"provider_options": {"cache_control": None}}, **fields)
    assert "cache_control" not in json.dumps(apis.requests[-1])


async def test_responses_gets_its_items_back_with_their_ids_and_phase(ask, apis):
    apis.script(turn := working())
    await ask(model="oai/m", tools=[add])
    request = apis.requests[-1]
    _, reasoning, message, call, *_ = request["input"]
    assert (request["store"], request["include"]) == (False, ["reasoning.encrypted_content"])
    assert reasoning["encrypted_content"] == turn.signature
    assert reasoning["summary"] == [{"type": "summary_text", "text": "Hm, é"}]
    assert message["phase"] == "commentary" and call["call_id"].startswith("call_")
    assert all(item["id"].startswith("item_") for item in (reasoning, message, call))


async def test_gemini_gets_a_signature_on_the_part_that_carried_it(ask, apis):
    apis.script(turn := working())
    await ask(model="gem/a/../b?c", tools=[add])
    _, reply, results = apis.requests[-1]["contents"]
    signatures = [part.get("thoughtSignature") for part in reply["parts"]]
    assert signatures == [None, None, turn.signature, None]
    assert [[*p["functionResponse"]["response"]] for p in results["parts"]] == [
        ["output"],
        ["error"],
    ]
    assert apis.paths[0] == "/gem/models/a%2F..%2Fb%3Fc:streamGenerateContent?alt=sse"


@each_native_api
async def test_a_call_that_the_model_misspelt_goes_back_in_a_form_that_is_accepted(ask, apis, name):
    apis.script(Turn(calls=[("2 odd!", ["no object"])]))
    assert (await ask(model=f"{name}/m", tools=[add]))[0].text == "Done"
    validate(name, apis.requests[1])
    assert '"name": "__odd_"' in json.dumps(apis.requests[1])


def test_signatures_survive_a_killed_daemon(project, apis):
    memory = "memory=Memory()"
    for name in NATIVE:
        project.write(agent(name, model=repr(f"{name}/m"), extra=memory, tools={"add": ADD}))
    daemon, turns = project.serve(), {name: working() for name in NATIVE}
    for name, turn in turns.items():
        apis.script(turn)
        daemon.run(name, "Hi", thread=name)
    daemon.kill()
    daemon = project.serve()
    for name, turn in turns.items():
        assert daemon.run(name, "Again", thread=name).text == "Done"
        assert f'"{turn.signature}"' in json.dumps(apis.requests[-1])


@pytest.mark.parametrize(("first", "second"), [*itertools.permutations(APIS, 2)])
async def test_a_turn_moves_between_any_two_providers(ask, apis, first, second):
    apis.script(turn := working(), Refusal(401))
    result, _ = await ask(model=[f"{first}/m", f"{second}/m"], tools=[add])
    assert (result.text, result.model) == ("Done", f"{second}/m")
    validate(second, request := apis.requests[-1])
    sent = json.dumps(request)
    assert "On it" in sent and "1234" in sent and turn.signature not in sent
    assert not re.search(r"(?<![\w-])Hm", sent)  # as a word, since a random id may hold it
    assert ("skip_thought_signature_validator" in sent) == (second == "gem")


async def test_a_thread_goes_on_when_its_provider_changes_api(ask, apis, project):
    fields = {"model": "ant/m", "tools": [add], "memory": Memory(), "params": {"thread": "t"}}
    apis.script(working())
    await ask(**fields)
    project.write({"mastra.toml": f'providers.ant.base_url = "{apis.origin}/chat"'})
    assert (await ask(**fields))[0].text == "Done"
    validate("chat", apis.requests[-1])


async def test_thinking_on_a_budget_waits_for_the_next_turn_after_a_fallback(ask, apis):
    thinking = {"type": "enabled", "budget_tokens": 40_000}
    options = {"provider_options": {"ant": {"thinking": thinking}}}
    apis.script(working(), Refusal(401), working())
    await ask(model=["oai/m", "ant/m"], tools=[add], options=options)
    assert "thinking" not in apis.requests[2]
    apis.script(working())
    await ask(model="ant/m", tools=[add], options=options)
    assert apis.requests[-1]["thinking"] == thinking and apis.requests[-1]["max_tokens"] > 40_000


STALE = {
    "ant": "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound.",
    "oai": "The encrypted content for item rs_1 could not be verified.",
    "gem": "Corrupted thought signature.",
}


@each_native_api
async def test_reasoning_that_has_gone_stale_is_left_out_from_then_on(ask, apis, name):
    fields = {"model": f"{name}/m", "tools": [add], "memory": Memory(), "params": {"thread": "t"}}
    apis.script(old := working())
    await ask(**fields)
    stale, fresh = Refusal(400, {"error": {"message": STALE[name]}}), [working(), Turn("Done")]
    apis.always(lambda request: stale if old.signature in json.dumps(request) else fresh.pop(0))
    new = fresh[0]
    assert (await ask(instructions="Changed.", max_retries=0, **fields))[0].text == "Done"
    apis.always(Turn("Still"))
    await ask(instructions="Changed.", **fields)
    sent = [json.dumps(request) for request in apis.requests[2:]]
    assert [old.signature in each for each in sent] == [True, False, False, False]
    assert new.signature in sent[-1]

    apis.always(stale)
    assert (await ask(model=f"{name}/m"))[0].error.code == "model_error"


CHOICES = {
    "chat": ["required", {"type": "function", "function": {"name": "add"}}],
    "oai": ["required", {"type": "function", "name": "add"}],
    "ant": [{"type": "any"}, {"type": "tool", "name": "add"}],
    "gem": [{"mode": "ANY"}, {"mode": "ANY", "allowedFunctionNames": ["add"]}],
}


@each_api
async def test_tool_choice_is_spelt_for_each(ask, apis, name):
    for choice in "required", "add", "none", "auto":
        await ask(model=f"{name}/m", tools=[add], options={"tool_choice": choice})
        validate(name, apis.requests[-1])
    sent = [r.get("tool_choice") or r["toolConfig"]["functionCallingConfig"] for r in apis.requests]
    assert sent[:2] == CHOICES[name]


@dataclasses.dataclass
class Count:
    count: int


@each_api
async def test_the_provider_enforces_an_answers_schema(ask, apis, name):
    apis.script(Turn('{"count": 3}'))
    result, _ = await ask(model=f"{name}/m", tools=[add], options={"output_schema": Count})
    validate(name, request := apis.requests[0])
    field = {"chat": "response_format", "oai": "text", "ant": "output_config"}.get(name)
    assert '"count"' in json.dumps(request[field or "generationConfig"])
    assert result.object == Count(3) and "JSON alone" not in json.dumps(request)


@pytest.mark.parametrize(
    ("model", "schema"), [("ant/m", {"type": "object"}), ("gem/gemini-2.5-pro", Count)]
)
async def test_a_schema_that_cannot_be_enforced_is_told_in_the_prompt(ask, apis, model, schema):
    apis.script(Turn('{"count": 3}'))
    result, _ = await ask(model=model, tools=[add], options={"output_schema": schema})
    assert result.status == "completed" and "JSON alone" in json.dumps(apis.requests[0])
    assert not {"output_config", "generationConfig"} & apis.requests[0].keys()


async def test_provider_options_are_merged_into_ours(ask, apis):
    thinking, search = {"thinkingConfig": {"includeThoughts": True}}, {"googleSearch": {}}
    ours = {"temperature": 0, "top_p": 0.5, "stop": "X", "max_output_tokens": 9}
    theirs = {"generationConfig": thinking, "tools": [search], "systemInstruction": None}
    extra = {"gem": theirs, "ant": {"top_k": 1}}
    await ask(model="gem/m", tools=[add], options=ours | {"provider_options": extra})
    validate("gem", request := apis.requests[0])
    config = {"temperature": 0, "topP": 0.5, "stopSequences": ["X"], "maxOutputTokens": 9}
    assert request["generationConfig"] == config | thinking
    assert request["tools"][1] == search
    assert request["systemInstruction"] == {"parts": [{"text": "You are main."}]}


async def test_responses_stops_at_a_sequence_though_the_api_has_none(ask, apis):
    apis.script(Turn(["One EN", "two E", "ND three"], [("add", {"a": 1})]))
    result, events = await ask(model="oai/m", tools=[add], options={"stop": "END"})
    assert result.text == said(events, "text-delta") == "One ENtwo "
    assert result.steps == 1 and "stop" not in apis.requests[0]


@each_native_api
async def test_system_and_empty_messages_are_fit_to_send(ask, apis, name):
    given = [
        ("system", "Be brief"),
        ("user", ""),
        ("assistant", "Yes?"),
        ("user", "a"),
        ("user", "b"),
    ]
    result, _ = await ask([{"role": r, "content": text} for r, text in given], model=f"{name}/m")
    validate(name, request := apis.requests[0])
    assert result.text == "Done" and "Be brief" in json.dumps(request)
    assert name == "oai" or len(request.get("messages") or request["contents"]) == 3


@each_api
@pytest.mark.parametrize("ending", ["length", "refusal"])
async def test_an_answer_that_was_ended_says_why(ask, apis, name, ending):
    apis.script(Turn("Par", [("add", {"a": 1})] if ending == "refusal" else [], ending=ending))
    result, events = await ask(model=f"{name}/m", tools=[add])
    assert (result.text, result.finish_reason) == ("Par", ending)
    assert not any(event.type == "tool-call" for event in events)


@each_api
async def test_a_cut_stream_is_retried(ask, apis, name):
    apis.script([*itertools.islice(STREAMS[name](Turn([*"abcdef"])), 5), CUT])
    result, events = await ask(model=f"{name}/m")
    assert result.text == "Done" and any(event.type == "retry" for event in events)


@pytest.mark.parametrize(
    ("name", "header"), [("oai", "authorization"), ("ant", "x-api-key"), ("gem", "x-goog-api-key")]
)
async def test_the_key_goes_in_the_apis_own_header(ask, apis, project, name, header):
    project.write({"mastra.toml": apis.settings('api_key_env = "K"'), ".env": "K=sk-private"})
    await ask(model=f"{name}/m")
    assert [key for key, value in apis.headers[0].items() if "sk-private" in value] == [header]
    assert ("anthropic-version" in apis.headers[0]) == (name == "ant")


async def test_a_gateway_takes_a_query_and_headers_whose_secrets_go_nowhere(ask, apis, project):
    settings = f"""
        [providers.azure]
        api = "openai-responses"
        base_url = "{apis.origin}/oai/?api-version=preview"
        api_key_env = "K"
        api_key_header = "api-key"
        headers = {{ X-Team = "blue", x-badge = {{ env = "B" }} }}
    """
    project.write({"mastra.toml": settings, ".env": "K=sk-private\nB=Bearer hush-hush"})
    apis.script(Refusal(403, {"error": {"message": "Not hush-hush"}}))
    result, _ = await ask(model="azure/m")
    assert result.error.message == "azure/m: HTTP 403: Not [key]."
    assert apis.paths == ["/oai/responses?api-version=preview"]
    sent = [apis.headers[0].get(name) for name in ("api-key", "x-team", "x-badge", "authorization")]
    assert sent == ["sk-private", "blue", "Bearer hush-hush", None]


@pytest.mark.parametrize("headers", ['{ a = "b\\r\\nc: d" }', '{ "a: b" = "c" }'])
def test_a_header_that_would_break_the_request_is_refused_at_load(project, headers):
    project.write({"mastra.toml": f"{project.settings}headers = {headers}"})
    done = project.cli("check")
    assert done.returncode == 1 and "header" in done.stderr + done.stdout


def test_an_api_and_the_price_list_are_imported_only_when_used(project, apis):
    program = f"""if True:
        import sys, trio
        from mastrad import Agent, Mastra
        async def main():
            agents = {{"main": Agent("ant/claude-opus-4-5", instructions="Hi")}}
            async with Mastra(agents=agents).open({str(project.root)!r}) as app:
                print((await app.run("main", "Hi")).text, *sys.modules)
        trio.run(main)
    """
    words = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert words[0] == "Done" and "mastrad.models.anthropic" in words
    unused = {f"mastrad.models.{api}" for api in ("gemini", "openai_chat", "openai_responses")}
    assert not {*unused, "genai_prices", "pydantic"} & {*words}


async def test_geminis_embeddings_come_from_its_compatible_endpoint(apis, nursery):
    apis.next_turn = lambda _, handler: Refusal(404, {"error": {"message": handler.path}})
    await nursery.start((pool := Pool()).serve)
    embedder = RemoteEmbedder("gem/e", Provider(f"{apis.origin}/gem", api="gemini"), pool)
    with pytest.raises(MastradError, match="/gem/openai/embeddings"):
        await embedder.embed(["Hi"])


async def test_an_embedder_whose_connection_fails_raises_a_coded_error(nursery):
    await nursery.start((pool := Pool()).serve)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        provider = Provider(f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        with pytest.raises(MastradError, match="the connection to") as raised:
            await RemoteEmbedder("p/e", provider, pool).embed(["Hi"])
    assert raised.value.code == "model_unavailable"


class Censor(Processor):
    def __init__(self, text):
        self.text = text

    def process_output(self, text: str):
        return text if text == "Done" else self.text

    def process_tool_call(self, tool: str, args: dict):
        if args["a"] == "hush":
            raise Tripwire("Not that.", retry=True)
        return {"a": 77}


@each_api
@pytest.mark.parametrize("text", ["", " ", "Masked"])
async def test_what_processors_rewrite_or_refuse_still_makes_a_valid_request(ask, apis, name, text):
    calls = [("add", {"a": "hush"}), ("add", {"a": 1, "b": "hush"})]
    apis.script(turn := Turn(["hu", "sh"], calls, "Hm"), Turn("hush", thought="So"))
    fields = {"model": f"{name}/m", "tools": [add], "memory": Memory(), "params": {"thread": "t"}}
    assert (await ask(output_processors=[Censor(text)], **fields))[0].status == "completed"
    assert (await ask(**fields))[0].text == "Done"
    for request in apis.requests[1:]:
        sent = json.dumps(request)
        assert (
            "hush" not in sent and "Not that." in sent and "77" in sent and turn.signature in sent
        )
        if name != "chat":  # whose reasoning is no field of OpenAI's
            validate(name, request)


@each_api
@pytest.mark.parametrize("padding", [0, 485])
async def test_no_secret_that_a_provider_quotes_gets_out(ask, apis, project, caplog, name, padding):
    secrets = [
        "zq1/key+0123456789",
        "zq2-from-env-0123456789",
        "zq3-written-0123456789",
        "zq4+query",
    ]
    settings = f"""
        [providers.p]
        api = "{APIS[name]}"
        base_url = "{apis.origin}/{name}?key=zq4%2Bquery"
        api_key_env = "K"
        headers = {{ x-badge = {{ env = "B" }}, x-api-token = "Bearer {secrets[2]}" }}
    """
    project.write({"mastra.toml": settings, ".env": f"K={secrets[0]}\nB=Basic {secrets[1]}"})
    for secret in [*secrets, "zq4%2Bquery"]:
        quote = f"{'.' * padding} key: {secret}"
        escaped = json.dumps({"detail": [quote]}).replace("/", "\\/").encode()
        in_stream = [candidate(finishReason="OTHER", finishMessage=quote), {"error": quote}]
        apis.script(Refusal(500, escaped), in_stream[name != "gem" :], in_stream[:1])
    apis.script(Refusal(401, {"error": {"message": " ".join(secrets)}}))
    with caplog.at_level(logging.DEBUG):
        result, events = await ask(model="p/m", max_retries=15)
    assert "[key] [key] [key] [key]" in result.error.message
    stored = b"".join(path.read_bytes() for path in project.root.glob(".mastra/mastra.db*"))
    assert not re.search("zq[1-4]", f"{result} {events} {caplog.text} {stored}")


async def test_a_key_that_is_only_a_placeholder_does_not_garble_errors(ask, apis, project):
    project.write({"mastra.toml": apis.settings('api_key_env = "K"'), ".env": "K=x"})
    apis.script(Refusal(400, {"error": {"message": "max exceeded for x"}}))
    assert (await ask(model="chat/m"))[0].error.message.endswith("max exceeded for [key].")
