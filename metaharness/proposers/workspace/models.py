"""What the brief says about each model that a harness can call."""

from collections.abc import Sequence
from dataclasses import dataclass

from metaharness.archive.store import Archive
from metaharness.archive.traces import read_stored_trace
from metaharness.core.config import Config, ModelConfig
from metaharness.core.config.generation import GenerationSettings
from metaharness.core.records import Candidate
from metaharness.models.base import Usage
from metaharness.models.dialects import DIALECTS
from metaharness.models.prices import Prices

_TRACES_READ = 10  # for each candidate; a harness sends much the same parameters in every episode
_SAMPLE_TOKENS = 1000  # A larger sample could be priced at the rate for long prompts.


@dataclass(frozen=True)
class BriefedModel:
    """`refused` has the parameters that the model has been seen to refuse, and `api` is how a program reaches it."""

    config: ModelConfig
    embeds: bool
    price: str
    api: str
    refused: list[str]

    @property
    def notes(self) -> list[str]:
        """What else a proposer should know about the model, as sentences."""
        if self.embeds:
            return ["It is an embedding model."]
        notes = []
        if not self.config.has_tool_calls:
            notes.append("It takes no tools.")
        if self.config.greedy_by_default:
            notes.append("It is greedy unless you give it a temperature.")
        if effort := self.config.reasoning_effort:
            notes.append(f"Its reasoning effort is {effort} unless a call sets another.")
        if self.refused:
            names = " and ".join(f"`{name}`" for name in self.refused)
            notes.append(f"It cannot take {names}, which `ctx.model` therefore does not send.")
        if "stop" in self.refused:
            notes.append("`ctx.model` cuts the finished reply at `stop` instead, which saves no tokens.")
        return notes


def describe_models(config: Config, archive: Archive, candidates: Sequence[Candidate]) -> list[BriefedModel]:
    """Describe [model], and then each table under [models]. What they refuse is learned from `candidates`."""
    refused = _refused_parameters(archive, candidates) if config.model else {}
    described = []
    for section, model in config.harness_models.items():
        embeds = config.is_embedding_model(section)
        dialect = DIALECTS[model.served_dialects[0]]
        title = "OpenAI Embeddings" if embeds else dialect.title
        api = f"{title} at `${dialect.base_url_variable}`"
        described.append(BriefedModel(model, embeds, _price(model, embeds), api, sorted(refused.get(model.name, ()))))
    return described


def offered_parameters(models: list[BriefedModel]) -> set[str]:
    """Return the optional keywords of `ctx.model` that at least one model takes, as far as is known."""
    offered: set[str] = set()
    for model in models:
        if not model.embeds:
            settings = GenerationSettings.model_fields if model.config.takes_generation_settings else ()
            offered |= {"temperature", "stop", *settings} - set(model.refused)
    return offered if models else {"temperature", "stop"}


def _price(model: ModelConfig, embeds: bool) -> str:
    prices = Prices(model)
    if not prices.known:
        return "unknown"
    if prices.free:
        return "free"

    def per_million(input_tokens: int, output_tokens: int) -> str:
        usd = prices.cost(Usage(input_tokens=input_tokens, output_tokens=output_tokens)).usd or 0
        return f"${usd * 1e6 / _SAMPLE_TOKENS:.4g}"

    if embeds:
        return per_million(_SAMPLE_TOKENS, 0)
    return f"{per_million(_SAMPLE_TOKENS, 0)} in, {per_million(0, _SAMPLE_TOKENS)} out"


def _refused_parameters(archive: Archive, candidates: Sequence[Candidate]) -> dict[str, set[str]]:
    """Return the parameters that these candidates' search runs had to leave out, by the model's name."""
    refused: dict[str, set[str]] = {}
    for candidate in candidates:
        folder = archive.layout.traces(archive.study.id, candidate.id, "search")
        for path in sorted(folder.glob("*.jsonl"))[:_TRACES_READ]:
            if b'"left_out"' not in path.read_bytes():
                continue
            for event in read_stored_trace(path):
                if event["kind"] == "model" and "reply" in event:
                    refused.setdefault(event["model"], set()).update(event["reply"].get("left_out", ()))
    return refused
