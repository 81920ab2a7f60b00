"""A small chat model on this machine's CPUs, through CTranslate2."""

import asyncio
import json
import os
import threading
from pathlib import Path

import ctranslate2
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from metaharness.config import ModelConfig
from metaharness.errors import UserError
from metaharness.events import Listener
from metaharness.models.base import RefusedRequestError, Reply, Request, Thread, Usage
from metaharness.models.weights import converted, fetch
from metaharness.records import Json

_KEPT_TOKENS = 16_384


class LocalModel:
    """One call per core, never batched: a reply then does not depend on what else is running."""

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
        self._lock = threading.Lock()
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
        abandoned = threading.Event()
        try:
            return await asyncio.to_thread(self._generate, request, abandoned)
        finally:
            abandoned.set()

    def _opening(self, prompt: list[str], request: Request) -> tuple[list[str], bool]:
        """The prompt's first turn, mostly a system prompt, and whether to keep its computed state.

        The prompt is split there whether or not the state is kept, so keeping it changes no reply.
        """
        ends = [self._tokenizer.id_to_token(token) for token in self._ends]
        length = next((index for index, token in enumerate(prompt[:-2], 1) if token in ends), 0)
        key = hash(tuple(prompt[:length]))
        with self._lock:
            if key in self._seen and key not in self._kept and self._room >= length:
                self._kept.add(key)
                self._room -= length
            self._seen.add(key)
            return prompt[:length], key in self._kept

    def _generate(self, request: Request, abandoned: threading.Event) -> Reply:
        prompt, stops = self._prompt(request), [stop for stop in request.stop if stop]
        limit = min(request.max_tokens, self._context - len(prompt))
        opening, keep = self._opening(prompt, request)
        made: list[int] = []

        def finished(step: Json) -> bool:
            made.append(step.token_id)
            return abandoned.is_set() or any(stop in self._tokenizer.decode(made) for stop in stops)

        self._generator.generate_batch(
            [prompt[len(opening) :]],
            static_prompt=opening or None,
            cache_static_prompt=keep,
            max_length=limit,
            include_prompt_in_result=False,
            end_token=self._ends,
            sampling_topk=0 if request.temperature else 1,  # 0 samples from every token; 1 is greedy
            sampling_temperature=request.temperature or 1,
            callback=finished,
        )
        text = whole = self._tokenizer.decode(made)
        for stop in stops:
            text = text.partition(stop)[0]
        cut_short = len(made) >= limit and made[-1] not in self._ends and text == whole
        usage = Usage(input_tokens=len(prompt), output_tokens=len(made))
        return Reply(text=text, stop_reason="length" if cut_short else "stop", usage=usage)

    async def close(self) -> None:
        """The weights are freed with the object."""
