"""Large data is split once, in little memory, with each step named, and to the same result as ever."""

import json
import random
import shutil
import tracemalloc

import pytest
from conftest import ROOT

from metaharness.archive.lock import locked
from metaharness.core.events import Activity
from metaharness.core.records import digest
from metaharness.evaluation.audit.memorisation import MemorisationCheck
from metaharness.evaluation.splitting import record_splits
from metaharness.project.files import ProjectFiles
from metaharness.tasks.splits.duplicates import near_duplicates

STEPS = [
    "reading the data",
    "indexing the rows",
    "splitting the episodes",
    "checking the seal",
    "looking for near-duplicates",
]


def rows(count, words, seed=0):
    chance = random.Random(seed)
    vocabulary = [f"{letter}{number}" for letter in ("word", "Слово", "l'mot") for number in range(200)]
    texts = [" ".join(chance.choices(vocabulary, k=words)) for _ in range(count)]
    return [{"text": text, "label": f"label{number % 4}"} for number, text in enumerate(texts)]


def record(files, data):
    with locked(files.layout, "test"):
        record_splits(files.archive(), data.splits)


def test_documents_from_init_to_the_seeds_score(project, serve, bubblewrap):
    server = serve(lambda asked: "label1")
    project.write_rows("tickets.csv", rows(30, 4500))
    assert project.run("init", "new", "--data", "tickets.csv").stderr.splitlines()[:2] == [STEPS[0], STEPS[2]]

    shutil.copytree(project.root / "new/harness", project.root / "harness", dirs_exist_ok=True)
    seed = (ROOT / "baselines/few_shot/harness.py").read_text()
    project.write("harness/harness.py", seed.replace("32] = 0", "32] = 3").replace('= "fixed"', '= "similar"'))
    project.configure(model=server.settings(), sandbox=bubblewrap, task={"sizes": {"search": 4, "heldout": 4}})
    said = project.run("search", "--candidates", 0).stderr.splitlines()
    assert [line for line in said if line in STEPS] == STEPS

    documents = [row["text"] for row in rows(30, 4500)]
    assert len(server.asked) == 4
    for asked in server.asked:
        assert sum(document in asked.prompt for document in documents) == 1
        assert sum(f"{document[:4000]} [...]" in asked.prompt for document in documents) == 3


@pytest.mark.unit
def test_a_small_project_hears_of_no_step(project):
    events = []
    files = ProjectFiles(project.root, events.append)
    files.task_data(files.task(), files.archive())
    assert events == []


@pytest.mark.unit
def test_the_split_is_used_again_until_the_archive_changes(project):
    files = ProjectFiles(project.root)
    task = files.task()
    opened_earlier = files.archive()
    first = files.task_data(task, files.archive())
    assert files.task_data(task, files.archive()) is first

    record(files, first)
    assert files.task_data(task, opened_earlier).splits.placements
    assert not files.task_data(task, files.archive()).splits.placements


@pytest.mark.unit
def test_the_matching_of_many_new_rows_is_counted(project):
    events = []
    files = ProjectFiles(project.root, events.append)
    record(files, files.task_data(files.task(), files.archive()))
    project.write_rows("tickets.csv", rows(1200, 5))
    files.task_data(files.task(), files.archive())
    assert [(event.done, event.total) for event in events if isinstance(event, Activity)] == [(1000, 1200)]


@pytest.mark.unit
def test_the_audit_takes_little_more_memory_than_the_documents(project):
    project.write_rows("tickets.csv", rows(80, 600))
    files = ProjectFiles(project.root)
    data = files.task_data(files.task(), files.archive())
    tracemalloc.start()
    try:
        MemorisationCheck(data.splits, data.labels).find_matches(["a source that quotes no document at all"])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * (project.root / "tickets.csv").stat().st_size


@pytest.mark.unit
def test_stored_hashes_placements_and_findings_stay_as_they_were(project):
    table = rows(120, 9) + rows(3, 1100, seed=1)
    table += [
        {"text": f"请处理这张工单 ticket {n}, which a customer sent us today", "label": "label0"} for n in range(40)
    ]
    edited = [row | {"text": f"Q: {row['text']}"} if number % 9 == 0 else row for number, row in enumerate(table)]
    stored = []
    for version in (table, edited + rows(30, 9, seed=2)):
        project.write_rows("tickets.csv", version)
        files = ProjectFiles(project.root)
        data = files.task_data(files.task(), files.archive())
        record(files, data)
        items = {
            split: [(item.id, item.key, item.unit) for item in found] for split, found in data.splits.items.items()
        }
        placements = [placement.model_dump() for placement in data.splits.placements]
        stored.append(digest(items, placements, data.splits.revision.model_dump(exclude={"at"})))

    check = MemorisationCheck(data.splits, data.labels)
    search = [item.episode.input for item in data.splits.items["search"]]
    matches = check.find_matches([json.dumps(search[:3]), *(text[:60] for text in search[3:12])])
    found = {sign.name: sorted(ids) for sign, ids in matches.items()}
    assert stored == ["d5080759e8ada58b", "822f3e62d8d83bbc"]
    assert near_duplicates(data.splits) == {"heldout": 12}
    assert digest(found) == "d46a06aefdf28a08"
