"""The held-out report: the verdict first, then what a sceptic would ask. Totals only."""

from collections import Counter, defaultdict

from metaharness.archive.store import Archive
from metaharness.core import amounts
from metaharness.core.amounts import show_change, show_score
from metaharness.core.config import Config
from metaharness.core.records import Cost, Look
from metaharness.report.caveats import caveats
from metaharness.report.verdict import plain_verdict, proof_row, provenance_of_proof
from metaharness.report.views import Grid, Row, changed_files, frontier_rows, label, ruling

_TESTS = {"mcnemar": "exact McNemar test", "betting": "betting test", "approximate": "approximate t-test"}
_FINDINGS = {"promoted": "better", "rejected": "worse", "inconclusive": "not shown to differ"}


def build_report(archive: Archive, config: Config) -> Row:
    study, promoted = archive.study, archive.promoted
    looks = [look for look in archive.looks if look.verdicts]
    spend: dict[tuple[str, str], Cost] = defaultdict(Cost)
    for charge in archive.charges():
        spend[charge.role, charge.model] += charge.cost
    controls = _controls(archive)
    tried = {control["setting"] for control in controls if control["kind"] == "dataset"}
    untried = [part.name for part in config.task.datasets if looks and part.transfer and part.name not in tried]
    return {
        "verdict": plain_verdict(archive),
        "summary": _summary(archive, looks),
        "promoted": promoted.id if promoted else None,
        "proof": proof_row(archive, promoted) if promoted else None,
        "waiting": archive.waiting and archive.waiting.id,
        "looks": [_look(archive, look) for look in reversed(looks)],
        "caveats": [*caveats(archive, looks), *(f"There is no result for transfer to {name} yet." for name in untried)],
        "controls": controls,
        "frontier": frontier_rows(archive, config.search.objectives),
        "spend": [{"role": role, "model": model, **cost.model_dump()} for (role, model), cost in sorted(spend.items())],
        "changes": changed_files(archive, archive.seed, promoted) if promoted and archive.seed else [],
        "study": study.model_dump(include={"id", "model", "sandbox", "enforces", "trials"})
        | {"search_episodes": len(study.search_episodes), "candidates": len(archive.in_study())},
    }


def _look(archive: Archive, look: Look) -> Row:
    def entry(identifier: str) -> Row:
        candidate = archive.candidates[identifier]
        search, heldout = archive.totals(candidate).score, look.totals[identifier].score
        whole = (
            len(archive.results(candidate, "selection")) == len(archive.study.selection_episodes) * archive.study.trials
        )
        return {
            "id": identifier,
            "name": candidate.name,
            "search_score": search,
            "selection_score": archive.totals(candidate, "selection").score if whole else None,
            "drop": None if search is None or heldout is None else archive.scale.sign * (search - heldout) + 0.0,
            "findings": [finding.model_dump() for finding in archive.findings(candidate, sealed=True)],
            **look.totals[identifier].model_dump(exclude={"floor"}),
            "setup_tokens": archive.setup_cost(candidate).tokens,
        }

    return {
        "look": look.number,
        "winner": look.winner,
        "waits": look.waits,
        "reuse": look.reuse,
        "rule": look.rule.model_dump(),
        "change": "gain" if archive.scale.sign > 0 else "change",
        "incumbent": entry(look.incumbent),
        "finalists": [
            entry(v.candidate) | v.model_dump(exclude={"candidate"}) | {"ruling": ruling(look, v)}
            for v in look.verdicts
        ],
    }


def _controls(archive: Archive) -> list[Row]:
    latest = {control.key: control for control in archive.controls.read() if control.study == archive.study.id}
    return [
        control.model_dump(include={"kind", "setting", "note"})
        | control.verdict.model_dump(include={"candidate", "delta", "low", "high", "n", "basis"})
        | {"score": control.ours.score, "tokens": control.ours.tokens}
        | {"seed_score": control.theirs.score, "seed_tokens": control.theirs.tokens}
        | {"finding": _FINDINGS[control.verdict.verdict]}
        for control in latest.values()
    ]


def _summary(archive: Archive, looks: list[Look]) -> str:
    proven = archive.waiting or archive.promoted
    if proven and not (looks and proven.id in looks[-1].totals):  # the last look, if there is one, is about others
        state = "waits for `metaharness promote`" if archive.waiting else "stays promoted"
        return f"{label(proven)} {state}. {provenance_of_proof(archive, proven)}".strip()
    if archive.promotions and not proven and not looks:
        return f"{label(archive.candidates[archive.promotions[-1]])} was promoted, and cannot run in this study."
    if not looks:
        return "Nothing is promoted: no candidate has finished the held-out episodes."
    look, promoted, sign = looks[-1], archive.promoted, archive.scale.sign
    chosen = promoted.id if promoted and promoted.id in look.finalists else look.winner
    verdict = max(look.verdicts, key=lambda verdict: (verdict.candidate == chosen, sign * verdict.delta))
    candidate = archive.candidates[verdict.candidate]
    scores = [show_score(look.totals[name].score) for name in (candidate.id, look.incumbent)]
    figures = (
        f"{label(candidate)} scores {scores[0]} against {scores[1]} for {label(archive.candidates[look.incumbent])} on "
        f"held-out episodes, a difference of {show_change(verdict.delta)} (interval {_interval(verdict.model_dump())})."
    )
    if len(set(Counter(look.units.values()).values())) > 1:
        figures += " The difference gives each group the same weight, and a score each episode."
    if archive.scale.by_dataset:
        figures += " Each dataset has the same weight."
    how = f" as {verdict.reason}" * (verdict.claim == "no worse" and not verdict.blocked)
    if candidate == promoted:
        return f"Promoted{' by an override' * verdict.blocked}{how}: {figures}"
    stays = f"{label(promoted)} stays promoted" if promoted else "Nothing is promoted"
    if waiting := archive.waiting:
        stays = f"{label(waiting)} is proven{how}, and waits for `metaharness promote`"
    if verdict.verdict == "promoted":
        return f"{stays}: {figures}" if waiting else f"{stays}, though the last look had a winner: {figures}"
    finding = "worse" if verdict.cause == "worse" else "rejected"
    if verdict.verdict == "inconclusive":
        finding = "not shown to be better"
    return f"{stays}. The best finalist is {finding}: {figures}"


def look_grid(look: Row) -> Grid:
    rows, splits = [], ["search", *["selection"] * (look["incumbent"]["selection_score"] is not None)]
    for entry in (*look["finalists"], look["incumbent"]):
        scores = [*(entry[f"{split}_score"] for split in splits), entry["score"]]
        cells = [f"{entry['id']} {entry['name']}", *map(show_score, scores)]
        cells.append("" if entry["drop"] is None else show_change(entry["drop"]))
        if "verdict" in entry:
            cells += [show_change(entry["delta"]), _interval(entry), f"{entry['p']:.2g}"]
            verdict = entry["ruling"]
        else:
            cells, verdict = [*cells, "", "", ""], "incumbent"
        rows.append([*cells, f"{entry['tokens']:,.0f}", verdict])
    return ["candidate", *splits, "held-out", "drop", look["change"], "interval", "p", "tokens", "verdict"], rows


def datasets_grid(look: Row) -> Grid:
    names = list(look["incumbent"].get("datasets", ()))
    rows = [
        [
            f"{entry['id']} {entry['name']}",
            *(show_score(entry.get("datasets", {}).get(name)) for name in names),
            show_score(entry["score"]),
        ]
        for entry in (*look["finalists"], look["incumbent"])
    ]
    return ["held-out", *names, "mean"], rows


def _interval(entry: Row) -> str:
    return f"{show_change(entry['low'])} to {show_change(entry['high'])}"


def look_method(look: Row) -> str:
    first, count = look["finalists"][0], len(look["finalists"])
    tests = " or ".join(dict.fromkeys(_TESTS[finalist["basis"]] for finalist in look["finalists"]))
    coverage = 100 * (1 - 2 * first["alpha"] * count)
    return (
        f"Look {look['look']}{' (reuse)' * look['reuse']}: a one-sided {tests} on {first['n']} paired units; promoted "
        f"at p <= {first['alpha']:.3g}. The intervals hold together with {coverage:.6g}% confidence. "
        "The drop is from search to held-out."
        + " With a margin, a cheaper finalist passes if its interval stays within that." * bool(look["rule"]["margin"])
        + " A runner-up passed too, and was not as good as the winner."
        * (sum(finalist["verdict"] == "promoted" for finalist in look["finalists"]) > 1)
    )


def look_reasons(look: Row) -> list[str]:
    return [f"{f['id']} {f['name']} is {f['verdict']}: {f['reason']}." for f in look["finalists"] if f["reason"]]


def controls_grid(report: Row) -> Grid:
    rows = [
        [
            row["candidate"],
            row["setting"] if row["kind"] == "voting" else f"seed, both on {row['setting']}",
            show_score(row["score"]),
            show_score(row["seed_score"]),
            show_change(row["delta"]),
            _interval(row),
            f"{row['tokens']:,.0f} / {row['seed_tokens']:,.0f}",
            row["finding"],
        ]
        for row in report["controls"]
    ]
    return ["candidate", "against", "score", "theirs", "difference", "95% interval", "tokens", "finding"], rows


def spend_grid(report: Row) -> Grid:
    rows = [
        [
            row["role"],
            row["model"],
            f"{row['input_tokens']:,}",
            f"{row['output_tokens']:,}",
            amounts.show_dollars(row["usd"]),
        ]
        for row in report["spend"]
    ]
    return ["role", "model", "input tokens", "output tokens", "cost"], rows


def frontier_grid(report: Row) -> Grid:
    rows = [
        [f"{row['id']} {row['name']}", show_score(row["score"]), f"{row['tokens']:,.0f}", row["hypothesis"]]
        for row in report["frontier"]
    ]
    return ["candidate", "search score", "tokens", "hypothesis"], rows
