"""What a call costs: what its provider says, or else by the price in the project file or the genai-prices tables."""

import re
from urllib.parse import urlsplit

from metaharness.core.config import ModelConfig, Price
from metaharness.core.errors import UserError
from metaharness.core.records import Cost, Json
from metaharness.models.base import Usage

# A provider that has charged more than the list price may charge more still: OpenRouter's hosts each have their own
# prices. So a worst case allows for this many times the largest excess so far.
_EXCESS_FACTOR = 2
_ROUTING_SUFFIX = re.compile(
    r":(nitro|floor|exacto|online|thinking)$"
)  # OpenRouter's, which its price list leaves out.


class Prices:
    """Prices one model's calls.

    Attributes:
        known: Whether the model has a list price, from the project file or the tables.
        free: Whether that price is 0.
        has_billed: Whether a call has finished. Until then we cannot tell if the provider keeps to the list price.
    """

    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._stated_price = config.price or config.default_price
        sample_usd = self._list_usd(Usage(input_tokens=1000, output_tokens=1000))
        self.known = sample_usd is not None
        self.free = sample_usd == 0
        self.has_billed = False
        self._largest_excess = 0.0  # As a share of the list price.
        self._largest_unlisted_rate = 0.0  # USD per token, of the calls whose list price was 0.

    def cost(self, usage: Usage) -> Cost:
        """Return the cost of a finished call. Its `usd` is None if the price is unknown.

        If the provider charged more than the list price, `worst` allows for that from now on.
        """
        self.has_billed = True
        list_usd = self._list_usd(usage)
        cost = Cost(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens, usd=list_usd)
        if usage.usd is None:
            return cost
        if list_usd:
            self._largest_excess = max(self._largest_excess, round(usage.usd / list_usd - 1, 6))
        elif cost.tokens:
            self._largest_unlisted_rate = max(self._largest_unlisted_rate, usage.usd / cost.tokens)
        return cost.model_copy(update={"usd": usage.usd})

    def worst(self, input_tokens: int, output_tokens: int) -> Cost:
        """Return the most that a call of this size can cost. Writing to the prompt cache can cost more than input."""
        uncached = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
        all_written = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_write_tokens=input_tokens)
        usd = self._list_usd(uncached)
        if usd is not None:
            usd = max(usd, self._list_usd(all_written) or 0) * (1 + _EXCESS_FACTOR * self._largest_excess)
            usd += (input_tokens + output_tokens) * _EXCESS_FACTOR * self._largest_unlisted_rate
        return Cost(input_tokens=input_tokens, output_tokens=output_tokens, usd=usd)

    def _list_usd(self, usage: Usage) -> float | None:
        # A server that reports more cached tokens than it was sent must not make a call look cheaper.
        if usage.cache_read_tokens + usage.cache_write_tokens > usage.input_tokens:
            usage = Usage(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
        return self._usd_at(self._stated_price, usage) if self._stated_price else self._usd_from_tables(usage)

    def _usd_at(self, price: Price, usage: Usage) -> float:
        read_price = price.input if price.cache_read is None else price.cache_read
        write_price = price.input * self._config.cache_write_factor if price.cache_write is None else price.cache_write
        uncached_tokens = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        for_cache = usage.cache_read_tokens * read_price + usage.cache_write_tokens * write_price
        return (uncached_tokens * price.input + for_cache + usage.output_tokens * price.output) / 1e6

    def _usd_from_tables(self, usage: Usage) -> float | None:
        """Look the model up at its server. A server that the tables lack is taken to be a proxy for the provider."""
        import genai_prices

        counts = genai_prices.Usage(**usage.model_dump(exclude={"reasoning_tokens", "usd"}))
        name = self._config.price_table_name
        url = self._config.server_url
        lookups: list[Json] = []
        if url and f".{urlsplit(url).hostname}".endswith(".openrouter.ai"):  # It has regional hosts too.
            name = _ROUTING_SUFFIX.sub("", name)
            lookups.append({"provider_id": "openrouter"})
        elif url:
            lookups.append({"provider_api_url": url})
        lookups.append({"provider_id": self._config.price_table_id})
        for lookup in lookups:
            try:
                return float(genai_prices.calc_price(counts, name, **lookup).total_price)
            except LookupError:
                continue
        return None


def check_priced(config: ModelConfig, section: str) -> None:
    """Raise UserError if the model has no known price. `section` is the name of its table in the project file."""
    if not Prices(config).known:
        fix = f"Add price = {{ input = ..., output = ... }} under [{section}], in USD per million tokens."
        raise UserError(f"a dollar budget needs a price for the model {config.name!r}, and none is known", fix)
