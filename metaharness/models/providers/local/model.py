"""Runs a local model: renders its chat template, batches calls, and generates the replies."""

import json
import os
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import ctranslate2
from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from metaharness.core.errors import UserError
from metaharness.core.events import Listener
from metaharness.core.records import Json
from metaharness.models.base import ConversationState, Reply, Request, Usage
from metaharness.models.errors import ContextLengthError, RefusedRequestError
from metaharness.models.providers.local.batching import Batcher, QueuedCall
from metaharness.models.providers.local.weights import convert, fetch

_MAX_SLOTS = 16
_PREFIX_CACHE_TOKENS = 16_384
_MAX_CHARACTERS_PER_TOKEN = 100  # A prompt that is longer than this allows is refused without being tokenised.
# Beyond these limits a batch takes much longer than one call, and saves little.
_MAX_BATCH_CALLS = 8
_MAX_BATCH_TOKENS = 2048


@dataclass(frozen=True)
class _Generation:
    """One call, ready for CTranslate2. `generated` grows as the model writes.

    The prefix is the prompt's first turn. `cache_prefix` says whether to keep the state that is computed for it.
    """

    prompt: list[str]
    prefix_length: int
    cache_prefix: bool
    temperature: float
    stops: list[str]
    max_tokens: int
    generated: list[int] = field(default_factory=list)


class LocalModel:
    """A model in this process. Making one may download and convert its weights, so do that in a thread."""

    def __init__(self, name: str, project: Path, emit: Listener) -> None:
        folder, revision = fetch(name, project, emit)
        self.identity = f"local {name} at {revision}"
        self.slots = min(_usable_cores(), _MAX_SLOTS)
        converted_folder = convert(folder, revision, emit)
        self._generator = ctranslate2.Generator(str(converted_folder), inter_threads=self.slots, intra_threads=1)
        self._tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()

        settings = _read_settings(folder)
        self._template = _chat_template(name, settings)
        end_ids = settings["eos_token_id"]
        self._end_ids: list[int] = end_ids if isinstance(end_ids, list) else [end_ids]
        self._context_tokens: int = settings["max_position_embeddings"]

        self._batcher = Batcher(self.slots, self._generate)
        self._seen_prefixes: set[int] = set()
        self._cached_prefixes: set[int] = set()
        # CTranslate2 never evicts a cached prefix, and each slot keeps its own copy.
        self._prefix_cache_room = _PREFIX_CACHE_TOKENS // self.slots

    def input_bound(self, request: Request, conversation: ConversationState) -> int:
        return len(self._tokenise(request))

    async def complete(self, request: Request, conversation: ConversationState) -> Reply:
        pending = await self.queue(request)
        return await pending

    async def queue(self, request: Request) -> Awaitable[Reply]:
        prompt = self._tokenise(request)
        prefix = self._first_turn(prompt)
        generation = _Generation(
            prompt=prompt,
            prefix_length=len(prefix),
            cache_prefix=self._should_cache(prefix),
            temperature=request.temperature or 0,
            stops=[stop for stop in request.stop if stop],
            max_tokens=min(request.max_tokens, self._context_tokens - len(prompt)),
        )
        # Only prompts of one length share a batch. Others are rounded differently, and so change each other's replies.
        batch_key = (prefix, len(prompt), generation.temperature)
        max_batch_size = max(1, min(_MAX_BATCH_CALLS, _MAX_BATCH_TOKENS // len(prompt)))
        return await self._batcher.submit(QueuedCall(generation, batch_key, max_batch_size))

    async def close(self) -> None:
        """Do nothing: the weights are freed with the object."""

    def _tokenise(self, request: Request) -> list[str]:
        if request.tools:
            raise RefusedRequestError("the local model takes no tools")
        messages = [message.model_dump(include={"role", "content"}) for message in request.all_messages]
        try:
            text = self._template.render(messages=messages, add_generation_prompt=True)
        except TemplateError as error:
            raise RefusedRequestError(f"the model's chat template refused the messages: {error}") from None
        too_long = f"the prompt is too long: the model takes {self._context_tokens} tokens"
        if len(text) > self._context_tokens * _MAX_CHARACTERS_PER_TOKEN:
            raise ContextLengthError(too_long)
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        if len(ids) >= self._context_tokens:
            raise ContextLengthError(too_long)
        return [self._tokenizer.id_to_token(token_id) or "" for token_id in ids]

    def _first_turn(self, prompt: list[str]) -> tuple[str, ...]:
        """Return the prompt's first turn, which is usually a system prompt.

        The prompt is split there whether or not the prefix is cached, so caching changes no reply.
        """
        end_tokens = [self._tokenizer.id_to_token(token_id) for token_id in self._end_ids]
        for length, token in enumerate(prompt[:-2], 1):
            if token in end_tokens:
                return tuple(prompt[:length])
        return ()

    def _should_cache(self, prefix: tuple[str, ...]) -> bool:
        """A prefix is cached from the second time that it is seen, for as long as there is room."""
        key = hash(prefix)
        is_repeat = key in self._seen_prefixes
        if is_repeat and key not in self._cached_prefixes and len(prefix) <= self._prefix_cache_room:
            self._cached_prefixes.add(key)
            self._prefix_cache_room -= len(prefix)
        self._seen_prefixes.add(key)
        return key in self._cached_prefixes

    def _generate(self, batch: Sequence[QueuedCall[_Generation]]) -> None:
        """Run one batch, in a thread. Its calls all have the same prefix and temperature."""

        def on_token(step: Json) -> bool:
            """Take one generated token, and return whether CTranslate2 should stop working on that call."""
            queued = batch[step.batch_id]
            call = queued.call
            call.generated.append(step.token_id)
            reached_stop = any(stop in self._tokenizer.decode(call.generated) for stop in call.stops)
            if step.is_last or reached_stop or len(call.generated) >= call.max_tokens:
                queued.answer(self._reply_of(call))
                return True
            return bool(queued.reply.cancelled())

        calls = [queued.call for queued in batch]
        first = calls[0]
        self._generator.generate_batch(
            [call.prompt[first.prefix_length :] for call in calls],
            static_prompt=first.prompt[: first.prefix_length] or None,
            cache_static_prompt=any(call.cache_prefix for call in calls),
            max_length=max(call.max_tokens for call in calls),
            include_prompt_in_result=False,
            end_token=self._end_ids,
            sampling_topk=0 if first.temperature else 1,  # 0 samples from every token, and 1 is greedy.
            sampling_temperature=first.temperature or 1,
            callback=on_token,
        )

    def _reply_of(self, call: _Generation) -> Reply:
        whole_text = self._tokenizer.decode(call.generated)
        text = whole_text
        for stop in call.stops:
            text = text.partition(stop)[0]
        has_finished = call.generated[-1] in self._end_ids or text != whole_text
        was_cut_off = len(call.generated) >= call.max_tokens and not has_finished
        usage = Usage(input_tokens=len(call.prompt), output_tokens=len(call.generated))
        return Reply(text=text, stop_reason="length" if was_cut_off else "stop", usage=usage)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _read_settings(folder: Path) -> dict[str, Json]:
    """Merge the model's settings files. A later file overrides an earlier one."""
    settings: dict[str, Json] = {}
    for name in ("config.json", "generation_config.json", "tokenizer_config.json"):
        if (folder / name).exists():
            settings |= json.loads((folder / name).read_bytes())
    template_file = folder / "chat_template.jinja"
    if template_file.exists():
        settings["chat_template"] = template_file.read_text()
    return settings


def _chat_template(name: str, settings: dict[str, Json]) -> Template:
    source = settings.get("chat_template")
    if not isinstance(source, str):
        raise UserError(f"the model {name} has no chat template", "Use an instruction-tuned model.")
    special_tokens = {}
    for key in ("bos_token", "eos_token"):
        token = settings.get(key) or ""
        special_tokens[key] = token["content"] if isinstance(token, dict) else token
    return ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source, special_tokens)
