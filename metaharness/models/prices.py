"""What a call costs: by the price in the project file, or else by the genai-prices tables."""

from metaharness.core.config import ModelConfig, Price
from metaharness.core.errors import UserError
from metaharness.core.records import Cost, Json
from metaharness.models.base import Usage


class Prices:
    """Prices one model's calls. `known` says whether there is a price at all, and `free` whether it is 0."""

    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._stated_price = config.price or config.default_price
        sample_usd = self.cost(Usage(input_tokens=1000, output_tokens=1000)).usd
        self.known = sample_usd is not None
        self.free = sample_usd == 0

    def cost(self, usage: Usage) -> Cost:
        """Return the cost of a finished call. Its `usd` is None if the price is unknown."""
        # A server that reports more cached tokens than it was sent must not make a call look cheaper.
        if usage.cache_read_tokens + usage.cache_write_tokens > usage.input_tokens:
            usage = Usage(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
        usd = self._usd_at(self._stated_price, usage) if self._stated_price else self._usd_from_tables(usage)
        return Cost(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens, usd=usd)

    def worst(self, input_tokens: int, output_tokens: int) -> Cost:
        """Return the most that a call of this size can cost. Writing to the prompt cache can cost more than input."""
        uncached = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
        all_written = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_write_tokens=input_tokens)
        return max(self.cost(uncached), self.cost(all_written), key=lambda cost: cost.usd or 0)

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
        lookups: list[Json] = []
        if self._config.server_url:
            lookups.append({"provider_api_url": self._config.server_url})
        lookups.append({"provider_id": self._config.price_table_id})
        for lookup in lookups:
            try:
                return float(genai_prices.calc_price(counts, self._config.name, **lookup).total_price)
            except LookupError:
                continue
        return None


def check_priced(config: ModelConfig, section: str) -> None:
    """Raise UserError if the model has no known price. `section` is the name of its table in the project file."""
    if not Prices(config).known:
        fix = f"Add price = {{ input = ..., output = ... }} under [{section}], in USD per million tokens."
        raise UserError(f"a dollar budget needs a price for the model {config.name!r}, and none is known", fix)
