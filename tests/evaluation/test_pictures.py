"""A table of pictures, from the search to the viewer and an exported harness."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support.browser import browsing, viewing
from support.docs import write_files
from support.pictures import files_sent, pdf, picture, sees, write_file, write_pictures
from support.project import harness
from support.server import Fail, Say

import metaharness
from metaharness.core.files.media import content_name
from metaharness.project.files import ProjectFiles
from metaharness.tasks.base import attachments_of

FEW_SHOT = Path(__file__).parents[2] / "baselines/few_shot"

# It reports every picture that it can find, and all that the host has told its process.
PRYING = harness(
    """
    names = [name for top in ("/tmp", "/harness", os.environ["METAHARNESS_SOURCE"], os.environ["HOME"], ".")
             for _, _, found in os.walk(top) for name in found if name.endswith(".png")]
    texts = {item for held in gc.get_objects() if isinstance(held, (list, set, frozenset, dict, tuple))
             for item in (held.values() if isinstance(held, dict) else held) if isinstance(item, str)}
    told = [text for text in texts if re.search(r"(red|green)(s$|s/|-[0-9])", text) and len(text) < 30]
    try:
        link = sys.modules["_metaharness_guest.link"]
        taken = link.current().call("file", {"name": episode.files[0]}, LookupError)
    except LookupError:
        taken = None
    own = [{"type": "file", "data": self.ctx.read_file(episode.input) + b"edited"}]
    reply = self.ctx.model([{"role": "user", "content": own}]).text
    is_clean = set(names) == set(episode.files) and not taken and not [t for t in told if "." in t or len(t) < 7]
    return reply if is_clean else json.dumps([names, told, bool(taken)])
    """,
    top="import gc, json, os, re, sys",
)


def files_by_split(project):
    """Return the contents of each split's attachments, by their names."""
    files = ProjectFiles(project.root)
    splits = files.task_data(files.task(), files.archive()).splits
    return {
        split: {file.name: file.path.read_bytes() for item in items for file in attachments_of(item.episode)}
        for split, items in splits.items.items()
    }


def looking_proposer(asked):
    """Looks at the picture of a search episode, and proposes the prying harness."""
    if asked.step == 0:
        return Say(calls=[("run", {"command": "head -qn1 archive/candidates/c000/traces/* | head -1"})])
    if asked.step == 1:
        return Say(calls=[("read", {"path": f"archive/files/{json.loads(asked.results[0])['files'][0]}"})])
    if asked.step == 2:
        return Say(calls=[("write", {"path": "proposals/prying/harness.py", "content": PRYING})])
    return "Done."


@pytest.mark.long
def test_pictures_reach_their_own_episode_and_nothing_held_out_is_kept(project, serve, bubblewrap, tmp_path):
    write_pictures(project)
    shutil.rmtree(project.root / "harness")
    for module in FEW_SHOT.glob("*.py"):
        project.write(module.name, module.read_text().replace("32] = 0", "32] = 3"))
    write_file(project, "data/reds/unlisted.txt", b"not an attachment")
    model = serve(sees)
    proposer = serve(looking_proposer)
    project.configure(
        harness={"path": "."},
        sandbox={"kind": "bubblewrap"},
        model=model.settings("anthropic"),
        proposer={"kind": "agent", "model": proposer.settings()},
    )
    project.run("search", "--candidates", 1)
    project.run("heldout", "prying")

    scores = project.rows("SELECT candidate, split, avg(score) FROM episodes GROUP BY ALL ORDER BY ALL", "--unseal")
    assert scores == [(candidate, split, 1) for candidate in ("c000", "c001") for split in ("heldout", "search")]
    assert not any("s/red-" in str(asked.body) or "s/green-" in str(asked.body) for asked in model.asked)
    files = files_by_split(project)
    assert {len(files_sent(asked)) for asked in model.asked} == {4, 1}
    assert files_sent(proposer.asked[-1])[0] in files["search"].values()

    edited = [data + b"edited" for data in files["search"].values()]
    expected = files["train"] | files["search"] | {content_name(data): data for data in edited}
    assert sorted(path.name for path in project.state.rglob("*.png")) == sorted(expected)
    assert ".png" not in project.git("log", "--all", "--name-only")
    bundle = metaharness.Project(project.root).export("c000", tmp_path / "bundle")
    assert {path.name for path in bundle.rglob("*.png")} == set(files["train"])
    written = [path for folder in (project.state, bundle) for path in folder.rglob("*") if path.is_file()]
    for path in written:
        data = path.read_bytes()
        assert b"iVBORw0KGgo" not in data and not any(sealed in data for sealed in files["heldout"].values()), path
        if "search" in path.parts or "proposer" in path.parts or bundle in path.parents:
            assert not any(name.encode() in data for name in files["heldout"]), path

    (tmp_path / "new.png").write_bytes(picture("blue"))
    with metaharness.load(bundle) as exported:
        model.script = lambda asked: "green" if sees(asked) == "blue" and len(files_sent(asked)) == 4 else "red"
        assert exported.run(str(tmp_path / "new.png")) == "green"
    project.run("replay", "c001")
    project.run("verify")
    name = next(iter(files["search"]))
    next(project.state.rglob(name)).write_bytes(picture("amber"))
    assert name in project.run("verify", status=1).stdout


PROGRAM = """
import base64, json, os, sys, urllib.request

def answer(image, question):
    url = "data:image/png;base64," + base64.b64encode(open(image, "rb").read()).decode()
    content = [{"type": "text", "text": open("prompt.txt").read()}, {"type": "image_url", "image_url": {"url": url}}]
    body = json.dumps({"model": "any", "messages": [{"role": "user", "content": content}]}).encode()
    reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    return json.load(reply)["choices"][0]["message"]["content"]

if __name__ == "__main__":
    print(answer(**json.load(sys.stdin)))
"""
PYTHON_GRADER = """
def grade(episode, answer):
    (file,) = episode.attachments
    return answer == episode.target and file.name == episode.input["image"] and file.path.name.startswith(answer)
"""
COMMAND_GRADER = """
import json, os
given, answer, target = (open(os.environ[f"METAHARNESS_{name}_FILE"]).read() for name in ("INPUT", "ANSWER", "TARGET"))
print(int(answer == target and os.path.isfile(json.loads(given)["image"])))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("started", "task"),
    [
        ({"function": "program:answer"}, {"kind": "command", "command": "python3 grade.py"}),
        ({"command": "python3 program.py"}, {"kind": "python"}),
    ],
)
def test_a_program_gets_its_files_beside_its_own_and_its_answers_are_graded_again(project, serve, started, task):
    write_pictures(project)
    project.write("harness/program.py", PROGRAM)
    project.write("harness/prompt.txt", "Which colour?")
    project.write("task.py", PYTHON_GRADER)
    project.write("grade.py", COMMAND_GRADER)
    model = serve(sees)
    project.configure(harness=started, task=task | {"input": "question"}, model=model.settings())
    project.run("search", "--candidates", 0)
    assert project.value("SELECT avg(score) FROM episodes") == 1
    trace = project.traces("c000")[0]
    assert [file["name"] for file in trace[1]["request"]["messages"][0]["files"]] == trace[0]["files"]
    project.run("replay", "c000")

    for name in ("task.py", "grade.py"):
        project.write(name, (project.root / name).read_text() + "VERSION = 2\n")
    project.run("search", "--candidates", 0)
    assert len(model.asked) == 3
    first, second = project.state.glob(f"search/*/files/{trace[0]['files'][0]}")
    assert first.samefile(second)

    for path in project.state.glob("search/*/candidates/*/traces/*"):  # Traces from before format 5 name no files.
        path.write_text(re.sub(r', "files": \[.*?\]', "", path.read_text()))
    project.run("replay", "seed")


@pytest.mark.slow
def test_a_proposer_that_cannot_see_goes_on_and_the_viewer_shows_only_pictures(project, serve, chromium):
    script = b'<svg xmlns="http://www.w3.org/2000/svg"><script>window.ran = 1</script></svg>'
    rows = write_pictures(project)
    write_file(project, "data/logo.svg", script)
    write_file(project, "data/guide.pdf", pdf())
    project.write_rows("data/table.csv", [row | {"more": '["logo.svg", "guide.pdf"]'} for row in rows])

    def blind(asked):
        if files_sent(asked):
            return Fail(400, "image_url is only supported by certain models")
        if asked.step == 2:
            return Say(calls=[("read", {"path": f"archive/files/{next(project.state.rglob('*.png')).name}"})])
        write = ("write", {"path": "proposals/green/harness.py", "content": harness("return 'green'")})
        return looking_proposer(asked) if asked.step < 2 else Say(calls=[write] if asked.step == 3 else [])

    proposer = serve(blind)
    agent = {"kind": "agent", "model": proposer.settings()}
    write_files(project, "pictures.md")
    project.configure(task={"attachments": ["image", "more"]}, model=serve(sees).settings(), proposer=agent)
    project.run("search", "--candidates", 1)
    assert project.value("SELECT avg(score) FROM episodes WHERE candidate = 'c000'") == 1
    assert project.value("SELECT status FROM candidates WHERE name = 'green'") == "evaluated"
    assert sum(bool(files_sent(asked)) for asked in proposer.asked) == 1

    episode = project.value("SELECT min(episode) FROM episodes")
    with viewing(project) as origin, browsing(chromium, origin) as page:
        page.goto(f"{origin}/candidates/c000/{episode}")
        page.wait_for_function("() => document.querySelector('main img').naturalWidth >= 40")
        assert (page.locator("main img").count(), page.locator(".attached a").count()) == (3, 5)
        response = page.request.get(f"{origin}/files/{content_name(script, '.svg')}")
        assert (response.headers["content-type"], response.body()) == ("application/octet-stream", script)
        for name in (*files_by_split(project)["heldout"], "..%2F..%2Fformat.json", "*"):
            assert page.request.get(f"{origin}/files/{name}").ok == name.endswith((".svg", ".pdf"))
