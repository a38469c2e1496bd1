"""Finds what a resource has said before that bears on the new message."""

import collections
import logging
import re
import time

from mastrad.core.errors import MastradError
from mastrad.models.base import Embedder
from mastrad.store.journal import Claim
from mastrad.store.memory import SearchIndex

log = logging.getLogger(__name__)

RECALLED, CANDIDATES = 5, 20
MAX_QUERY, MAX_WORDS = 2000, 32
LEAST_SIMILARITY = 0.25

_COMMON = re.compile(
    "a|about|an|and|are|as|at|be|but|by|can|did|do|does|for|from|had|has|have|how|i|in|is|it|me|my"
    "|of|on|or|s|so|t|that|the|this|to|was|we|were|what|when|where|which|who|why|with|you|your"
    "|user|assistant"
)


async def recall(
    index: SearchIndex, claim: Claim, message: str, embedder: Embedder | None
) -> str | None:
    await index.catch_up(claim)
    query = message[:MAX_QUERY]
    words = dict.fromkeys(re.findall(r"[^\W_]+", query.lower()))
    keywords = [word for word in words if not _COMMON.fullmatch(word)][:MAX_WORDS]
    rankings = [await index.with_words(keywords, CANDIDATES)] if keywords else []
    if embedder and query.strip():
        try:
            rankings.append(await _by_meaning(index, claim, query, embedder))
        except MastradError as error:
            log.warning("recall went by words alone, since %s failed: %s", embedder.name, error)

    scores: dict[int, float] = collections.defaultdict(float)
    for ranking in rankings:  # reciprocal rank fusion
        for rank, id in enumerate(ranking):
            scores[id] += 1 / (60 + rank)
    if not (best := sorted(scores, key=scores.__getitem__, reverse=True)[:RECALLED]):
        return None
    lines = (
        f"[{time.strftime('%Y-%m-%d', time.gmtime(at))}] {text}"
        for at, text in await index.texts(best)
    )
    return "From earlier conversations with this user, for reference only:\n" + "\n".join(lines)


async def _by_meaning(
    index: SearchIndex, claim: Claim, query: str, embedder: Embedder
) -> list[int]:
    fresh = await index.not_embedded(embedder.name)
    wanted, *vectors = await embedder.embed([query, *(text for _, text in fresh)])
    await index.embed(claim, embedder.name, zip(fresh, vectors, strict=True))

    import numpy as np  # an embedder has checked that it is there

    known = [row for row in await index.vectors(embedder.name) if len(row[1]) == len(wanted)]
    if not known:
        return []
    matrix = np.frombuffer(b"".join(vector for _, vector in known), np.float32).reshape(
        len(known), -1
    )
    similarity = matrix @ np.frombuffer(wanted, np.float32)
    nearest = np.argsort(-similarity)[:CANDIDATES]
    return [known[row][0] for row in nearest if similarity[row] >= LEAST_SIMILARITY]
