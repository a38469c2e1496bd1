"""The wire APIs against a server that we did not write."""

import json
import subprocess
import sys

import pytest

from mastrad.core.messages import Message, ToolResult, ToolSpec
from mastrad.models.base import ModelRequest
from mastrad.models.local import READY
from mastrad.models.providers import Provider, Target
from mastrad.models.remote import RemoteModel, api_of
from mastrad.net.http import Pool, Route

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.fixture(scope="module")
def socket(embedded_model, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("llama") / "llama.sock")
    command = [sys.executable, "-m", "mastrad.models.local.server"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as server:
        order = {"source": str(embedded_model), "socket": path, "key": "key"}
        print(json.dumps(order), file=server.stdin, flush=True)
        assert server.stdout.readline().strip() == READY
        yield path


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
async def test_a_tool_round_trip(socket, nursery, api):
    async def emit(_):
        pass

    await nursery.start((pool := Pool()).serve)
    provider = Provider("http://localhost/v1", api=api)
    route = Route(Route.to(provider.base_url, api_of(provider).path).url, unix_socket=socket)
    model = RemoteModel(Target("llama/granite", provider), pool, "key", route)
    tools = [ToolSpec("get_temperature", "The temperature in a city now.", CITY)]
    messages = [Message("What is the temperature in Oslo?")]

    reply = await model.generate(ModelRequest("Use the tools.", messages, tools), emit)
    (call,) = reply.calls
    assert (call.tool, json.loads(call.arguments)) == ("get_temperature", {"city": "Oslo"})

    messages += [reply, ToolResult(call.id, call.tool, "17 degrees")]
    reply = await model.generate(ModelRequest("Use the tools.", messages, tools), emit)
    assert "17" in reply.text and reply.finish == "stop"
    assert reply.usage.input_tokens > 100 and reply.usage.output_tokens
