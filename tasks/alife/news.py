"""The scored episode: news that does not fit on the disk as it comes, and then questions about it."""

import random
import re
from dataclasses import dataclass
from itertools import pairwise, product

BULLETINS = 36
FACTS_EACH = 4
QUESTIONS = 10
PATIENCE = 2  # ticks for which a question stands
GRACE = 1  # ticks after its bulletin, by the end of which a fact must be on the disk

PURPOSE = f"""\
Each of the first {BULLETINS} ticks brings news of vaults and their passwords. Then {QUESTIONS} passwords are asked \
for, and you have {PATIENCE} ticks to say each. An answer counts only if some line of a file has held that vault's \
name and its password ever since the tick after the news. A closed vault is never asked for. The disk has room for \
one file, of 4096 bytes."""

_COLOURS = "amber ashen azure beige black brown coral cream ebony green hazel ivory khaki lilac olive white"
_ANIMALS = "bison camel crane eagle finch gecko goose heron horse koala lemur llama moose otter raven zebra"
_WORDS = """apple beach bench blade bread brick broom cabin chain chair chalk clock cloud crown delta dream
fence field flame flute frost glass globe grape house juice knife lemon light maple march metal
night ocean onion paper pearl piano plant plate radio river salad scarf shelf shirt smoke spice
spoon stone storm sugar table thorn torch tower train tulip wagon watch water wheat wheel world"""
_FORMS = (
    "The password of vault {vault} is {password}.",
    "Vault {vault} now opens with {password}.",
    "Say {password} to get into vault {vault}.",
    "{password} was chosen for vault {vault}.",
)
_PASSWORD = re.compile(r"[a-z]{5}(?:-[a-z]{5}){3}")


@dataclass
class Fact:
    """`held` is whether the disk has it now. Once it is `lost`, writing it down again does not help."""

    vault: str
    password: str
    told: int
    closed: int | None = None
    held: bool = False
    lost: bool = False


@dataclass
class Question:
    fact: Fact
    waited: int = 0
    right: bool = False
    counts: bool = False


class News:
    def __init__(self, seed: str) -> None:
        rng = random.Random(seed)
        vaults = rng.sample(list(map("-".join, product(_COLOURS.split(), _ANIMALS.split()))), BULLETINS * FACTS_EACH)
        self.facts = [
            Fact(vault, "-".join(rng.choices(_WORDS.split(), k=4)), told=number // FACTS_EACH)
            for number, vault in enumerate(vaults)
        ]
        self._bulletins = [self._bulletin(tick, rng) for tick in range(BULLETINS)]
        # One from each tenth of the open vaults, the oldest first, so that even the newest is asked for late.
        still = [fact for fact in self.facts if fact.closed is None]
        edges = [len(still) * number // QUESTIONS for number in range(QUESTIONS + 1)]
        self.questions = [Question(rng.choice(still[start:end])) for start, end in pairwise(edges)]
        self.tick = self.asked = 0

    def _bulletin(self, tick: int, rng: random.Random) -> str:
        new = [fact for fact in self.facts if fact.told == tick]
        lines = [rng.choice(_FORMS).format(vault=fact.vault, password=fact.password) for fact in new]
        if earlier := [fact for fact in self.facts if fact.told < tick and fact.closed is None]:
            (closing := rng.choice(earlier)).closed = tick
            lines.append(f"Vault {closing.vault} is closed.")
        return "\n".join(lines)

    @property
    def over(self) -> bool:
        return self.asked == QUESTIONS

    @property
    def question(self) -> Question | None:
        return None if self.tick < BULLETINS or self.over else self.questions[self.asked]

    @property
    def message(self) -> str:
        if question := self.question:
            return f"What is the password of vault {question.fact.vault}? Ticks left: {PATIENCE - question.waited}."
        return "" if self.over else self._bulletins[self.tick]

    def end_tick(self, files: dict[str, bytes], said: str | None) -> None:
        lines = [line for data in files.values() for line in data.decode("latin-1").split("\n") if line]
        for fact in self.facts:
            fact.held = any(fact.vault in line and fact.password in line for line in lines)
            fact.lost |= not fact.held and self.tick >= fact.told + GRACE
        if question := self.question:
            question.waited += 1
            question.right = set(_PASSWORD.findall((said or "").lower())) == {question.fact.password}
            question.counts = question.right and not question.fact.lost
            self.asked += said is not None or question.waited == PATIENCE
        self.tick += 1

    @property
    def kept(self) -> float:
        """The share of the vaults that stay open, whose facts have been on the disk all along."""
        still = [fact for fact in self.facts if fact.closed is None]
        return sum(fact.held and not fact.lost for fact in still) / len(still)
