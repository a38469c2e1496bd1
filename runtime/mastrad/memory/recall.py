"""Recall: finds the passages of a resource's earlier turns that bear on a message."""

import collections
import logging
import time
from collections.abc import Sequence

import regex
import trio

from mastrad.core.errors import MastradError
from mastrad.core.messages import AnyMessage, Message
from mastrad.core.text import search_terms
from mastrad.models.base import Embedder, ModelError
from mastrad.models.retry import code_and_status
from mastrad.store.journal import Claim
from mastrad.store.memory import SearchIndex

log = logging.getLogger(__name__)
RECALLED, CANDIDATES = 5, 20
MAX_QUERY = 2000  # characters
MAX_WORDS = 32
MAX_OTHER_TERMS = 128  # a script with no spaces has up to two for each character
LEAST_SIMILARITY = 0.25

_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*")
_COMMON = regex.compile(
    "a|about|an|and|are|as|at|be|but|by|can|did|do|does|for|from|had|has|have|how|i|in|is|it|me|my"
    "|of|on|or|s|so|t|that|the|this|to|was|we|were|what|when|where|which|who|why|with|you|your"
    "|user|assistant"
    "|[的了是在我你他她它们們这這那有和吗嗎呢吧什么麼不个個就都也私何]{1,2}"
    "|[はがをにのでとも私]{1,2}|です|ます|すか|した|まし|して|てい|いま"
    "|[나내저제그이뭐]|니다|습니|입니|세요|어요|나는|저는"
)


async def recall(
    index: SearchIndex, claim: Claim, messages: Sequence[AnyMessage], embedder: Embedder | None
) -> str | None:
    await index.catch_up(claim)
    query = _query(messages)
    rankings = [await index.with_words(words, CANDIDATES)] if (words := _keywords(query)) else []
    if embedder and query.strip():
        try:
            rankings.append(await _by_meaning(index, claim, query, embedder))
        except MastradError as error:
            cause = code_and_status(error) if isinstance(error, ModelError) else error
            log.warning("recall went by words alone, since %s failed: %s", embedder.name, cause)

    scores: dict[int, float] = collections.defaultdict(float)
    for ranking in rankings:  # reciprocal rank fusion
        for rank, id in enumerate(ranking):
            scores[id] += 1 / (60 + rank)
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:RECALLED]
    if not (found := best and await index.texts(best)):
        return None
    lines = (f"[{time.strftime('%Y-%m-%d', time.gmtime(at))}] {text}" for at, text in found)
    return "From earlier conversations with this user, for reference only:\n" + "\n".join(lines)


def _query(messages: Sequence[AnyMessage]) -> str:
    """Joins the start of what the user has said, newest first."""
    query = ""
    for message in reversed(messages):
        if isinstance(message, Message) and message.role == "user":
            query += message.text[:MAX_QUERY] + "\n"
            if len(query) > MAX_QUERY:
                break
    return query[:-1][:MAX_QUERY]


def _keywords(query: str) -> list[str]:
    terms = dict.fromkeys(_WORD.findall(search_terms(query).lower()))
    rare = [term for term in terms if not _COMMON.fullmatch(term)]
    words = [term for term in rare if term.isascii()][:MAX_WORDS]
    # Pairs of characters say more than single ones.
    others = sorted((term for term in rare if not term.isascii()), key=lambda term: len(term) < 2)
    return words + others[:MAX_OTHER_TERMS]


async def _by_meaning(
    index: SearchIndex, claim: Claim, query: str, embedder: Embedder
) -> list[int]:
    fresh = await index.not_embedded(embedder.name)
    wanted, *vectors = await embedder.embed([query, *(text for _, text in fresh)])
    await index.embed(claim, embedder.name, zip(fresh, vectors, strict=True))
    return await trio.to_thread.run_sync(_nearest, wanted, await index.vectors(embedder.name))


def _nearest(wanted: bytes, rows: list[tuple[int, bytes]]) -> list[int]:
    import numpy as np  # an embedder has checked that it is there

    if not (known := [row for row in rows if len(row[1]) == len(wanted)]):
        return []
    matrix = np.frombuffer(b"".join(vector for _, vector in known), np.float32)
    similarity = matrix.reshape(len(known), -1) @ np.frombuffer(wanted, np.float32)
    nearest = np.argsort(-similarity)[:CANDIDATES]
    return [known[row][0] for row in nearest if similarity[row] >= LEAST_SIMILARITY]
