"""The one owner of the budget. Every paid call and every episode is admitted here first."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from metaharness.archive.store import Archive
from metaharness.core.config import BudgetConfig
from metaharness.core.errors import BudgetExhaustedError
from metaharness.core.records import SEALED, Charge, Cost, Role, Tick

LIMITS = ("usd", "tokens", "episodes", "time")
_TICK_SECONDS = 2
TICKED = ("smoke", "train")  # these may run an episode many times, and leave one result or none
_bill: ContextVar[list[Cost] | None] = ContextVar("bill", default=None)


def _add_to_bill(cost: Cost) -> None:
    if (bill := _bill.get()) is not None:
        bill.append(cost)


@dataclass(frozen=True)
class Amounts:
    usd: float = 0
    tokens: float = 0
    episodes: float = 0
    time: float = 0

    @classmethod
    def of(cls, cost: Cost) -> "Amounts":
        return cls(usd=cost.usd or 0, tokens=cost.tokens)

    def __add__(self, other: "Amounts") -> "Amounts":
        return Amounts(
            self.usd + other.usd, self.tokens + other.tokens, self.episodes + other.episodes, self.time + other.time
        )

    def __mul__(self, factor: float) -> "Amounts":
        return Amounts(self.usd * factor, self.tokens * factor, self.episodes * factor, self.time * factor)


class Budget:
    """Totals over the project's life. `kept` is out of reach for every role but `heldout`.

    `spared` is out of a proposer's reach too.
    """

    def __init__(self, limits: BudgetConfig, archive: Archive) -> None:
        self.limits = limits
        self.kept = self.spared = Amounts()
        self._journal = archive.spend
        self._next_id, self.unpriced = 1, False
        self._unsettled: dict[int, Charge] = {}  # of earlier commands
        # The last call of a stage needs room for its worst case, however little it comes to.
        self.headroom = Amounts()
        self._judged = Amounts()  # with a call as an episode
        self._spent = self._on_record(archive.spend) + Amounts(episodes=archive.all_results.scored)
        self._ticked = time.monotonic()
        self._in_flight: dict[int, Amounts] = {}
        self._settlement = asyncio.Event()

    def _on_record(self, entries: Iterable[Charge | Tick]) -> Amounts:
        usd = tokens = episodes = seconds = 0.0
        for entry in entries:
            if isinstance(entry, Tick):
                episodes, seconds = episodes + entry.episodes, seconds + entry.seconds
            elif entry.settled:
                self._unsettled.pop(entry.id, None)
                usd, tokens = usd + (entry.cost.usd or 0), tokens + entry.cost.tokens
                self.unpriced |= entry.cost.usd is None
                self._note_judging(entry, entry.cost)
            else:
                self._unsettled[entry.id], self._next_id = entry, max(self._next_id, entry.id + 1)
                self._note_size(entry)
        self.unpriced |= any(charge.cost.usd is None for charge in self._unsettled.values())
        return sum((Amounts.of(c.cost) for c in self._unsettled.values()), Amounts(usd, tokens, episodes, seconds))

    @property
    def spent(self) -> Amounts:
        """With calls in flight at their worst case."""
        return self._spent + Amounts(time=time.monotonic() - self._ticked)

    @property
    def settled(self) -> Amounts:
        """Without calls in flight."""
        return self.spent + sum(self._in_flight.values(), Amounts()) * -1

    def left(self, limit: str, role: Role) -> float:
        cap: float | None = getattr(self.limits, limit)
        if cap is None:
            return float("inf")
        kept = 0 if role in SEALED else getattr(self.kept, limit)
        spared = getattr(self.spared, limit) if role in ("proposer", "smoke") else 0
        return float(cap - getattr(self.spent, limit) - kept - spared)

    def short_of(self, need: Amounts, role: Role) -> str | None:
        """The first limit that `need` would break."""
        return next((n for n in LIMITS if getattr(need, n) and getattr(need, n) > self.left(n, role)), None)

    def require(self, need: Amounts, role: Role) -> None:
        if limit := self.short_of(need, role):
            raise BudgetExhaustedError(limit, kept_back=role not in SEALED and getattr(self.kept, limit) > 0)

    async def reserve(self, role: Role, model: str, worst: Cost, *, judging: bool = False) -> Charge:
        """Journal a call's worst case, waiting for calls in flight to settle if only they are in the way."""
        while self._in_flight and self.short_of(Amounts.of(worst), role):
            await self._settlement.wait()
        self.require(Amounts.of(worst), role)
        charge = Charge(id=self._next_id, role="judge" if judging else role, model=model, cost=worst, settled=False)
        self._journal.write(charge)
        self._next_id += 1
        self._in_flight[charge.id] = Amounts.of(worst)
        self._spent += Amounts.of(worst)
        self.unpriced |= worst.usd is None
        self._note_size(charge)
        try:
            await self._journal.synced()
        except BaseException:
            self.settle(charge, Cost())  # it will not be sent
            raise
        return charge

    def _note_size(self, reservation: Charge) -> None:
        if reservation.role in ("search", "judge"):
            size = Amounts.of(reservation.cost)
            self.headroom = Amounts(max(self.headroom.usd, size.usd), max(self.headroom.tokens, size.tokens))

    def _note_judging(self, charge: Charge, cost: Cost) -> None:
        if charge.role == "judge" and cost.tokens:
            self._judged += Amounts.of(cost) + Amounts(episodes=1)

    @property
    def judging(self) -> Amounts:
        """What it has cost to judge an answer, on average."""
        return Amounts(self._judged.usd, self._judged.tokens) * (1 / (self._judged.episodes or 1))

    def settle(self, reservation: Charge, cost: Cost | None) -> None:
        """`cost` is None where we cannot know what was billed; then the worst case stands."""
        del self._in_flight[reservation.id]
        self._settlement.set()
        self._settlement = asyncio.Event()
        _add_to_bill(reservation.cost if cost is None else cost)
        if cost is not None:
            self._correct(reservation, cost)

    def _correct(self, reservation: Charge, cost: Cost) -> None:
        # With the next reservation or tick, it is synced too. Until then a power cut leaves the worst case.
        self._journal.write(reservation.model_copy(update={"cost": cost, "settled": True}))
        self._note_judging(reservation, cost)
        self._spent += Amounts.of(cost) + Amounts.of(reservation.cost) * -1

    def reuse(self, charge: int | None, cost: Cost) -> None:
        """A kept reply is used again. If its command was killed before it settled, this does."""
        _add_to_bill(cost)
        if reservation := self._unsettled.pop(charge or 0, None):
            self._correct(reservation, cost)

    def start_episode(self, role: Role) -> None:
        self.require(Amounts(episodes=1), role)
        self._spent += Amounts(episodes=1)
        if role in TICKED:
            self._journal.append(Tick(episodes=1))

    def refund_episode(self, role: Role) -> None:
        """For an episode that got no score, and so will be run again."""
        if role not in TICKED:
            self._spent += Amounts(episodes=-1)

    @contextmanager
    def billing(self) -> Iterator[list[Cost]]:
        """The calls of this block and its tasks, reused ones included, whatever else runs meanwhile."""
        token = _bill.set(bill := list[Cost]())
        try:
            yield bill
        finally:
            _bill.reset(token)

    def tick(self, *, force: bool = False) -> None:
        """Put the running time on record, at most every few seconds."""
        now = time.monotonic()
        if force or now - self._ticked >= _TICK_SECONDS:
            self._journal.append(Tick(seconds=round(now - self._ticked, 3)))
            self._spent += Amounts(time=now - self._ticked)
            self._ticked = now

    @asynccontextmanager
    async def deadline(self, role: Role) -> AsyncIterator[None]:
        """Cancel the block when its role's time is up. The moment moves as `kept` does."""

        async def watch() -> None:
            while self.left("time", role) > 0:
                await asyncio.sleep(0.1)
            timeout.reschedule(0)

        if self.left("time", role) <= 0:
            raise BudgetExhaustedError("time")
        try:
            async with asyncio.timeout(None) as timeout:
                watcher = asyncio.create_task(watch())
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            if timeout.expired():
                raise BudgetExhaustedError("time") from None
            raise
