import email.utils
import time

import pytest
import trio

from mastrad.models import retry
from mastrad.models.base import ModelError, ModelRequest, Recovery
from mastrad.models.retry import classify
from mastrad.testing import ScriptedModel


def failure(status, body="{}", **headers):
    return classify(status, {k.replace("_", "-"): v for k, v in headers.items()}, body.encode())


@pytest.mark.parametrize(
    ("error", "recovery"),
    [
        *[(failure(status), Recovery.RETRY) for status in (408, 409, 429, 500, 503, 529)],
        *[(failure(status), Recovery.FALL_BACK) for status in (301, 401, 402, 403, 404, 407)],
        *[(failure(status), Recovery.NONE) for status in (400, 422)],
        (failure(429, '{"error": {"code": "insufficient_quota"}}'), Recovery.FALL_BACK),
        (failure(400, '{"error": {"code": "context_length_exceeded"}}'), Recovery.SHORTEN),
        (failure(400, "prompt is too long: 300000 tokens"), Recovery.SHORTEN),
        (failure(400, "input length and `max_tokens` exceed context limit"), Recovery.SHORTEN),
        (failure(400, '{"details": [{"reason": "API_KEY_INVALID"}]}'), Recovery.FALL_BACK),
        (failure(429, '{"quotaId": "GenerateRequestsPerDayPerProject"}'), Recovery.FALL_BACK),
        (failure(429, '{"quotaId": "GenerateRequestsPerMinutePerProject"}'), Recovery.RETRY),
        (failure(429, '{"error_code": "enforced_spend_limit_reached"}'), Recovery.FALL_BACK),
        (failure(400, '{"error": {"code": "model_not_found"}}'), Recovery.FALL_BACK),
        (failure(400, '{"error": "Incorrect API key provided: x***y"}'), Recovery.FALL_BACK),
        (failure(200, '{"error": {"code": "401"}}'), Recovery.FALL_BACK),
        (failure(500, x_should_retry="false"), Recovery.FALL_BACK),
    ],
)
def test_errors_are_classed(error, recovery):
    assert error.recovery is recovery


def test_every_spelling_of_retry_after():
    assert failure(429, retry_after="1.5").retry_after == 1.5
    assert failure(429, retry_after="9", retry_after_ms="250").retry_after == 0.25
    assert failure(429, '[{"error": {"details": [{"retryDelay": "34.4s"}]}}]').retry_after == 34.4
    assert failure(429, retry_after=email.utils.formatdate(time.time() - 60)).retry_after == 0
    assert failure(200, "Please try again in 250ms.").retry_after == 0.25
    assert failure(429, retry_after="soon").retry_after is None


async def attempt(*models, max_retries=2):
    delays = []

    async def emit(event):
        if event.type == "retry":
            delays.append(event.delay)

    reply = await retry.generate(models, ModelRequest("", []), emit, max_retries)
    return reply.text, delays


async def test_it_waits_as_long_as_it_is_told_to(autojump_clock):
    assert await attempt(ScriptedModel(failure(429, retry_after="5"), "ok")) == ("ok", [5])
    assert trio.current_time() == 5


@pytest.mark.parametrize("error", [failure(500), failure(429, retry_after="0")])
async def test_it_backs_off_then_falls_back(autojump_clock, error):
    text, delays = await attempt(ScriptedModel(*[error] * 3), ScriptedModel("second"))
    assert text == "second"
    assert 0.375 <= delays[0] <= 0.5 < delays[1] <= 1 and delays[2] == 0


@pytest.mark.parametrize("error", [failure(401), failure(429, retry_after="3600")])
async def test_what_waiting_cannot_mend_falls_back_at_once(autojump_clock, error):
    assert await attempt(ScriptedModel(error), ScriptedModel("second")) == ("second", [0])


async def test_a_bad_request_is_not_repeated_anywhere(autojump_clock):
    with pytest.raises(ModelError, match="HTTP 400"):
        await attempt(ScriptedModel(failure(400), "again"), ScriptedModel("second"))


async def test_the_last_error_tells_of_every_model(autojump_clock):
    with pytest.raises(ModelError, match=r"(?s)HTTP 401.*HTTP 404"):
        await attempt(ScriptedModel(failure(401)), ScriptedModel(failure(404)))
