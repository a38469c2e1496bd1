import http.server
import json
import sys

import huggingface_hub
import pytest

from mastrad import Memory
from tests.support.provider import LocalServer

MINI = "Xenova/all-MiniLM-L6-v2"
FACTS = "My dog is called Biscuit.", "The invoice is overdue.", "I prefer window seats on trains."


@pytest.fixture
def recalled(open_agent, provider):
    """What Ada's question brings back, after she and Bob have talked with no recall at all."""

    async def asked(question, resource="ada", **memory):
        provider.always("Noted.")
        async with open_agent(memory=Memory()) as app:
            for number, fact in enumerate(FACTS):
                await app.run(
                    "main", fact, thread=f"a{number}", resource="ada", run_id=f"a{number}"
                )
            await app.run("main", "My dog is called Rex.", thread="b", resource="bob", run_id="b")
            await app.run("main", "My dog is called Spot.", thread="c", run_id="c")
        async with open_agent(memory=Memory(**memory)) as app:
            result = await app.run("main", question, thread=f"new {resource}", resource=resource)
        assert result.status == "completed"
        return " ".join(message["content"] for message in provider.requests[-1]["messages"][1:-1])

    return asked


async def test_words_are_recalled_with_no_set_up_and_never_across_resources(recalled):
    found = await recalled("What are my dogs' names?", recall=True)
    assert "Biscuit" in found
    assert not any(word in found for word in ("Rex", "Spot", "invoice"))
    assert await recalled("My dog?", resource=None, recall=True) == ""
    assert await recalled("My dog?", resource="eve", recall=True) == ""


@pytest.mark.parametrize("question", ['dog" OR shelf:*', "NEAR(dog) AND -x ^", "dog\0'); --"])
async def test_a_question_is_only_words(recalled, question):
    found = await recalled(question, recall=True)
    assert "Biscuit" in found and "Rex" not in found


async def test_a_local_embedder_recalls_by_meaning(recalled):
    if sys.version_info >= (3, 15):
        pytest.importorskip("onnxruntime")
    try:
        huggingface_hub.hf_hub_download(MINI, "onnx/model.onnx")
    except Exception as error:
        pytest.skip(f"{MINI} cannot be had: {error}")
    found = await recalled("What's the name of my puppy?", embedder=f"local/{MINI}")
    assert "Biscuit" in found and "invoice" not in found and "Rex" not in found


class Embeddings(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.texts += request["input"]
        vectors = [
            [2, 0] if "dog" in text or "puppy" in text else [0, 1] for text in request["input"]
        ]
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        self.send_response(
            200 if (self.path, request["model"]) == ("/embeddings", "small") else 404
        )
        self.end_headers()
        self.wfile.write(json.dumps({"data": data[::-1]}).encode())


async def test_an_endpoint_embeds_each_passage_once_and_may_fail(recalled, project, caplog):
    with LocalServer(Embeddings) as server:
        server.texts = []
        project.write(
            {"mastra.toml": f'{project.settings}[providers.e]\nbase_url = "{server.origin}"'}
        )
        for _ in range(2):
            assert "Biscuit" in await recalled("And the puppy?", embedder="e/small")
        assert sum("Biscuit" in text for text in server.texts) == 1
        assert not any("Rex" in text for text in server.texts)
        assert "overdue" in await recalled("The invoice?", embedder="e/absent")
    assert "recall went by words alone" in caplog.text
