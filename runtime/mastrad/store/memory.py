"""Working memory's notes, and the passages that recall searches."""

import functools
import hashlib
import itertools
import re
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import trio

from mastrad.core.convert import pack
from mastrad.core.messages import Message, Reply
from mastrad.core.text import search_terms
from mastrad.store.database import Database
from mastrad.store.history import REPLACEMENT, SMALL_BODY, read_large
from mastrad.store.journal import Claim, read_entry

PASSAGE = 800  # characters
MAX_PASSAGES = 40  # of one message
MAX_TURN_PASSAGES = 400
CATCH_UP = 500  # turns, or passages to embed, in one run
CATCH_UP_MESSAGES = 2000
MAX_VECTORS = 10_000
BATCH = 50  # passages written or deleted in one transaction
MERGE_PAGES = 20  # of the word index, rewritten in one transaction

_NOTE = "scope = :scope AND name = :name AND agent = :agent"
_SAVE_NOTE = """INSERT INTO notes VALUES (:scope, :name, :agent, :body)
    ON CONFLICT (scope, name, agent) DO UPDATE SET body = :body"""
_NOT_IN_PROMPT = "NOT (p.thread = :thread AND p.turn >= :turn)"
_TEXT = "coalesce(original, text)"
_STOP = r"(?= )|(?<=[\u3001\u3002\uff01\uff0c\uff1b\uff1f])"  # a space, or CJK punctuation
# All that is left, or up to a late stop, or else as much as fits.
_PASSAGE = rf"(?! )(?:.{{1,{PASSAGE}}}$|.{{{PASSAGE // 2},{PASSAGE}}}(?:{_STOP})|.{{{PASSAGE}}})"


class MemoryStore:
    def __init__(self, database: Database) -> None:
        self._database, self._merging = database, trio.Lock()

    def notes(self, scope: str, name: str, agent: str) -> Notes:
        return Notes(self._database, {"scope": scope, "name": name, "agent": agent})

    def index(self, agent: str, resource: str, thread: str | None, turn: int) -> SearchIndex:
        """Opens the index of one agent and resource, less `thread`'s turns from `turn` on."""
        # The `shelf` column holds one word for the pair: digits, which the stemmer leaves alone.
        word = str(int.from_bytes(hashlib.sha256(pack((agent, resource))).digest()[:16]))
        values = {"agent": agent, "resource": resource, "thread": thread or "", "turn": turn}
        return SearchIndex(self._database, {**values, "shelf": word})

    async def delete_thread(self, thread: str, *, resumed: bool) -> None:
        """Deletes a thread's notes and passages, and leaves none of their words in the index."""

        def delete_some(connection: sqlite3.Connection) -> int:
            sql = f"""DELETE FROM passages WHERE id IN
                (SELECT id FROM passages WHERE thread = :thread LIMIT {BATCH})
                RETURNING id, shelf, text"""
            rows = connection.execute(sql, {"thread": thread}).fetchall()
            sql = "INSERT INTO passage_words (passage_words, rowid, shelf, text) VALUES"
            for id, shelf, text in rows:
                row = {"id": id, "shelf": shelf, "text": text}
                connection.execute(f"{sql} ('delete', :id, :shelf, :text)", row)
            return len(rows)

        sql = "DELETE FROM notes WHERE scope = 'thread' AND name = :thread"
        await self._database.execute(sql, thread=thread)
        needs_merge = resumed
        while await self._database.transact(delete_some):
            needs_merge = True
            await self._database.pause()
        if needs_merge:  # FTS5 only marks a word as deleted, until it rewrites the part that has it
            async with self._merging:
                pages = -MERGE_PAGES  # a negative count begins a merge of the whole index
                while await self._database.transact(functools.partial(_merge, pages)):
                    pages = MERGE_PAGES
                    await self._database.pause()


@attrs.frozen
class Notes:
    """One text, for an agent and a resource or for an agent and a thread."""

    _database: Database
    _key: dict[str, str]

    async def read(self) -> str | None:
        await self._database.flush()
        rows = await self._database.query(f"SELECT body FROM notes WHERE {_NOTE}", **self._key)
        return rows[0][0] if rows else None

    def replace(self, claim: Claim, text: str) -> None:
        claim.execute(_SAVE_NOTE, **self._key, body=text)

    async def update(self, claim: Claim, change: Callable[[str], str | None]) -> bool:
        """Applies `change` in the writer, since several runs may share the notes.

        Returns False if `change` returned `None`, which leaves them as they are.
        """
        body = None

        def update(connection: sqlite3.Connection) -> None:
            nonlocal body
            row = connection.execute(f"SELECT body FROM notes WHERE {_NOTE}", self._key).fetchone()
            if (body := change(row[0] if row else "")) is not None:
                connection.execute(_SAVE_NOTE, {**self._key, "body": body})

        claim.defer(update)
        await claim.commit()
        return body is not None

    async def clear(self) -> None:
        await self._database.execute(f"DELETE FROM notes WHERE {_NOTE}", **self._key)
        await self._database.wipe_log()


@attrs.frozen
class SearchIndex:
    """What one agent and one resource have said. No query here can reach past them."""

    _database: Database
    _scope: dict[str, Any]

    async def catch_up(self, claim: Claim) -> None:
        """Indexes the turns that have ended since the last time, newest first."""
        sql = f"""SELECT r.run_id, j.n, j.type, {SMALL_BODY} FROM (
                SELECT id, run_id FROM runs WHERE resource = :resource AND agent = :agent
                AND thread IS NOT NULL AND indexed = 0 AND request IS NULL
                ORDER BY id DESC LIMIT {CATCH_UP}) r
            LEFT JOIN journal j ON j.run_id = r.run_id AND job = '' AND type IN ('message', 'reply')
            {REPLACEMENT} ORDER BY r.id DESC, j.n DESC LIMIT {CATCH_UP_MESSAGES}"""
        rows = await self._query(sql)
        turns = [(id, [*group]) for id, group in itertools.groupby(rows, lambda row: row[0])]
        if len(rows) == CATCH_UP_MESSAGES and len(turns) > 1:
            turns.pop()  # it may be incomplete
        unwritten = 0
        for run_id, messages in turns:
            passages = await self._passages(messages)
            claim.defer(functools.partial(self._add, run_id, passages))
            if (unwritten := unwritten + max(len(passages), len(messages))) >= BATCH:
                await claim.commit()
                unwritten = 0
        if turns:
            await claim.commit()

    async def with_words(self, words: Sequence[str], limit: int) -> list[int]:
        """Finds the best matches for any of the words, which must hold no quotation mark."""
        any_of = " OR ".join(f'"{word}"' for word in words)
        sql = f"""SELECT p.id FROM passage_words w JOIN passages p ON p.id = w.rowid
            WHERE passage_words MATCH :query AND p.shelf = :shelf AND {_NOT_IN_PROMPT}
            ORDER BY bm25(passage_words, 0, 1) LIMIT :limit"""
        query = f"shelf:{self._scope['shelf']} AND text:({any_of})"
        return [id for (id,) in await self._query(sql, query=query, limit=limit)]

    async def not_embedded(self, embedder: str) -> list[tuple[int, str]]:
        sql = f"""SELECT id, {_TEXT} FROM passages WHERE shelf = :shelf
            AND coalesce(embedder, '') != :embedder ORDER BY id DESC LIMIT {CATCH_UP}"""
        return await self._query(sql, embedder=embedder)

    async def embed(
        self, claim: Claim, embedder: str, vectors: Iterable[tuple[tuple[int, str], bytes]]
    ) -> None:
        # A passage may have been deleted meanwhile, and its id used again.
        sql = f"""UPDATE passages SET embedder = :embedder, vector = :vector
            WHERE id = :id AND {_TEXT} = :text"""
        for (id, text), vector in vectors:
            claim.execute(sql, id=id, text=text, vector=vector, embedder=embedder)
        await claim.commit()

    async def vectors(self, embedder: str) -> list[tuple[int, bytes]]:
        sql = f"""SELECT id, vector FROM passages p WHERE shelf = :shelf AND embedder = :embedder
            AND {_NOT_IN_PROMPT} ORDER BY id DESC LIMIT {MAX_VECTORS}"""
        return await self._query(sql, embedder=embedder)

    async def texts(self, ids: Sequence[int]) -> list[tuple[float, str]]:
        """Reads passages with their times, oldest first, but none that a provider has refused."""
        listed = ", ".join(f"{id:d}" for id in ids)
        sql = f"""SELECT at, {_TEXT} FROM passages p WHERE shelf = :shelf AND id IN ({listed})
            AND NOT EXISTS (SELECT 1 FROM runs r JOIN replacements x USING (run_id)
                WHERE r.thread = p.thread AND r.turn = p.turn AND x.refused)"""
        return await self._query(f"{sql} ORDER BY at, id")

    async def _query(self, sql: str, **values: Any) -> list[Any]:
        return await self._database.query(sql, **self._scope, **values)

    async def _passages(self, rows: Sequence[Any]) -> list[tuple[str, str]]:
        """Returns a turn's passages, each with its search terms, from its rows, newest first.

        A turn that got no answer has none, since its text may be what a provider refused.
        """
        passages: list[tuple[str, str]] = []
        answered = False
        for run_id, n, kind, body in rows:
            if not kind or len(passages) >= MAX_TURN_PASSAGES:
                break
            if kind == "message" and not answered:
                continue
            said = read_entry(kind, body) if body else await read_large(self._database, run_id, n)
            if isinstance(said, Message) or (isinstance(said, Reply) and said.is_answer):
                answered = True
                parts = _split(getattr(said, "role", "assistant"), said.text)
                passages[:0] = [(part, search_terms(part)) for part in parts]
                if len(parts) > 1:
                    await trio.lowlevel.checkpoint()
        return passages[-MAX_TURN_PASSAGES:]

    def _add(
        self, run_id: str, passages: Sequence[tuple[str, str]], connection: sqlite3.Connection
    ) -> None:
        """Indexes a turn, unless another run has done so or it has been deleted."""
        sql = """UPDATE runs SET indexed = 1 WHERE run_id = :run_id AND indexed = 0
            RETURNING thread, turn, started_at"""
        for thread, turn, at in connection.execute(sql, {"run_id": run_id}).fetchall():
            for text, terms in passages:
                row = {**self._scope, "thread": thread, "turn": turn, "at": at, "text": terms}
                row["original"] = None if text == terms else text
                sql = """INSERT INTO passages (shelf, thread, turn, at, text, original)
                    VALUES (:shelf, :thread, :turn, :at, :text, :original) RETURNING id"""
                [(row["id"],)] = connection.execute(sql, row).fetchall()
                sql = "INSERT INTO passage_words (rowid, shelf, text) VALUES (:id, :shelf, :text)"
                connection.execute(sql, row)


def _split(role: str, text: str) -> list[str]:
    line = " ".join(text[: PASSAGE * MAX_PASSAGES].split())
    return [f"{role}: {part}" for part in re.findall(_PASSAGE, line)]


def _merge(pages: int, connection: sqlite3.Connection) -> bool:
    """Merges part of the word index. Returns False if there was nothing left to merge.

    With FTS5's `usermerge` above 2, a few newer segments could hide an unfinished merge.
    """
    before = connection.total_changes
    connection.execute(f"INSERT INTO passage_words (passage_words, rank) VALUES ('merge', {pages})")
    return connection.total_changes - before > 1
