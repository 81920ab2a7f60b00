"""Several proposers at once, and proposing while candidates are evaluated."""

import threading

import pytest
from support.outcomes import promoted_name
from support.project import ECHO, PERFECT, proposing

from metaharness.archive.notes import merge_notes
from metaharness.core.files.trees import File

ASKING = """
import re, urllib.request
number = int(re.search(r"iteration (\\d+)", open("BRIEF.md").read())[1])
body = json.dumps({"messages": [{"role": "user", "content": f"iteration {number}"}]}).encode()
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
"""


def test_proposers_work_at_once_and_keep_each_others_notes(project, serve):
    together, proposer_model = threading.Barrier(3), serve(lambda asked: "Go on.", strict=False)
    answer = proposer_model.answer
    proposer_model.answer = lambda *request: (together.wait(60), answer(*request))[1]
    work = f"propose('p', {PERFECT!r} + f'# {{number}}'); open('notes/memo', 'w').write(str(number))"
    proposer = proposing(f"{ASKING}assert f'number {{number}}.' in open('BRIEF.md').read(); {work}")
    project.configure(proposer=proposer | {"parallel": 4, "model": proposer_model.settings()})
    project.run("search", "--candidates", 3, "--no-heldout")
    assert project.rows("SELECT iteration, status FROM candidates WHERE id > 'c000' ORDER BY 1") == [
        (n, "evaluated") for n in (1, 2, 3)
    ]
    assert sorted(path.read_text() for path in (project.state / "proposer/notes").iterdir()) == ["1", "2", "3"]


@pytest.mark.slow
def test_the_next_iteration_runs_while_the_last_one_is_evaluated(project, serve):
    proposing_again = threading.Event()
    proposer_model = serve(lambda asked: str(asked.prompt == "iteration 2" and proposing_again.set()), strict=False)
    model = serve(lambda asked: asked.prompt.split()[-1] if proposing_again.wait(40) else "too late", strict=False)
    proposer = proposing(f"{ASKING}propose('p', {ECHO!r} + f'# {{number}}')") | {"model": proposer_model.settings()}
    project.configure(model=model.settings(), proposer=proposer, search={"overlap": True})
    project.run("search", "--candidates", 3)
    assert promoted_name(project)
    assert [row["score"] for row in project.json("list")] == [0.25, 1, 1, 1]
    assert len(proposer_model.asked) == 3, "no iteration is paid for whose proposals the budget has no room for"


@pytest.mark.unit
def test_notes_are_merged_file_by_file():
    def tree(**texts):
        return {name: File(text.encode()) for name, text in texts.items()}

    before = tree(kept="0", ours="0", theirs="0", both="0", dropped="0", revived="0")
    now = before | tree(theirs="1", both="1", revived="1", new="1")
    ours = tree(kept="0", ours="2", theirs="0", both="2")
    expected = tree(kept="0", ours="2", theirs="1", both="1", revived="1", new="1", **{"iteration-7-both": "2"})
    assert merge_notes(before, now, ours, 7) == expected
