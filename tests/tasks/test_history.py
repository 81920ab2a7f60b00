"""Rows keep their splits when the data is edited, and a row that may have been seen is never held out."""

import csv
import random
import re

import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from support.project import PERFECT, Project, tickets
from support.tasks import (
    load,
    mentions,
)

from metaharness.archive.store import Archive
from metaharness.core.config.file import load_config
from metaharness.evaluation import splitting
from metaharness.tasks.splits import TooFewEpisodesError

BANKING = ROOT.parent / "shared/data/banking77/train.csv"
GREETINGS = ["Hi team, I hope you are well.", "Good morning, please can you help me with my account?", "Hello!"]


def banking77():
    with BANKING.open(encoding="utf-8", newline="") as file:
        return [{"text": row["text"].strip(), "label": row["category"]} for row in csv.DictReader(file)]


def splits_of(project):
    """Return each row's split by its text. The splits go on record, as with any command that writes."""
    (project.state / "sealed").mkdir(parents=True, exist_ok=True)
    archive = Archive(project.state)
    splits = splitting.splits_of(load(project), load_config(project.root / "metaharness.toml").task, archive)
    splitting.record_splits(archive, splits)
    project.notices = " ".join(splits.notices)
    return {item.episode.input: split for split, items in splits.items.items() for item in items}


def splits_with(project, rows):
    """Save these rows as the data, and return the split of each."""
    project.write_rows("tickets.csv", rows)
    homes = splits_of(project)
    return [homes.get(row["text"]) for row in rows]


def edited(rows, edit):
    return [row | {"text": edit(row["text"])} for row in rows]


def newly_held_out(before, now):
    return sum(old != "heldout" and new == "heldout" for old, new in zip(before, now, strict=True))


def redacted(share):
    def edit(text, chance):
        return " ".join("[REDACTED]" if chance.random() < share else word for word in text.split())

    return edit


EDITS = {  # with the share of rows that must keep their splits
    "a full stop": (lambda text, chance: f"{text}.", 1),
    "a template": (lambda text, chance: f"Customer message: {text} Which card or account problem is this?", 0.99),
    "an email": (lambda text, chance: f"Ref {chance.randrange(10**6)}: {chance.choice(GREETINGS)} {text}", 0.99),
    "a word in six redacted": (redacted(1 / 6), 0.97),
    "three words in five redacted": (redacted(0.6), 0.7),
}


@pytest.mark.skipif(not BANKING.exists(), reason="Banking77 is not in ../shared, beside the checkout")
@pytest.mark.parametrize("name", EDITS)
def test_banking77_rows_keep_their_splits(project, name):
    (edit, least), chance = EDITS[name], random.Random(0)
    rows = chance.sample(banking77(), 500)
    before = splits_with(project.configure(task={"sizes": None}), rows)
    now = splits_with(project, edited(rows, lambda text: edit(text, chance)))
    kept = sum(old == new for old, new in zip(before, now, strict=True)) / len(rows)
    print(f"| {name} | {kept:.1%} | {now.count('heldout')} |")
    assert newly_held_out(before, now) == 0 and kept >= least


@pytest.mark.skipif(not BANKING.exists(), reason="Banking77 is not in ../shared, beside the checkout")
def test_banking77_copies_of_seen_rows_are_not_held_out(project):
    chance = random.Random(0)
    rows = [row | {"ref": n} for n, row in enumerate(chance.sample(banking77(), 500))]
    before = splits_with(project.configure(task={"sizes": {"search": 100, "heldout": 100}, "id": "ref"}), rows)
    exported = [row | {"ref": f"T-{row['ref']}", "text": f"Customer wrote: {row['text']}"} for row in rows]
    assert newly_held_out(before, splits_with(project, exported)) == 0

    seen = [row for row, split in zip(exported, before, strict=True) if split != "heldout"]
    copies = [
        row | {"ref": f"copy of {row['ref']}", "text": re.sub(r"\S+$", "[REDACTED]", row["text"])} for row in seen
    ]
    now = splits_with(project.configure(task={"sizes": {"search": 100, "heldout": 500}}), exported + copies)
    assert now[len(rows) :].count("heldout") <= 0.02 * len(copies)


@settings(max_examples=15)
@given(st.lists(st.sampled_from(["{}.", "Re: {}", '"{}" (sic)', "{} -- sent from my phone"]), max_size=3), st.randoms())
def test_edits_to_any_rows_in_any_order_move_none(tmp_path_factory, forms, chance):
    task = {"kind": "classification", "data": "tickets.csv", "input": "text", "target": "label"}
    project, rows = Project(tmp_path_factory.mktemp("rows")).configure(task=task), tickets(40)
    before = splits_with(project, rows)
    for form in forms:
        chosen = set(chance.sample(range(len(rows)), chance.randint(1, len(rows))))
        rows = [row | {"text": form.format(row["text"])} if n in chosen else row for n, row in enumerate(rows)]
        assert splits_with(project, rows) == before


def unrecognisable(text):
    return text.encode().hex()


@pytest.mark.unit
def test_rows_that_may_be_seen_ones_reworded_are_not_held_out(project):
    rows = tickets()
    before = splits_with(project, rows)
    some = [row | {"text": unrecognisable(row["text"])} if n < 20 else row for n, row in enumerate(rows)]
    assert newly_held_out(before, splits_with(project, some)) == 0 and "`id`" in project.notices
    with pytest.raises(TooFewEpisodesError, match="`id`"):
        splits_with(project, edited(some, unrecognisable))


@pytest.mark.unit
def test_a_row_in_doubt_does_not_join_a_heldout_group(project):
    rows = [row | {"customer": n // 2} for n, row in enumerate(tickets())]
    before = splits_with(project.configure(task={"group": "customer"}), rows)
    seen, held = before.index("search"), before.index("heldout")
    rows[seen] |= {"text": unrecognisable(rows[seen]["text"]), "customer": rows[held]["customer"]}
    assert splits_with(project, rows) == splits_with(project, rows) == [*before[:seen], None, *before[seen + 1 :]]


@pytest.mark.unit
def test_an_id_column_settles_it(project):
    rows = [row | {"ref": n} for n, row in enumerate(tickets())]
    before = splits_with(project, rows)
    assert splits_with(project.configure(task={"id": "ref"}), rows) == before
    resaved = [row | {"ref": f"{row['ref']}.0"} for row in rows]
    assert splits_with(project, edited(resaved, unrecognisable)) == before

    replaced = [row | {"ref": n} for n, row in enumerate(tickets(160))][80:]
    assert splits_with(project, replaced).count("heldout") == 40
    renumbered = [row | {"ref": 239 - row["ref"], "text": f"{row['text']}!"} for row in replaced]
    assert splits_with(project, replaced) == splits_with(project, renumbered)


@pytest.mark.parametrize(("ids", "facts"), [([7, 7], ["'7'", "`id`"]), ([7, ""], ["tickets.csv:3", "'ref'"])])
def test_ids_must_tell_rows_apart(project, ids, facts):
    project.write_rows("tickets.csv", [row | {"ref": [*ids, *range(9, 99)][n]} for n, row in enumerate(tickets())])
    error = project.configure(task={"id": "ref"}).run("search", "--candidates", 0, status=2).stderr
    assert mentions(error, *facts)
    assert not project.state.exists()


@pytest.mark.unit
def test_an_edited_copy_of_a_seen_row_in_the_heldout_file_is_left_out(project):
    rows = [row | {"text": f"this is all that there is to say about {row['text']}"} for row in tickets()]
    project.write_rows("search.csv", rows[:20])
    project.write_rows("heldout.csv", rows[20:40])
    splits_of(project.configure(task={"data": None, "sizes": None, "search": "search.csv", "heldout": "heldout.csv"}))
    copies = [*edited(rows[:2], "{}!".format), *edited(rows[2:4], "Forwarded: {}".format)]
    project.write_rows("heldout.csv", [*rows[20:50], *copies])
    assert list(splits_of(project).values()).count("heldout") == 30


@pytest.mark.unit
def test_new_rows_wait_until_they_are_worth_a_new_study(project):
    rows = [row | {"customer": n // 2} for n, row in enumerate(tickets(120))]
    before = splits_with(project.configure(task={"group": "customer"}), rows[:80])
    tied = {"text": "one more thing", "label": "red", "customer": rows[before.index("train")]["customer"]}
    assert splits_with(project, [*rows[:84], tied]) == [*before, *[None] * 5]
    assert re.findall(r"\d+", project.notices)[:2] == ["5", "9"], "5 rows wait until there are 9"
    assert splits_with(project, [*rows[:90], tied]) == [*before, *["train"] * 11]


def test_an_edit_gives_used_episodes_no_new_error_budget(project):
    project.submit("same", PERFECT.replace("[-1]", "[0]"))
    project.run("heldout", "same")
    project.write_rows("tickets.csv", edited(tickets(), "Please read: {}".format))
    project.submit("better", PERFECT)
    project.run("heldout")
    assert project.rows("SELECT alpha, reuse FROM promotions") == [(pytest.approx(0.05 / 6), True)]
