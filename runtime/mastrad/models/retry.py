"""The one retry layer: classifies a provider's failure, tries again, then tries the next model."""

import contextlib
import logging
import random
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import trio

from mastrad.core.errors import MastradError
from mastrad.core.events import Retry
from mastrad.core.messages import Reply
from mastrad.core.results import Failure
from mastrad.core.scrubber import scrub
from mastrad.models.base import Emit, Model, ModelError, ModelRequest, Recovery, StaleReasoning

log = logging.getLogger(__name__)

FIRST_DELAY = 0.5
LONGEST_DELAY = 8.0
LONGEST_RETRY_AFTER = 120.0
MAX_ERROR = 2**16
MAX_MESSAGE = 500

# A key, a region or a model may be refused with a 400, and a day's quota with a 429 and a delay.
_ACCESS_DENIED = re.compile(
    "insufficient_quota|spend_limit|credit balance|API usage limits|billing_hard_limit"
    "|API_KEY_INVALID|invalid_api_key|Incorrect API key|model_(not_found|decommissioned)"
    r'|FAILED_PRECONDITION|"quotaId":\s*"\w*PerDay',
    re.IGNORECASE,
)
_STALE = re.compile(
    "invalid `?(signature|data)`? in|thinking` blocks .{0,40} cannot be modified"
    "|(first|final) block .{0,40}thinking|expected `?thinking"
    "|encrypted.content.{0,300}could not be|invalid_encrypted_content|thought.signature"
    "|items are not persisted|provided without its required",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(
    "context[ _](length|window|size|limit)|(prompt|input) is too long|maximum prompt length"
    "|exceeds the maximum number of tokens|too large for model|reduce the length",
    re.IGNORECASE,
)
_DELAY_IN_BODY = re.compile(r'(?:"retryDelay":\s*"|try again in )(\d+(?:\.\d+)?)(m?s)\b')
# An error in a stream has only its code or type to say what its status would have been.
_CODE = re.compile(r'"(?:code|type)":\s*(?:"?([45]\d\d)\b|"(\w+)")')
_STATUSES = {
    400: re.compile(r"invalid_(request_error|prompt)|\w*(image|policy|residency)\w*"),
    403: re.compile("(authentication|billing|permission|not_found)_error"),
    429: re.compile(r"rate_limit\w*"),
    500: re.compile(r"server_\w*"),
}


async def generate(
    models: Sequence[Model], request: ModelRequest, emit: Emit, max_retries: int
) -> Reply:
    position = retries = 0
    earlier_failures: list[str] = []
    while True:
        try:
            return await models[position].generate(request, emit)
        except ModelError as error:
            reason = f"{models[position].name}: {scrub(error.message)}"
            summary = f"{models[position].name} failed with {code_and_status(error)}"
            delay = _delay(error, retries) if retries < max_retries else None
            may_fall_back = error.recovery in (Recovery.RETRY, Recovery.FALL_BACK)
            if delay is not None:
                retries += 1
            elif may_fall_back and position + 1 < len(models):
                earlier_failures.append(reason)
                position, retries, delay = position + 1, 0, 0.0
            else:
                message = "\n".join([*earlier_failures, reason])
                raise ModelError(error.recovery, message, code=error.code) from None
        log.info("%s. Trying %s in %.1f s.", summary, models[position].name, delay)
        await emit(Retry(models[position].name, delay, reason))
        await trio.sleep(delay)


def code_and_status(error: MastradError | Failure) -> str:
    """Gives the code and any HTTP status, without the provider's words, which may quote a user."""
    return ", ".join([error.code, *re.findall(r"\bHTTP \d{3}\b", error.message)[:1]])


def _delay(error: ModelError, retries: int) -> float | None:
    if error.recovery is not Recovery.RETRY:
        return None
    if error.retry_after:  # a zero falls through to the backoff
        return error.retry_after if error.retry_after <= LONGEST_RETRY_AFTER else None
    return backoff(retries)


def backoff(retries: int) -> float:
    return min(FIRST_DELAY * 2.0 ** min(retries, 10), LONGEST_DELAY) * random.uniform(0.75, 1)


def classify(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """Makes an error of a response. `status` is 200 for one that came in the stream."""
    text = body[:MAX_ERROR].decode(errors="replace")
    message, should_retry = excerpt(_message_in(text)), headers.get("x-should-retry")
    if status == 200:
        status = _status_in(text)
    else:
        message = f"HTTP {status}: {message}"
    if status in (200, 400, 404) and _STALE.search(text):
        return StaleReasoning(Recovery.NONE, message)
    if _ACCESS_DENIED.search(text) or status in (401, 402, 403, 404, 407) or 300 <= status < 400:
        recovery = Recovery.FALL_BACK
    elif status == 413 or (status != 429 and _TOO_LONG.search(text)):
        recovery = Recovery.SHORTEN
    elif status in (200, 408, 409, 429) or status >= 500:
        recovery = Recovery.FALL_BACK if should_retry == "false" else Recovery.RETRY
    else:
        recovery = Recovery.RETRY if should_retry == "true" else Recovery.NONE
    return ModelError(recovery, message, retry_after=_retry_after(headers, text))


def excerpt(text: str) -> str:
    """Shortens a provider's message. It is scrubbed first, since the cut could divide a key."""
    return f"{scrub(text)[:MAX_MESSAGE].rstrip('. ') or 'no reason was given'}."


def _status_in(text: str) -> int:
    """Returns the highest status implied: `invalid_request_error` may come with a better code."""
    statuses = [200]
    for number, name in _CODE.findall(text):
        named = [status for status, names in _STATUSES.items() if names.fullmatch(name)]
        statuses += [int(number)] if number else named
    return max(statuses)


def _message_in(text: str) -> str:
    try:
        value: Any = msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        return " ".join(text.split())
    match value[0] if isinstance(value, list) and value else value:
        case {"error": {"message": str(message)} | str(message)} | {"message": str(message)}:
            return message
        case _:
            return text.replace("\\/", "/")  # so that a key with a slash can be scrubbed


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        with contextlib.suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    if date := headers.get("retry-after"):
        import email.utils

        with contextlib.suppress(ValueError, OverflowError):
            return max(0.0, email.utils.parsedate_to_datetime(date).timestamp() - time.time())
    found = _DELAY_IN_BODY.search(text)
    return float(found[1]) / (1000 if found[2] == "ms" else 1) if found else None
