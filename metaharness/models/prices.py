"""What a call costs: by the project file's price, or else by the genai-prices tables."""

from metaharness.core.config import ModelConfig, Price
from metaharness.core.records import Cost, Json
from metaharness.models.base import Usage


class Prices:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._price = config.price or (Price(input=0, output=0) if config.provider == "local" else None)
        sample = self.cost(Usage(input_tokens=1000, output_tokens=1000)).usd
        self.known = sample is not None
        self.free = sample == 0

    def cost(self, usage: Usage) -> Cost:
        # A server that reports more cached tokens than it was sent must not make a call look cheaper.
        if usage.cache_read_tokens + usage.cache_write_tokens > usage.input_tokens:
            usage = Usage(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
        usd = self._stated(self._price, usage) if self._price else self._listed(usage)
        return Cost(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens, usd=usd)

    def worst(self, input_tokens: int, output_tokens: int) -> Cost:
        """Writing to the provider's cache can cost more than plain input."""
        usages = (
            Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_write_tokens=written)
            for written in (0, input_tokens)
        )
        return max(map(self.cost, usages), key=lambda cost: cost.usd or 0)

    def _stated(self, price: Price, usage: Usage) -> float:
        surcharge = 1.25 if self._config.provider == "anthropic" else 1
        read = price.input if price.cache_read is None else price.cache_read
        write = price.input * surcharge if price.cache_write is None else price.cache_write
        plain = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        cached = usage.cache_read_tokens * read + usage.cache_write_tokens * write
        return (plain * price.input + cached + usage.output_tokens * price.output) / 1e6

    def _listed(self, usage: Usage) -> float | None:
        import genai_prices

        counts, config = genai_prices.Usage(**usage.model_dump()), self._config
        # A server that the tables do not know is taken for a proxy of the provider.
        places: list[Json] = [{"provider_api_url": config.base_url}] if config.base_url else []
        for place in [*places, {"provider_id": config.provider}]:
            try:
                return float(genai_prices.calc_price(counts, config.name, **place).total_price)
            except LookupError:
                continue
        return None
