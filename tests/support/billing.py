"""A server that bills at real prices, with scripts for a coding agent and for a harness's model.

The agent reads for a varying number of turns, so that its context grows, and then writes proposals of varying cost and
quality. Told that the budget is short, it stops reading, though not always at once.
"""

import json
import random
import re
from collections import defaultdict
from dataclasses import dataclass, replace

import genai_prices

from support.project import COLOURS
from support.server import Asked, ModelServer, Say

_BYTES_PER_TOKEN = 3.7
_CACHE_MISS_CHANCE = 0.03  # An entry of the prompt cache may have expired.
_MIN_CACHED_TOKENS = 1024
_WORDS = 'the {"trace": "shows"} that a model answered wrongly, '


def text_of_tokens(count):
    """Return lines that come to about `count` tokens. Those of two different counts are different."""
    lines = round(count * _BYTES_PER_TOKEN / (len(_WORDS) + 12))
    return "".join(f"{_WORDS}{count} {number}\n" for number in range(lines))


def _tokens_in(value):
    return int(len(json.dumps(value)) / _BYTES_PER_TOKEN)


class BillingServer(ModelServer):
    """Serves the model `name`, and caches the prompts of conversations.

    `script` takes an Asked, and returns a Say with the number of tokens that the model thinks for. `bill` has the
    dollars charged, by the number of the iteration that asked, or under None for a harness.
    """

    def __init__(self, provider, name, script):
        super().__init__(script, strict=False)
        self.provider = provider
        self.name = name
        self.bill = defaultdict(float)
        self._cached = {}  # The turns and the tokens of each iteration's latest prompt.

    def table(self):
        return self.settings(self.provider, name=self.name)

    def answer(self, dialect, body, key, headers=()):
        with self._lock:
            asked = Asked(body, key, dialect.turns(body))
            say, thinking_tokens = self.script(asked)
            limit = body.get("max_tokens") or body.get("max_output_tokens") or body["max_completion_tokens"]
            output_tokens = thinking_tokens + _tokens_in([say.text, say.calls])
            if output_tokens > limit:
                say, output_tokens = Say("I will", cut_off=True), limit
            input_tokens = _tokens_in([body.get(part) for part in ("system", "messages", "input", "tools")])
            say = self._with_cache_use(say, asked, input_tokens)
            usage = genai_prices.Usage(
                input_tokens=input_tokens,
                output_tokens=output_tokens,
                cache_read_tokens=say.cached,
                cache_write_tokens=say.written,
            )
            price = genai_prices.calc_price(usage, self.name, provider_id=self.provider)
            self.bill[iteration_of(asked)] += float(price.total_price)
            return say, dialect.reply(say, self._ids, input_tokens, output_tokens)

    def _with_cache_use(self, say, asked, input_tokens):
        iteration = iteration_of(asked)
        if iteration is None or input_tokens < _MIN_CACHED_TOKENS:
            return say
        turns, tokens = self._cached.get(iteration, ([], 0))
        self._cached[iteration] = asked.turns, input_tokens
        has_expired = random.Random(f"{iteration} {asked.step}").random() < _CACHE_MISS_CHANCE
        cached = min(tokens, input_tokens) if asked.turns[: len(turns)] == turns and not has_expired else 0
        return replace(say, cached=cached, written=input_tokens - cached if self.provider == "anthropic" else 0)


def iteration_of(asked):
    match = re.match(r"# Brief: iteration (\d+)", asked.brief)
    return int(match[1]) if match else None


def harness_source(prompt_tokens, skill):
    """Return a harness that sends about `prompt_tokens`, and that `answer_by_skill` answers rightly at that rate."""
    return f"""
class Harness:
    def __init__(self, ctx):
        self.ctx = ctx

    def run(self, episode):
        examples = "example " * int({prompt_tokens} * {_BYTES_PER_TOKEN} / 8 * episode.rng.uniform(0.6, 1.4))
        return self.ctx.model(f"{skill} {{examples}}\\n{{episode.input}}", max_tokens=1024).text
"""


def answer_by_skill(asked):
    skill, *_, number, _, label = "".join(text for _, text in asked.turns).split()
    chance = random.Random(number)
    answer = label if chance.random() < float(skill) else COLOURS[COLOURS.index(label) - 1]
    return Say(answer), chance.randint(5, 100)


@dataclass
class _Work:
    """What the agent still means to do in one iteration."""

    chance: random.Random
    reading_turns: int
    proposals: list
    is_hurried: bool = False
    last_written: str | None = None


class ScriptedAgent:
    """`reading_turns` is the range of turns for which it reads. `prompt_tokens` is what the seed sends."""

    def __init__(self, seed, reading_turns, prompt_tokens):
        self._seed = seed
        self._reading_turns = reading_turns
        self._prompt_tokens = prompt_tokens
        self._work = {}

    def __call__(self, asked):
        iteration = iteration_of(asked)
        if iteration not in self._work:
            self._work[iteration] = self._plan(iteration, asked.brief)
        work = self._work[iteration]
        chance = work.chance
        news = " ".join([*asked.results, asked.prompt]) if asked.step else ""
        if "budget" in news and not work.is_hurried:
            work.is_hurried = True
            work.reading_turns = min(work.reading_turns, chance.choice([0, 0, 1]))
        if "cut off" in news and work.last_written:
            work.proposals.append(work.last_written)
        work.last_written = None

        thinking_tokens = int(chance.lognormvariate(5.8, 0.8))
        if work.reading_turns:
            work.reading_turns -= 1
            return Say(
                "Let me look.", [self._read(chance) for _ in range(chance.choice([1, 1, 2, 3]))]
            ), thinking_tokens
        if not work.proposals:
            return Say("The proposals are written."), thinking_tokens
        work.last_written = work.proposals.pop()
        name = f"idea-{iteration}-{len(work.proposals)}"
        comment = text_of_tokens(chance.randint(500, 2500))
        source = f"'''{comment}'''{work.last_written}"
        calls = [("write", {"path": f"proposals/{name}/harness.py", "content": source})]
        if chance.random() < 0.5:
            calls.append(("smoke", {"name": name}))
        return Say("Here is an idea.", calls), thinking_tokens

    def _plan(self, iteration, brief):
        chance = random.Random(f"{self._seed} {iteration}")
        wanted = re.search(r"up to (\d+) proposals", brief)
        proposals = []
        for _ in range(int(wanted[1]) if wanted else 1):
            tokens = int(self._prompt_tokens * chance.uniform(0.7, 1.8))
            skill = min(0.95, 0.5 + 0.04 * iteration + chance.uniform(-0.15, 0.15))
            proposals.append(harness_source(tokens, round(skill, 3)))
        return _Work(chance, chance.randint(*self._reading_turns), proposals)

    def _read(self, chance):
        first = chance.randrange(10**6)
        lines = chance.randint(15, 220)
        return "run", {"command": f"seq -f '{_WORDS}%.0f' {first} {first + lines}"}
