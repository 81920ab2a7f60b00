"""One project through a year of changes, on a sample of Banking77, in Docker. With -s it prints a row a month."""

import csv
import json
import random
import re
import shutil
from collections import Counter

import pytest
from conftest import ROOT
from support.engine import Engine
from support.outcomes import has_line_with, heldout_report, promoted_name
from support.project import Project

from metaharness.archive.lineage import rebase_of
from metaharness.archive.promotions import promoted_candidate, promotion_stack
from metaharness.project.files import ProjectFiles

BANKING = ROOT.parent / "shared/data/banking77/train.csv"
INTENTS, FIRST_ROWS = 20, 240
pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not BANKING.exists(), reason="Banking77 is not in ../shared, beside the checkout"),
]


def scripted(asked):
    """The first model copies the label of the example that shares most words; the second, that of the last example."""
    said = "\n".join(text for role, text in asked.turns if role != "system")
    *examples, question = re.split(r"\n(?:Label: )?([a-z_?]+)\n", said)
    pairs = list(zip(examples[::2], examples[1::2], strict=True))
    if not pairs:
        return "unknown"
    if asked.body["model"] == "second":
        return pairs[-1][1]
    words = set(question.lower().split())
    return max(pairs, key=lambda pair: len(words & set(pair[0].lower().split())))[1]


class Year:
    """The test knows each row by its number, whatever its text. The product is not told that number.

    Each month's search adds one candidate, and the first adds `head_start` more.
    """

    def __init__(self, folder, model, head_start=0):
        with BANKING.open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        chance = random.Random(0)
        intents = chance.sample(sorted({row["category"] for row in rows}), INTENTS)
        texts = {row["text"].strip(): row["category"] for row in rows if row["category"] in intents}
        self.unused = [{"text": text, "category": label} for text, label in chance.sample(sorted(texts.items()), 600)]
        self.rows, self.numbers, self.month = {}, {}, 0
        self.project, self.head_start = Project(folder), head_start
        shutil.copytree(ROOT / "baselines/few_shot", folder / "harness")
        # The year needs a winner that calls the model, so the tuner is left with the knobs of the prompt alone.
        self.commit('ASK: Literal["always", "if_unsure", "never"] =', "ASK =")
        self.commit("TRY_FIRST =", "UNUSED =")
        task = {"kind": "classification", "data": "rows.csv", "input": "text", "target": "category"}
        self.project.configure(task=task | {"sizes": {"search": 40, "heldout": 80}}, model=model)
        self.project.configure(search={"seed": 2})  # the tuner's first try is then a middling one
        self.add(FIRST_ROWS)

    def add(self, count):
        for _ in range(count):
            self.rows[len(self.unused)] = self.unused.pop()
        self.save()

    def edit(self, change):
        for row in self.rows.values():
            row["text"] = change(row["text"])
        self.save()

    def save(self):
        for number, row in self.rows.items():
            self.numbers.setdefault(row["text"], set()).add(number)
        self.project.write_rows("rows.csv", list(self.rows.values()))

    def commit(self, old, new):
        path = self.project.root / "harness/harness.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def in_split(self, split):
        files = ProjectFiles(self.project.root)
        items = files.task_data(files.task(), files.archive()).splits.items[split]
        return {number for item in items for number in self.numbers[item.episode.input]}

    def shown_to_proposers(self):
        state = self.project.state
        lines = [line for path in state.glob("search/*/train.jsonl") for line in path.read_text().splitlines()]
        lines += [path.read_text().partition("\n")[0] for path in state.glob("search/*/candidates/*/traces/*")]
        return {number for line in lines for number in self.numbers[json.loads(line)["input"]]}

    def search(self, event):
        self.month += 1
        before = ProjectFiles(self.project.root).archive()
        done = self.project.run("search", "--candidates", self.head_start + self.month, timeout=3600)
        archive = ProjectFiles(self.project.root).archive()

        heldout = self.in_split("heldout")
        assert len(heldout) >= 70 and not heldout & self.shown_to_proposers()
        if before.studies and promoted_candidate(before):
            self.check_succession(archive, promoted_candidate(before), len(before.all_looks))

        promoted, seed = promoted_candidate(archive), archive.seed
        scores = [f"{archive.totals(found).score:.3f}" if found else "" for found in (seed, promoted)]
        calls = self.project.value("SELECT sum(calls) FROM spend")
        cells = [self.month, event, len(archive.studies), len(archive.all_looks), promoted and promoted.name, *scores]
        print("|", " | ".join(map(str, [*cells, len(heldout), calls])), "|")
        return done.stderr

    def check_succession(self, archive, former, earlier_looks):
        """Only its own changes on a later seed, or a harness that beat it on held-out, may take its place."""
        assert archive.status(former) == "evaluated"
        rebase = rebase_of(archive, former)
        holder = former
        if rebase and rebase.result in promotion_stack(archive):
            holder = archive.candidates[rebase.result]
            assert archive.totals(holder).score >= archive.totals(former).score
        for look in list(archive.all_looks.values())[earlier_looks:]:
            assert look.incumbent == holder.id
            if look.winner:
                assert look.totals[look.winner].score > look.totals[holder.id].score
                holder = archive.candidates[look.winner]
        assert promoted_candidate(archive) == holder

    def paid_requests(self):
        query = """
            SELECT data->>'model', data->>'request' FROM all_events WHERE kind = 'model' AND (data->'reused') IS NULL
        """
        return Counter(self.project.rows(query, "--unseal"))


def live_a_year(year, engine, second_model):
    project = year.project
    year.search("the first search")

    year.add(4)
    year.search("4 rows added")
    assert project.value("SELECT count(*) FROM studies") == 1
    assert project.json("show", "promoted")["score"] > project.json("show", "seed")["score"]

    before = year.in_split("heldout")
    year.edit(lambda text: f"{text.rstrip('?.! ')}.")
    year.search("text tidied")
    assert year.in_split("heldout") == before

    for split in ("search", "heldout"):
        row = year.rows[min(year.in_split(split))]
        row["category"] = next(other["category"] for other in year.unused if other["category"] != row["category"])
    year.save()
    year.search("2 labels fixed")

    project.configure(sandbox={"timeout": 300})
    year.search("timeout raised")

    year.commit("Asks the model once", "Calls the model once")
    said = year.search("seed committed to")
    assert has_line_with(said, promoted_name(project), "latest seed")
    assert "Calls the model once" in project.git("show", "promoted:harness.py")

    engine.up, studies = False, project.value("SELECT count(*) FROM studies")
    assert has_line_with(project.run("search", "--candidates", 7, status=1).stderr, "scores", "docker")
    engine.up = True
    year.search("engine away, then back")
    assert project.value("SELECT count(*) FROM studies") == studies

    year.add(90)
    project.run("retire")
    year.search("90 rows added, `retire`")
    assert not year.in_split("heldout") & before

    year.edit(lambda text: "Customer wrote: " + re.sub(r"\b(card|account|\d+)\b", "[REDACTED]", text))
    year.search("text wrapped and redacted")

    project.configure(model={"name": second_model})
    year.search("model swapped")

    year.commit("SHOTS: Literal[0, 3, 5, 8, 32] = 0", "SHOTS: Literal[0, 1, 3, 5, 8, 32] = 1")
    assert has_line_with(year.search("a commit in conflict"), "stranded", "harness.py")

    for number in sorted(year.in_split("train"))[:3]:
        del year.rows[number]
    year.add(150)
    year.search("150 rows added, 3 deleted")

    assert year.month == 12
    assert heldout_report(project).proof.study in project.run("export", "promoted", "shipped").stdout
    project.run("verify")
    paid = year.paid_requests()
    assert max(paid.values()) == 1 and paid.total() == project.value("SELECT sum(calls) FROM spend")
    print(project.rows("SELECT look, candidate, incumbent, verdict, delta, alpha, reuse FROM all_promotions"))
    return paid.total()


@pytest.fixture
def engine(image, monkeypatch):
    engine = Engine(standard_image=image)
    monkeypatch.setenv("DOCKER_HOST", engine.address)
    yield engine
    engine.close()


@pytest.mark.slow
def test_a_year_with_a_scripted_model(tmp_path, serve, engine):
    server = serve(scripted, strict=False)
    paid = live_a_year(Year(tmp_path / "bank", server.settings(name="first")), engine, "second")
    assert len(server.asked) == paid


@pytest.mark.local_search
def test_a_year_with_the_local_model(tmp_path, engine):
    year = Year(tmp_path / "bank", {"provider": "local", "name": "HuggingFaceTB/SmolLM2-135M-Instruct"}, head_start=3)
    live_a_year(year, engine, "HuggingFaceTB/SmolLM2-360M-Instruct")
