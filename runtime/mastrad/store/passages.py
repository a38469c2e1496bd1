"""The index for recall: what one resource and one agent have said, in passages."""

import hashlib
import sqlite3
import textwrap
from collections.abc import Sequence

import attrs

from mastrad.core.convert import pack
from mastrad.core.messages import Message, Reply
from mastrad.store.database import Database
from mastrad.store.rows import read_entry

PASSAGE = 800  # characters
MAX_PASSAGES = 40  # of one message
CATCH_UP = 500  # turns, or passages to embed, in one run
MAX_VECTORS = 10_000

_OUT_OF_VIEW = "NOT (p.thread IS ? AND p.turn >= ?)"


@attrs.frozen
class SearchIndex:
    """No query here can reach past `agent` and `resource`."""

    _database: Database
    _agent: str
    _resource: str
    _in_view: tuple[str | None, int]
    """The current thread, and the first of its turns that the model can already see."""

    @property
    def _word(self) -> str:
        # Digits, which the stemmer leaves alone.
        return str(
            int.from_bytes(hashlib.sha256(pack((self._agent, self._resource))).digest()[:16])
        )

    async def catch_up(self) -> None:
        """Indexes the turns that have ended since the last time, newest first."""

        def index(connection: sqlite3.Connection) -> None:
            sql = """SELECT id, run_id, thread, started_at FROM runs
                WHERE resource = ? AND agent = ? AND thread IS NOT NULL AND indexed = 0
                AND request IS NULL ORDER BY id DESC LIMIT ?"""
            turns = connection.execute(sql, (self._resource, self._agent, CATCH_UP)).fetchall()
            for turn, run_id, thread, at in turns:
                for text in _passages(connection, run_id):
                    sql = "INSERT INTO passages (shelf, thread, turn, at, text) VALUES (?,?,?,?,?)"
                    id = connection.execute(sql, (self._word, thread, turn, at, text)).lastrowid
                    sql = "INSERT INTO passage_words (rowid, shelf, text) VALUES (?, ?, ?)"
                    connection.execute(sql, (id, self._word, text))
                connection.execute("UPDATE runs SET indexed = 1 WHERE id = ?", [turn])

        await self._database.transact(index)

    async def with_words(self, words: Sequence[str], limit: int) -> list[int]:
        """The best matches for any of the words, which hold no quotation mark."""
        any_of = " OR ".join(f'"{word}"' for word in words)
        sql = f"""SELECT p.id FROM passage_words w JOIN passages p ON p.id = w.rowid
            WHERE passage_words MATCH ? AND p.shelf = ? AND {_OUT_OF_VIEW}
            ORDER BY bm25(passage_words, 0, 1) LIMIT ?"""
        query = f"shelf:{self._word} AND text:({any_of})"
        rows = await self._database.read(sql, query, self._word, *self._in_view, limit)
        return [id for (id,) in rows]

    async def not_embedded(self, embedder: str) -> list[tuple[int, str]]:
        sql = """SELECT id, text FROM passages WHERE shelf = ? AND embedder IS NOT ?
            ORDER BY id DESC LIMIT ?"""
        return await self._database.read(sql, self._word, embedder, CATCH_UP)

    def embed(self, id: int, text: str, embedder: str, vector: bytes) -> None:
        # The passage may have been deleted meanwhile, and its id used again.
        sql = "UPDATE passages SET embedder = ?, vector = ? WHERE id = ? AND text = ?"
        self._database.write(sql, embedder, vector, id, text)

    async def vectors(self, embedder: str) -> list[tuple[int, bytes]]:
        sql = f"""SELECT id, vector FROM passages p WHERE shelf = ? AND embedder = ?
            AND {_OUT_OF_VIEW} ORDER BY id DESC LIMIT ?"""
        return await self._database.read(sql, self._word, embedder, *self._in_view, MAX_VECTORS)

    async def texts(self, ids: Sequence[int]) -> list[tuple[float, str]]:
        """With their times, oldest first."""
        sql = f"""SELECT at, text FROM passages WHERE shelf = ?
            AND id IN ({", ".join("?" * len(ids))}) ORDER BY turn, id"""
        return await self._database.read(sql, self._word, *ids)


def _passages(connection: sqlite3.Connection, run_id: str) -> list[str]:
    sql = """SELECT type, body FROM journal
        WHERE run_id = ? AND job = '' AND type IN (?, ?) ORDER BY id"""
    passages = []
    for row in connection.execute(sql, (run_id, Message.type, Reply.type)).fetchall():
        said = read_entry(*row)
        assert isinstance(said, Message | Reply)
        role, text = getattr(said, "role", "assistant"), said.text[: PASSAGE * MAX_PASSAGES]
        passages += [f"{role}: {part}" for part in textwrap.wrap(text, PASSAGE)]
    return passages
