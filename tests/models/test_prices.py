import threading

import genai_prices
import pytest

from mastrad.core.messages import Message, Usage
from mastrad.models.base import ModelRequest
from mastrad.models.providers import WELL_KNOWN, Provider, Target
from mastrad.models.remote import Price, RemoteModel
from mastrad.net.http import Pool

CLAUDE = "claude-opus-4-5"


async def cost(apis, nursery, model, prices, on_delta=lambda: None):
    async def emit(_):
        on_delta()

    await nursery.start((pool := Pool()).serve)
    provider = Provider(f"{apis.origin}/ant", api="anthropic", prices=prices)
    remote = RemoteModel(Target(f"ant/{model}", provider), pool, None)
    return (await remote.generate(ModelRequest("", [Message("Hi")]), emit)).cost


async def test_a_reply_is_priced_with_what_it_read_from_and_wrote_to_the_cache(apis, nursery):
    per_million = 50 * 5 + 10 * 6.25 + 40 * 0.5 + 20 * 25
    assert await cost(apis, nursery, CLAUDE, "anthropic") == pytest.approx(per_million / 1e6)


async def test_a_reply_streams_while_the_list_loads(apis, nursery, monkeypatch):
    streamed = threading.Event()
    monkeypatch.setattr(
        "mastrad.models.remote.Price._look_up", lambda *_: streamed.wait(20) and (lambda _: 3.0)
    )
    assert await cost(apis, nursery, CLAUDE, "anthropic", streamed.set) == 3.0


@pytest.mark.parametrize(("model", "prices"), [(CLAUDE, None), ("m", "anthropic"), (CLAUDE, "x")])
async def test_an_unknown_price_is_no_cost_and_no_failure(apis, nursery, model, prices):
    assert await cost(apis, nursery, model, prices) is None


@pytest.mark.parametrize(
    "name", [f"anthropic/{CLAUDE}", "openai/gpt-5.6-sol", "google/gemini-2.5-pro", "xai/grok-4"]
)
async def test_a_built_in_provider_is_known_by_its_address(name):
    provider, model = name.split("/")
    (price := Price(WELL_KNOWN[provider], model)).prepare()
    usage = genai_prices.Usage(input_tokens=100, output_tokens=20)
    listed = genai_prices.calc_price(usage, model, provider_id=provider).total_price
    assert await price.of(Usage(100, 20), {}) == float(listed) > 0
    assert await price.of(Usage(1, 1, cached_input_tokens=5), {}) is None
