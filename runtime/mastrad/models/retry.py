"""The one retry layer: try again, then try the next model."""

import logging
import random
from collections.abc import Sequence

import trio

from mastrad.core.events import Retry
from mastrad.core.messages import Reply
from mastrad.models.base import Emit, Model, ModelError, ModelRequest, Recovery

log = logging.getLogger(__name__)

FIRST_DELAY = 0.5
LONGEST_DELAY = 8.0
LONGEST_RETRY_AFTER = 120.0


async def generate(
    models: Sequence[Model], request: ModelRequest, emit: Emit, max_retries: int
) -> Reply:
    position = retries = 0
    earlier_failures: list[str] = []
    while True:
        try:
            return await models[position].generate(request, emit)
        except ModelError as error:
            reason = f"{models[position].name}: {error.message}"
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
        log.info("%s Trying %s in %.1f s.", reason, models[position].name, delay)
        await emit(Retry(models[position].name, delay, reason))
        await trio.sleep(delay)


def _delay(error: ModelError, retries: int) -> float | None:
    if error.recovery is not Recovery.RETRY:
        return None
    if error.retry_after:  # a zero falls through to the backoff
        return error.retry_after if error.retry_after <= LONGEST_RETRY_AFTER else None
    return backoff(retries)


def backoff(retries: int) -> float:
    return min(FIRST_DELAY * 2.0 ** min(retries, 10), LONGEST_DELAY) * random.uniform(0.75, 1)
