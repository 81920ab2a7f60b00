"""What the rest of a search will cost, judged by what its episodes have cost so far."""

from collections.abc import Sequence

from metaharness.core.errors import UserError
from metaharness.core.records import Candidate
from metaharness.evaluation.bench import Bench, Setting
from metaharness.evaluation.evaluator import missing
from metaharness.evaluation.runner import SMOKE_EPISODES
from metaharness.models.budget import LIMITS, Amounts
from metaharness.promotion.heldout import incumbent
from metaharness.search.finalists import finalists, shortlist

_MARGIN = 1.25  # held-out episodes may cost more than search episodes did
_NEWS = 1.05  # working out the reserve after every episode would take quadratic time
_CLOSING_SECONDS = 1  # to remove a sandbox, and to decide


def per_episode(bench: Bench, candidate: Candidate) -> Amounts:
    totals, standing = bench.archive.totals(candidate), bench.archive.standing(candidate)
    lanes = min(bench.config.search.concurrency, bench.gateway.model.slots if bench.gateway else 1024)
    pace = max(standing.pace if standing else 0, totals.seconds / lanes)  # the cache may have set the pace
    return Amounts(usd=totals.usd or 0, tokens=totals.tokens, episodes=1, time=pace) + bench.budget.judging


def _cost(bench: Bench, like: Candidate, runs: int, margin: float = 1) -> Amounts:
    """Of building a candidate like this one, and running it `runs` times."""
    standing, each = bench.archive.standing(like), per_episode(bench, like) * margin
    start = (standing.start if standing else 0) * margin + _CLOSING_SECONDS
    return Amounts(each.usd * runs, each.tokens * runs, runs, each.time * runs + start) if runs else Amounts()


def _transfer(bench: Bench, like: Candidate) -> Amounts:
    """Of teaching a candidate like this one the datasets that are held back, and running it on them."""
    if not (held := [splits.items for splits in bench.splits.transfer.values()]):
        return Amounts()
    runs = sum(len(items["heldout"]) for items in held) * bench.config.search.trials
    lessons = bench.archive.results(like, "train").values()
    learning = Amounts.of(bench.archive.setup_cost(like)) + Amounts(0, 0, len(lessons), sum(r.seconds for r in lessons))
    share = sum(len(items["train"]) for items in held) / (len(bench.splits.items["train"]) or 1)
    return _cost(bench, like, runs, _MARGIN) + learning * share * _MARGIN


def affordable(bench: Bench, candidates: Sequence[Candidate]) -> tuple[list[Candidate], str | None]:
    """Those of `candidates` that can meet held-out beside the incumbent, and the limit that stops the others."""
    need, *costs = (_cost(bench, c, len(missing(bench, c, "heldout"))) for c in (incumbent(bench.archive), *candidates))
    chosen, obstacle = [], None
    for candidate, cost in zip(candidates, costs, strict=True):
        if limit := bench.budget.short_of(need + cost, "heldout"):
            obstacle = limit
        else:
            chosen.append(candidate)
            need += cost
    return chosen, obstacle


def _dearest(needs: list[Amounts], count: int) -> Amounts:
    return Amounts(*(sum(sorted(getattr(need, limit) for need in needs)[-count:]) for limit in LIMITS))


class Forecast:
    """Made anew whenever a candidate has been judged. A newcomer is taken to be like the best so far."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        archive = bench.archive
        self._incumbent, *self._finalists = (
            _cost(bench, candidate, len(missing(bench, candidate, "heldout")), _MARGIN)
            for candidate in (incumbent(archive), *finalists(bench))
        )
        listed = shortlist(bench) if bench.runs("selection") else []
        selections = [_cost(bench, c, len(missing(bench, c, "selection")), _MARGIN) for c in listed]
        self._incumbent += selections[0] if selections else Amounts()
        self._listed = selections[1:]
        self._seen = 0  # of the newcomer's runs, when the reserve was last worked out
        self._typical = archive.find("best")
        self.evaluation = _cost(bench, self._typical, len(bench.runs("search")))

    def keep_back(self, newcomer: Candidate | None = None) -> None:
        """Set the held-out stage aside, as it will be if the next candidate becomes a finalist too."""
        bench = self._bench
        done = (
            len(bench.archive.all_results.get((bench.archive.study.id, newcomer.tree, "search"), ())) if newcomer else 0
        )
        if done and self._seen >= SMOKE_EPISODES and done < self._seen * _NEWS:
            return
        self._seen, known = done, done >= SMOKE_EPISODES
        like = newcomer if newcomer and known else self._typical
        contenders = [*self._finalists, _cost(bench, like, len(bench.runs("heldout")), _MARGIN)]
        listed, search = [*self._listed, _cost(bench, like, len(bench.runs("selection")), _MARGIN)], bench.config.search
        stages = _dearest(contenders, search.finalists) + _dearest(listed, search.shortlist)
        stages += _transfer(bench, like) + _transfer(bench, bench.archive.find("seed"))
        bench.budget.kept = self._incumbent + stages + bench.budget.headroom

    def candidates_left(self) -> tuple[float, str]:
        """How many more evaluations fit beside what is kept back, and the limit that says so."""
        budget, each = self._bench.budget, self.evaluation
        return min((budget.left(name, "search") / getattr(each, name), name) for name in LIMITS if getattr(each, name))


def refuse_hopeless_budget(setting: Setting) -> None:
    limits, search, heldout = setting.budget.limits, len(setting.runs("search")), len(setting.runs("heldout"))
    heldout += len(setting.runs("selection"))
    heldout += (
        sum(len(part.items["heldout"]) for part in setting.splits.transfer.values()) * setting.config.search.trials
    )
    least = (len(setting.config.harness.paths) + 1) * search + 2 * heldout
    if (
        limits.episodes is not None
        and limits.episodes < least
        and limits.candidates != 0
        and not setting.archive.proposed
    ):
        problem = f"a budget of {limits.episodes} episodes cannot compare even one proposal with the seed"
        fix = f"Each runs {search} search and {heldout} held-out episodes: allow {least}, or lower `sizes`."
        raise UserError(problem, fix)
