"""Prints the result of `doctor --judge`."""

from dataclasses import asdict

from metaharness.cli.common import Format, print_json
from metaharness.project.results import JudgeCheck, JudgedAnswer

_SHOWN_DISAGREEMENTS = 20
_SHOWN_CHARACTERS = 400


def print_judge_check(check: JudgeCheck, output_format: Format) -> None:
    """Print the statistics, and then the rows on which the judge and the user disagree."""
    from metaharness.report.renderers.console import print_facts, say

    if output_format == Format.json:
        print_json(asdict(check))
        return
    print_facts(_statistics(check))
    # A search exploits false passes, so the answers that the judge overrates most come first.
    rows = sorted(check.disagreements, key=lambda row: row.label - (row.score or 0))
    for row in rows[:_SHOWN_DISAGREEMENTS]:
        say()
        print_facts(_disagreement(row))
    if len(rows) > _SHOWN_DISAGREEMENTS:
        say(f"\nThese are {_SHOWN_DISAGREEMENTS} of {len(rows):,} disagreements. --format json has them all.")


def _statistics(check: JudgeCheck) -> list[tuple[str, str]]:
    low, high = check.agreement_interval
    labelled_fail = check.answers - check.labelled_pass
    agreed = check.answers - len(check.disagreements)
    interval = f"95% interval {low:.0%} to {high:.0%}"
    facts = [("agreement", f"{check.agreement:.0%}: {agreed:,} of {check.answers:,} ({interval})")]
    if check.kappa is not None:
        facts.append(("Cohen's kappa", f"{check.kappa:.2f} (0 is chance, and 1 is full agreement)"))
    if check.rank_correlation is not None:
        facts.append(("rank correlation", f"{check.rank_correlation:.2f} (Spearman's)"))
    facts.append(("false passes", f"{check.false_passes:,} of the {labelled_fail:,} that you labelled fail"))
    facts.append(("false fails", f"{check.false_fails:,} of the {check.labelled_pass:,} that you labelled pass"))
    if check.no_verdict:
        facts.insert(0, ("no verdict", f"{check.no_verdict:,} of {check.answers:,}, which count below as fail"))
    if not (labelled_fail and check.labelled_pass):
        facts.append(("warning", "Your labels all fall on one side. Add both good and bad answers."))
    return facts


def _disagreement(row: JudgedAnswer) -> list[tuple[str, str]]:
    from metaharness.core.records import as_text
    from metaharness.report.renderers.text import one_line

    score = "no verdict" if row.score is None else f"{row.score:.2g}"
    texts = {"input": row.input, "answer": row.answer, "reasons": row.reasons}
    shown = [(name, one_line(as_text(value), _SHOWN_CHARACTERS)) for name, value in texts.items()]
    return [("row", f"{row.where}: you gave {row.label:.2g}, and the judge gave {score}"), *shown]
