"""Which candidates are worth a look at held-out."""

from collections.abc import Sequence

from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.core.records import Candidate, Look, Rule, Split, Totals
from metaharness.evaluation.bench import Setting
from metaharness.promotion.activation import was_rolled_back
from metaharness.promotion.guards import broken_guards, is_thrifty
from metaharness.promotion.heldout import incumbent
from metaharness.search.frontier import frontier, objectives_of

_ENOUGH_NEW = 0.1  # of the held-out episodes; with fewer new ones, a second look would tell what the first did
_TIE = 1e-9  # equal means can differ by this, as they are summed in another order


def obstacle(archive: Archive, config: Config, candidate: Candidate) -> str:
    """Why a candidate is passed over as a finalist, if it is. It must not crowd out those that can be promoted."""
    return _obstacle(archive, config.promotion.rule, incumbent(archive), candidate)


def _obstacle(archive: Archive, rule: Rule, holder: Candidate, candidate: Candidate) -> str:
    if candidate.id == holder.id:
        return ""
    if memorised := archive.memorised(candidate):
        return f"it has memorised episodes: {memorised}"
    broken = rule.guards and broken_guards(rule, archive.totals(candidate), archive.totals(holder))
    return f"on search it breaks a guard: {broken}" if broken else ""


def _eligible(archive: Archive, config: Config) -> list[Candidate]:
    rule, holder = config.promotion.rule, incumbent(archive)
    return [
        candidate
        for candidate in archive.in_study("evaluated")
        if candidate == holder or not (_obstacle(archive, rule, holder, candidate) or archive.is_superseded(candidate))
    ]


def shortlist(setting: Setting) -> list[Candidate]:
    """Those that meet the selection split: the incumbent, the would-be finalists, and the best on search."""
    archive, holder = setting.archive, incumbent(setting.archive)
    ranked = sorted(
        _eligible(archive, setting.config), key=lambda candidate: -archive.rank_score(archive.totals(candidate))
    )
    others = {c.id: c for c in (*_top(setting, ranked, "search"), *ranked) if c != holder}
    return [holder, *list(others.values())[: setting.config.search.shortlist]]


def _standing_looks(archive: Archive) -> list[Look]:
    """This study's looks, since an incumbent was last carried into it: earlier verdicts were against another."""
    carried = [r.after_look for r in archive.activations if r.study == archive.study.id and r.how == "carried"]
    return [look for look in archive.looks if look.number > max(carried, default=0)]


def _could_tell_more(setting: Setting, look: Look) -> bool:
    """Whether another look could tell more than this one did: it would have more trials, or enough new episodes."""
    if look.episodes == setting.heldout_runs:
        return False
    items, used = setting.splits.items["heldout"], setting.archive.marks_of(look)
    unused = sum(item.marks.isdisjoint(used) for item in items)
    return setting.config.search.trials > look.trials or unused >= _ENOUGH_NEW * len(items)


def _judged(setting: Setting) -> set[str]:
    """An inconclusive verdict stands only until there is more to learn."""
    judged = set[str]()
    for look in _standing_looks(setting.archive):
        could_tell_more = _could_tell_more(setting, look)
        judged |= {
            verdict.candidate for verdict in look.verdicts if verdict.verdict != "inconclusive" or not could_tell_more
        }
    return judged


def _top(setting: Setting, among: Sequence[Candidate], split: Split) -> list[Candidate]:
    """Return the frontier's best candidates, and the seed if it is ahead of the incumbent.

    Candidates that have a verdict keep their places, or repeating the command would work down the whole frontier.
    """
    archive, config = setting.archive, setting.config
    holder, judged, seed = incumbent(archive), _judged(setting), archive.find("seed")
    front = frontier(archive, objectives_of(config), among, split)
    top = [c for c in front if c != holder or c.id in judged][: config.search.finalists]
    if seed in among and seed not in top and leads(archive, archive.totals(seed, split), archive.totals(holder, split)):
        top.append(seed)
    return top


def leads(archive: Archive, ours: Totals, theirs: Totals) -> bool:
    return archive.rank_score(ours) > archive.rank_score(theirs) + _TIE


def finalists(setting: Setting, split: Split = "search") -> list[Candidate]:
    """The frontier's top candidates that have no verdict yet, and are ahead of the incumbent on `split`.

    With a margin, one that is cheap enough need only be within the margin. A winner that waits must be beaten too.
    """
    archive, rule = setting.archive, setting.config.promotion.rule
    rivals = [archive.totals(rival, split) for rival in (incumbent(archive), archive.waiting) if rival]

    def beats(ours: Totals, theirs: Totals) -> bool:
        if is_thrifty(rule, ours, theirs):
            return archive.rank_score(ours) >= archive.rank_score(theirs) - (rule.margin or 0)
        return leads(archive, ours, theirs)

    settled = _judged(setting) | {look.incumbent for look in _standing_looks(archive) if look.winner}
    among = _eligible(archive, setting.config) if split == "search" else shortlist(setting)
    return [
        candidate
        for candidate in _top(setting, among, split)
        if candidate.id not in settled
        and all(beats(archive.totals(candidate, split), rival) for rival in rivals)
        and not was_rolled_back(archive, candidate)
    ]
