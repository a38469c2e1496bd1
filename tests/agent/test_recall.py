import contextlib
import http.server
import json
import sqlite3
import sys

import huggingface_hub
import pytest

from mastrad import Memory
from mastrad.core.text import estimate_tokens
from mastrad.store import memory as stored
from mastrad.store.schema import MIGRATIONS, migrate
from tests.support.provider import LocalServer, Refusal
from tests.support.text import wide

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


TOLD = {
    "我的狗叫什么名字": "上个月我养了一只狗。它叫旺财。",
    "アレルギーは何でしたか": "私はピーナッツｱﾚﾙｷﾞｰがあります。",
    "강아지는 이름이 뭐야": "우리 강아지가 초코라고 해요",
    "차가 무슨 색이야": "어제 빨간 차를 샀어요",
    "แมวชื่ออะไร": "ฉันเลี้ยงแมวสีส้มหนึ่งตัว",
    "Where is order AB123?": f"注文{wide('AB123')}をお願い",
    wide("python?"): "平时用Python写代码",
    "कुत्ता कहाँ": "मेरा कुत्ता मोती",
    "保险箱在哪": "天气很好。" * 159 + "那个保险箱放在地下室。",  # across the 800th character
}


async def test_facts_are_recalled_in_any_script(open_agent, provider):
    provider.always("OK")
    async with open_agent(memory=Memory()) as app:
        for number, fact in enumerate(TOLD.values()):
            await app.run("main", fact, thread=f"told {number}", resource="ada")
    async with open_agent(memory=Memory(recall=True)) as app:
        for question, fact in TOLD.items():
            await app.run("main", question, resource="ada")
            found = provider.requests[-1]["messages"][1]["content"]
            assert fact[-11:] in found and found.count("user:") <= 2, question


async def test_a_deleted_thread_leaves_no_pair_of_its_characters(open_agent, project):
    async with open_agent(memory=Memory(recall=True)) as app:
        await app.run("main", f"它叫旺财 {wide('zanzibar')}", thread="gone", resource="ada")
        await app.run("main", "Other", thread="kept", resource="ada")
        await app.call("threads.delete", thread="gone")
        state = b"".join(path.read_bytes() for path in project.root.glob(".mastra/mastra.db*"))
    assert "财".encode() not in state and b"anzibar" not in state


@pytest.mark.parametrize("version", [1, 2])
def test_passages_of_an_older_format_are_indexed_again(version):
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.executescript(";".join(MIGRATIONS[:version]))
        for text in "它叫旺财", "Émile":
            database.execute(
                "INSERT INTO passages VALUES (NULL, 1, 't', 1, 0, ?, 'e', 'v')", [text]
            )
        database.execute("INSERT INTO passage_words (passage_words) VALUES ('rebuild')")
        migrate(database, version)
        sql = """SELECT coalesce(original, p.text), vector FROM passage_words('旺财 OR emile') w
            JOIN passages p ON p.id = w.rowid"""
        assert database.execute(sql).fetchall() == [("它叫旺财", "v"), ("Émile", "v")]
        database.execute(
            "INSERT INTO passage_words (passage_words, rank) VALUES ('integrity-check', 1)"
        )


async def test_what_a_provider_refused_is_not_recalled(open_agent, provider):
    provider.script(Refusal(400))
    async with open_agent(memory=Memory(recall=True)) as app:
        await app.run("main", "My dog is poison", thread="a", resource="ada")
        await app.run("main", "My dog?", thread="b", resource="ada")
    assert "poison" not in str(provider.requests[-1])


async def test_a_huge_turn_is_indexed_in_part_and_hides_no_other(open_agent, provider):
    provider.always("OK")
    many = [{"content": f"word{n}"} for n in range(stored.CATCH_UP_MESSAGES + 1)]
    async with open_agent(memory=Memory()) as app:
        await app.run("main", "Biscuit " + "long " * 50_000, thread="a", resource="ada")
        await app.run("main", many, thread="b", resource="ada")
    last, past = len(many) - 1, len(many) - stored.MAX_TURN_PASSAGES
    async with open_agent(memory=Memory(recall=True)) as app:
        for _ in range(2):
            await app.run("main", f"Biscuit word{last} word{past}", resource="ada")
    found = provider.requests[-1]["messages"][1]["content"]
    assert "Biscuit" in found and f"word{last}" in found and f"word{past}" not in found


@pytest.mark.parametrize("length", [100, 1_000_000])
@pytest.mark.parametrize(("unit", "tokens"), [("a", 0.25), ("я", 0.5), ("語", 1)])
def test_a_character_counts_by_its_script(unit, tokens, length):
    text = unit * length
    assert estimate_tokens(text) == tokens * length
