"""Asks the model once, with no examples. Knobs add examples, reasoning, and a classifier that needs no model."""

from __future__ import annotations

import json
import math
from typing import Any, Literal

from answers import MAX_SHORT_ANSWER_WORDS, reader_for
from chats import instructions_of, is_chat, turns_of
from classifier import Classifier
from options import with_lettered_options
from reading import read_answer, read_choice, read_label, read_labels, without_thinking
from similarity import Index

# When the model is asked. Otherwise the answer comes from a classifier that is trained on the train examples.
ASK: Literal["always", "if_unsure", "never"] = "always"
SHOTS: Literal[0, 3, 5, 8, 32] = 0
CHOICE: Literal["fixed", "random", "similar"] = "fixed"
ORDER: Literal["best_first", "best_last"] = "best_first"
FORM: Literal["list", "chat"] = "list"
LIST_LABELS: bool = True
THINK: bool = False

# The tuner starts with these changes to the knobs.
TRY_FIRST = [
    {"ASK": "never"},
    {"SHOTS": 5, "CHOICE": "similar", "ORDER": "best_last", "FORM": "chat"},
    {"SHOTS": 8, "CHOICE": "similar", "ORDER": "best_last", "FORM": "chat", "ASK": "if_unsure"},
    {"SHOTS": 5, "CHOICE": "similar", "ORDER": "best_last", "THINK": True},
    {"SHOTS": 32, "CHOICE": "similar", "ORDER": "best_last"},
    {"THINK": True},
]

SURE_LEAD = 0.5  # The classifier is sure if its best label leads the next by this much.
MAX_TOKENS = 256  # A model may put some sentences around its answer.
MAX_CHARACTERS = 4000  # Only this much of a long example is shown.
MAX_SHOWN_CHARACTERS = 24_000  # No more examples are shown than fit in this.
MAX_OPEN_ENDED_TOKENS = 1024


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def shortened(value: Any) -> Any:
    """Cut the long texts in an example's input, so that a few documents do not fill the model's context."""
    if isinstance(value, dict):
        return {name: shortened(field) for name, field in value.items()}
    is_long = isinstance(value, str) and len(value) > MAX_CHARACTERS
    return f"{value[:MAX_CHARACTERS]} [...]" if is_long else value


def content_of(value: Any, files: list[str]) -> Any:
    """Return an input as a message's content. Its files go first, each after the name that the input has for it."""
    if not files:
        return text_of(value)
    parts = []
    for name in files:
        parts += [{"type": "text", "text": f"File {name}:"}, {"type": "file", "path": name}]
    is_only_files = value in (files, files[0])
    return parts if is_only_files else [*parts, {"type": "text", "text": text_of(value)}]


class Harness:
    def __init__(self, ctx: Any) -> None:
        self.ctx = ctx
        self.train = [example for example in ctx.train if example.target is not None]
        inputs = [example.input for example in self.train]
        answers = [self.shown_answer(example.target) for example in self.train]
        self.index = Index(inputs if ASK != "always" or (SHOTS and CHOICE == "similar") else [])
        self.classifier = Classifier(self.index, inputs, answers) if ASK != "always" and inputs else None
        targets = answers[:100]
        self.most_words = max((len(target.split()) for target in targets), default=math.inf)
        self.read_answer = reader_for(targets)
        self.cue = "Answer"
        if ctx.labels:
            self.cue = "Labels" if ctx.answer_type == "set" else "Label"

    def examples(self, episode: Any) -> list[tuple[Any, str]]:
        train = self.train
        count = min(SHOTS, len(train))
        if CHOICE == "similar":
            chosen = [train[position] for position in self.index.nearest(episode.input, count)]
        else:
            chosen = episode.rng.sample(train, count) if CHOICE == "random" else train[:count]
        pairs, room = [], MAX_SHOWN_CHARACTERS
        for example in chosen:
            room -= len(text_of(shortened(example.input))) + len(text_of(example.target))
            if room >= 0:
                pairs.append((example, self.shown_answer(example.target)))
        return pairs[::-1] if ORDER == "best_last" else pairs

    def shown_input(self, value: Any) -> Any:
        return with_lettered_options(value) if self.ctx.answer_type == "choice" else value

    def shown_answer(self, target: Any) -> str:
        if isinstance(target, list) and self.ctx.answer_type != "set":
            target = target[0]  # A question may have several accepted answers; one is enough to show.
        return text_of(target)

    def instruction(self, episode: Any) -> str:
        labels = self.ctx.labels
        listed = f" The labels are: {', '.join(labels)}." if labels and LIST_LABELS else ""
        task, wanted, note = "", "the answer", ""
        if self.ctx.answer_type == "choice":
            task, wanted, listed = "Answer the multiple-choice question. ", "the letter of the right option", ""
        elif self.ctx.answer_type == "set":
            wanted = f"all the {'labels that apply' if labels else 'items of the answer'}, as a JSON list"
            note = " If there are none, reply []."
        elif labels:
            task, wanted = f"Classify the {'input' if episode.files else 'text'}. ", "its label"
        if THINK:
            return f"{task}Think it through briefly. End with a line that has 'Answer:' and {wanted}.{note}{listed}"
        return f"{task}Reply with {wanted} only.{note}{listed}"

    def run(self, episode: Any) -> Any:
        if self.classifier is None:
            return self.ask(episode)
        guess, lead = self.classifier.predict(episode.input)
        self.ctx.log(guess=guess, lead=round(lead, 3))
        if ASK == "if_unsure" and lead < SURE_LEAD:
            answer = self.ask(episode)
            is_no_label = self.ctx.labels and self.ctx.answer_type is None and answer not in self.ctx.labels
            if answer is not None and not is_no_label:
                return answer
        return json.loads(guess) if self.ctx.answer_type == "set" else guess

    def ask(self, episode: Any) -> Any:
        if is_chat(episode.input):
            return self.continue_chat(episode)
        if self.ctx.train and not self.train:  # With no targets to imitate, the whole reply is graded.
            message = {"role": "user", "content": content_of(episode.input, episode.files)}
            return without_thinking(self.ctx.model([message], max_tokens=MAX_OPEN_ENDED_TOKENS).text)
        examples, question = self.examples(episode), self.shown_input(episode.input)
        turns: list[Any] = []
        if FORM == "chat" or episode.files or any(example.get("files") for example, _ in examples):
            for example, target in examples:
                turns += [content_of(self.shown_input(shortened(example.input)), example.get("files", [])), target]
            turns.append(content_of(question, episode.files))
        else:
            pairs = [(text_of(self.shown_input(shortened(example.input))), target) for example, target in examples]
            shown = "".join(f"Text: {text}\n{self.cue}: {target}\n\n" for text, target in pairs)
            turns.append(f"{shown}Text: {text_of(question)}\n{self.cue}:")
        messages = [{"role": "assistant" if i % 2 else "user", "content": text} for i, text in enumerate(turns)]
        is_long = self.train and not self.ctx.labels and self.most_words > MAX_TOKENS / 2
        max_tokens = MAX_OPEN_ENDED_TOKENS if is_long or THINK else MAX_TOKENS
        return self.read(self.ctx.model(messages, system=self.instruction(episode), max_tokens=max_tokens))

    def continue_chat(self, episode: Any) -> Any:
        """Give the assistant's next turn. Where the targets are whole replies, the whole reply is the answer."""
        messages = []
        for example, target in self.examples(episode):
            if is_chat(example.input):
                messages += [*turns_of(example.input), {"role": "assistant", "content": target}]
        messages += turns_of(episode.input)
        instructions = instructions_of(episode.input)
        if self.ctx.labels or self.most_words <= MAX_SHORT_ANSWER_WORDS:
            system = "\n\n".join([*instructions, self.instruction(episode)])
            max_tokens = MAX_OPEN_ENDED_TOKENS if THINK else MAX_TOKENS
            return self.read(self.ctx.model(messages, system=system, max_tokens=max_tokens))
        reply = self.ctx.model(messages, system="\n\n".join(instructions) or None, max_tokens=MAX_OPEN_ENDED_TOKENS)
        return without_thinking(reply.text)

    def read(self, reply: Any) -> Any:
        if self.ctx.answer_type == "choice":
            return read_choice(reply)
        if self.ctx.answer_type == "set":
            return read_labels(reply, self.ctx.labels)
        if self.ctx.labels:
            return read_label(reply, self.ctx.labels)
        return read_answer(reply, reasons_first=True) if THINK else self.read_answer(reply)
