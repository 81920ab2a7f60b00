"""A small chat model on this machine's CPUs, through CTranslate2."""

import json
import os
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import ctranslate2
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from metaharness.core.config import ModelConfig
from metaharness.core.errors import UserError
from metaharness.core.events import Listener
from metaharness.core.records import Json
from metaharness.models.base import RefusedRequestError, Reply, Request, Thread, Usage
from metaharness.models.batching import Batcher, Ticket
from metaharness.models.weights import converted, fetch

_KEPT_TOKENS = 16_384
_BATCH_CALLS, _BATCH_TOKENS = 8, 2048  # beyond them, a batch takes much longer than one call, and saves little


@dataclass(frozen=True)
class _Call:
    """`opening` is the length of the prompt's first turn, and `keep` whether its computed state is kept."""

    prompt: list[str]
    opening: int
    keep: bool
    temperature: float
    stops: list[str]
    limit: int
    made: list[int] = field(default_factory=list)


class LocalModel:
    """Only prompts of one length share a batch. Others are rounded differently, and so change each other's replies."""

    def __init__(self, config: ModelConfig, project: Path, emit: Listener) -> None:
        folder, revision = fetch(config.name, project, emit)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.identity = f"local {config.name} at {revision}"
        self.slots = min(cores, 16)
        self._generator = ctranslate2.Generator(
            str(converted(folder, revision, emit)), inter_threads=self.slots, intra_threads=1
        )
        self._tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
        settings: dict[str, Json] = {}
        for name in ("config", "generation_config", "tokenizer_config"):
            if (path := folder / f"{name}.json").exists():
                settings |= json.loads(path.read_bytes())
        if (path := folder / "chat_template.jinja").exists():
            settings["chat_template"] = path.read_text()
        if not isinstance(settings.get("chat_template"), str):
            raise UserError(f"the model {config.name} has no chat template", "Use an instruction-tuned model.")
        marks = {name: settings.get(name) or "" for name in ("bos_token", "eos_token")}
        self._template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(
            settings["chat_template"],
            {name: mark["content"] if isinstance(mark, dict) else mark for name, mark in marks.items()},
        )
        ends = settings["eos_token_id"]
        self._ends: list[int] = ends if isinstance(ends, list) else [ends]
        self._context: int = settings["max_position_embeddings"]
        self._batcher = Batcher(self.slots, self._generate)
        self._seen: set[int] = set()
        self._kept: set[int] = set()
        # CTranslate2 never evicts a kept opening, and each slot keeps its own copy.
        self._room = _KEPT_TOKENS // self.slots

    def _prompt(self, request: Request) -> list[str]:
        if request.tools:
            raise RefusedRequestError("the local model takes no tools")
        messages = [message.model_dump(include={"role", "content"}) for message in request.conversation]
        try:
            text = self._template.render(messages=messages, add_generation_prompt=True)
        except TemplateError as error:
            raise RefusedRequestError(f"the model's chat template refused the messages: {error}") from None
        ids = self._tokenizer.encode(text[: self._context * 100], add_special_tokens=False).ids
        if len(ids) >= self._context or len(text) > self._context * 100:
            raise RefusedRequestError(f"the prompt is too long: the model takes {self._context} tokens")
        return [self._tokenizer.id_to_token(token) or "" for token in ids]

    def input_bound(self, request: Request, thread: Thread) -> int:
        return len(self._prompt(request))

    async def complete(self, request: Request, thread: Thread) -> Reply:
        return await (await self.queue(request))

    async def queue(self, request: Request) -> Awaitable[Reply]:
        prompt = self._prompt(request)
        opening, keep = self._opening(prompt)
        stops, limit = [stop for stop in request.stop if stop], min(request.max_tokens, self._context - len(prompt))
        call = _Call(prompt, len(opening), keep, request.temperature or 0, stops, limit)
        most = max(1, min(_BATCH_CALLS, _BATCH_TOKENS // len(prompt)))
        return await self._batcher.enter(Ticket(call, (tuple(opening), len(prompt), call.temperature), most))

    def _opening(self, prompt: list[str]) -> tuple[list[str], bool]:
        """The prompt's first turn, mostly a system prompt, and whether to keep its computed state.

        The prompt is split there whether or not the state is kept, so keeping it changes no reply.
        """
        ends = [self._tokenizer.id_to_token(token) for token in self._ends]
        length = next((index for index, token in enumerate(prompt[:-2], 1) if token in ends), 0)
        key = hash(tuple(prompt[:length]))
        if key in self._seen and key not in self._kept and self._room >= length:
            self._kept.add(key)
            self._room -= length
        self._seen.add(key)
        return prompt[:length], key in self._kept

    def _generate(self, batch: Sequence[Ticket[_Call]]) -> None:
        first = batch[0].call

        def finished(step: Json) -> bool:
            ticket = batch[step.batch_id]
            (call := ticket.call).made.append(step.token_id)
            stopped = any(stop in self._tokenizer.decode(call.made) for stop in call.stops)
            if ended := bool(step.is_last or stopped or len(call.made) >= call.limit):
                ticket.answer(self._reply(call))
            return ended or ticket.reply.cancelled()

        self._generator.generate_batch(
            [ticket.call.prompt[first.opening :] for ticket in batch],
            static_prompt=first.prompt[: first.opening] or None,
            cache_static_prompt=any(ticket.call.keep for ticket in batch),
            max_length=max(ticket.call.limit for ticket in batch),
            include_prompt_in_result=False,
            end_token=self._ends,
            sampling_topk=0 if first.temperature else 1,  # 0 samples from every token; 1 is greedy
            sampling_temperature=first.temperature or 1,
            callback=finished,
        )

    def _reply(self, call: _Call) -> Reply:
        text = whole = self._tokenizer.decode(call.made)
        for stop in call.stops:
            text = text.partition(stop)[0]
        cut_short = len(call.made) >= call.limit and call.made[-1] not in self._ends and text == whole
        usage = Usage(input_tokens=len(call.prompt), output_tokens=len(call.made))
        return Reply(text=text, stop_reason="length" if cut_short else "stop", usage=usage)

    async def close(self) -> None:
        """The weights are freed with the object."""
