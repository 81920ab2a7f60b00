"""A provider's own cost, and the cap when that cost is above the list price."""

import asyncio

import pytest
from support.providers import PRICE

from metaharness.archive.store import Archive
from metaharness.core.config import BudgetConfig, ModelConfig
from metaharness.core.errors import BudgetExhaustedError
from metaharness.models.base import Usage
from metaharness.models.budget import Budget
from metaharness.models.prices import Prices

pytestmark = pytest.mark.unit

LIST_USD = (1000 * PRICE["input"] + 100 * PRICE["output"]) / 1e6


def prices_of(name="m", **settings):
    return Prices(ModelConfig.parse(provider="openai", name=name, **settings))


def billed(usd):
    return Usage(input_tokens=1000, output_tokens=100, usd=usd)


@pytest.mark.parametrize("settings", [{"price": PRICE}, {"name": "gpt-4o-mini"}, {}], ids=["stated", "listed", "none"])
@pytest.mark.parametrize("usd", [0, 0.5])
def test_the_providers_own_cost_is_used(settings, usd):
    assert prices_of(**settings).cost(billed(usd)).usd == usd


def test_a_discount_does_not_lower_the_worst_case():
    prices = prices_of(price=PRICE)
    prices.cost(billed(LIST_USD / 2))
    assert prices.worst(1000, 100).usd == pytest.approx(LIST_USD)


@pytest.mark.parametrize("price", [PRICE, {"input": 0, "output": 0}], ids=["too low", "free"])
@pytest.mark.parametrize("times_list_price", [1.2, 3, 15])
def test_the_cap_holds_when_the_provider_charges_more_than_the_list_price(tmp_path, price, times_list_price):
    """All the calls start before the first bill, and each one reaches its worst case."""
    budget = Budget(BudgetConfig(usd=1), Archive(tmp_path))
    prices = prices_of(price=price)
    bill = []

    async def call(worst):
        reservation = await budget.reserve("search", "m", worst, prices=prices)
        bill.append(LIST_USD * times_list_price)
        budget.settle(reservation, prices.cost(billed(bill[-1])))

    async def flood():
        if prices.free:  # Nothing warns of a bill for a free model, so there the first call goes alone.
            await call(prices.worst(1000, 100))
        await asyncio.gather(*(call(prices.worst(1000, 100)) for _ in range(300)), return_exceptions=True)

    asyncio.run(flood())
    assert 0.9 < sum(bill) <= 1
    with pytest.raises(BudgetExhaustedError):
        asyncio.run(call(prices.worst(1000, 100)))


def test_a_model_with_no_list_price_has_a_total_if_its_provider_gives_costs(tmp_path):
    budget = Budget(BudgetConfig(), Archive(tmp_path))
    prices = prices_of()
    reservation = asyncio.run(budget.reserve("search", "m", prices.worst(1000, 100), prices=prices))
    budget.settle(reservation, prices.cost(billed(0.25)))
    assert (budget.unpriced, budget.spent.usd) == (False, 0.25)


@pytest.mark.parametrize("host", ["openrouter.ai", "eu.openrouter.ai"])
@pytest.mark.parametrize("suffix", ["", ":nitro", ":floor"])
def test_openrouters_names_have_a_list_price(host, suffix):
    prices = prices_of(f"anthropic/claude-sonnet-4.5{suffix}", base_url=f"https://{host}/api/v1")
    assert prices.cost(Usage(input_tokens=1000, output_tokens=1000)).usd == pytest.approx(0.018)
