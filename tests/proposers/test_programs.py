"""The real Claude Code, Codex and mini-swe-agent, against a scripted model."""

import os
import signal
import subprocess
import threading
import tomllib

import psutil
import pytest
from support.docs import blocks
from support.project import PERFECT, Project, proposing
from support.server import Say

pytestmark = pytest.mark.long
PRICE = {"input": 10, "output": 50}
PROVIDERS = {"claude-code": "anthropic", "codex": "openai"}
WRITE = f"""mkdir proposals/last-word && cat > proposals/last-word/harness.py <<'END'
{PERFECT}END
echo 'hypothesis = "The label is the last word."' > proposals/last-word/proposal.toml; echo seen > notes/memo"""


def shell(kind, command):
    return Say(
        "Next.", [("Bash", {"command": command}) if kind == "claude-code" else ("exec_command", {"cmd": command})]
    )


def results(asked):
    return [text for role, text in asked.turns if role == "tool"]


def with_program(project, kind, model, sandbox):
    proposer = {"kind": kind, "model": model.settings(PROVIDERS[kind], price=PRICE)}
    return project.configure(proposer=proposer, sandbox=sandbox)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "sandbox"),
    [("claude-code", "docker"), ("codex", "bubblewrap"), ("claude-code", "bubblewrap"), ("codex", "docker")],
    indirect=["sandbox"],
)
def test_an_iteration_leaves_a_candidate(project, serve, kind, sandbox):
    steps = [shell(kind, "cat archive/candidates/c000/scores.json; env | grep API_KEY"), shell(kind, WRITE), "Done."]
    model = serve(lambda asked: steps[len(results(asked))], strict=False)
    done = with_program(project, kind, model, sandbox).run("search", "--candidates", 1, "--usd", 50)

    assert "Promoted: last-word" in done.stdout
    found = project.rows("SELECT origin, status, hypothesis FROM candidates WHERE id = 'c001'")
    assert found == [(kind, "evaluated", "The label is the last word.")]
    assert project.rows("SELECT failure, files_read FROM iterations") == [("", ["archive/candidates/c000/scores.json"])]
    assert (project.state / "proposer/notes/memo").read_text() == "seen\n"
    assert project.rows("SELECT input_tokens, output_tokens FROM spend") == [(model.input_tokens, model.output_tokens)]
    transcript = project.transcript(1)
    assert [event["kind"] for event in transcript] == ["model", "action", "model", "action", "model", "output"]
    assert "Write a better harness" in str(transcript[0]["request"]) and transcript[2]["request"]["after_messages"]
    assert '"score": 0.25' in transcript[1]["result"] and "API_KEY=dummy-key-for-tests" not in transcript[1]["result"]


@pytest.mark.parametrize("kind", PROVIDERS)
def test_the_cap_stops_a_program_that_never_ends(project, serve, bubblewrap, kind):
    model = serve(lambda asked: shell(kind, "true" if results(asked) else WRITE), strict=False)
    done = with_program(project, kind, model, bubblewrap).run("search", "--usd", 2)
    paid = (model.input_tokens * PRICE["input"] + model.output_tokens * PRICE["output"]) / 1e6
    assert "usd budget" in done.stderr and len(model.asked) > 2
    assert project.value("SELECT sum(usd) FROM spend") == pytest.approx(paid) and paid <= 2
    assert project.json("show", "last-word")["score"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_program_that_is_killed_in_mid_call_is_still_paid_for(project, serve, bubblewrap, kind):
    streaming, killed = threading.Event(), threading.Event()
    held = Say("Thinking it over.", midway=lambda: (streaming.set(), killed.wait(60)))
    model = serve(lambda asked: held if results(asked) else shell(kind, WRITE), strict=False)
    with with_program(project, kind, model, bubblewrap).start("search", "--candidates", 1, "--usd", 50) as search:
        try:
            assert streaming.wait(120)
            family = psutil.Process(search.pid).children(recursive=True)
            os.kill(next(p.pid for p in family if p.name() in ("claude", "codex")), signal.SIGKILL)
            errors = search.communicate(timeout=120)[1]
        finally:
            killed.set()
            search.kill()
    assert search.returncode == 0 and f"{kind} exited with status -9" in errors
    paid = (model.input_tokens * PRICE["input"] + model.output_tokens * PRICE["output"]) / 1e6
    assert project.value("SELECT sum(usd) FROM spend") > paid  # the unfinished call counts at its worst case
    assert project.json("show", "last-word")["score"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["claude-code", "codex"])
def test_a_killed_search_resumes_its_program_from_the_last_call(project, serve, bubblewrap, kind):
    killed = threading.Event()

    def script(asked):
        done = len(results(asked))
        if done == 2 and not killed.is_set():
            search.kill()
            killed.set()
        return shell(kind, [WRITE, "date +%N; mktemp"][done]) if done < 2 else "Done."

    model = serve(script, strict=False)
    with with_program(project, kind, model, bubblewrap).start("search", "--candidates", 1, "--usd", 50) as search:
        assert killed.wait(120)
    before = len(model.asked)
    project.run("search", "--candidates", 1, "--usd", 50)
    assert [len(results(asked)) for asked in model.asked[before:]] == [2]
    assert project.json("show", "last-word")["score"] == 1


def test_a_command_proposer_reaches_its_model(project, serve):
    model = serve(lambda asked: PERFECT)
    proposer = proposing("""
        import urllib.request
        body = json.dumps({"messages": [{"role": "user", "content": "Write it."}]}).encode()
        reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
        propose("asked", reply["choices"][0]["message"]["content"])
    """)
    project.configure(proposer=proposer | {"model": model.settings()}).run("search", "--candidates", 1)
    assert project.json("show", "asked")["score"] == 1
    assert project.rows("SELECT role, calls FROM spend") == [("proposer", 1)]


@pytest.mark.slow
def test_mini_swe_agent_runs_unmodified(tmp_path, serve, bubblewrap):
    steps = ["tr a-z A-Z < word.txt > result.txt", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"]
    model = serve(lambda asked: Say("Next.", [("bash", {"command": steps[asked.step]})]), strict=False)
    project = cases(Project(tmp_path), 4)
    (script,) = (block for block in blocks("harnesses.md", "sh") if block.startswith("# harness/run.sh"))
    project.write("harness/run.sh", script)
    project.configure(
        task={"kind": "command", "data": "evals/cases", "command": "diff expected.txt result.txt"},
        harness={"command": ["sh", "run.sh"]},
        model=model.settings(),
        sandbox=bubblewrap | {"packages": ["mini-swe-agent==2.4.6", "litellm==1.114.2"], "timeout": "4m"},
    )
    project.run("search", "--candidates", 0, timeout=600)
    assert project.json("show", "seed")["score"] == 1
    for trace in project.traces("c000"):
        calls = [event for event in trace if event["kind"] == "model"]
        assert [call["reply"]["tool_calls"][0]["arguments"]["command"] for call in calls] == steps
        assert trace[0]["input"] in calls[0]["request"]["messages"][1]["content"]


def cases(project, count):
    for n in range(count):
        project.write(f"evals/cases/{n}/instruction.md", f"Copy word.txt to result.txt, job {n}.")
        project.write(f"evals/cases/{n}/word.txt", f"word{n}\n")
        project.write(f"evals/cases/{n}/expected.txt", f"WORD{n}\n")
    return project


@pytest.mark.slow
def test_the_walk_through(tmp_path, serve, bubblewrap):
    rule = "Write results in capitals."
    propose = f"cp -r archive/candidates/c000/source proposals/caps; echo {rule} >> proposals/caps/AGENTS.md"

    def agent(asked):
        command = "tr a-z A-Z < word.txt > result.txt" if rule in str(asked.turns) else "cp word.txt result.txt"
        return "Done." if results(asked) else shell("codex", command)

    def proposer(asked):
        if len(results(asked)) == 1:
            assert "< WORD" in results(asked)[0]  # what the eval printed
        return [
            shell("codex", "grep -h '\"grade\"' archive/candidates/c000/traces/*"),
            shell("codex", propose),
            "Done.",
        ][len(results(asked))]

    project, page = cases(Project(tmp_path), 12), "your-agent.md"
    project.write("AGENTS.md", "Be brief.\n")
    for block in blocks(page, "sh"):
        project.write(block.split()[1], block)
    project.configure(**tomllib.loads(blocks(page, "toml")[0]))
    proposer_model, harness = serve(proposer, strict=False).settings(price=PRICE), serve(agent, strict=False).settings()
    model = harness | {"name": project.sections["model"]["name"]}
    project.configure(model=model, proposer={"model": proposer_model}, sandbox=bubblewrap)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)

    for line in "".join(blocks(page, "console")).splitlines():
        program, *arguments = line.replace("--candidates 10", "--candidates 1").split()[1:]
        if program == "metaharness":
            project.run(*arguments)
        else:
            subprocess.run([program, *arguments], cwd=tmp_path, check=True)
    assert (tmp_path / "AGENTS.md").read_text() == f"Be brief.\n{rule}\n"
    assert project.rows("SELECT verdict, delta, n FROM promotions") == [("promoted", 1, 6)]
    assert list(project.json("show", "promoted")["files"]) == ["AGENTS.md", "run.sh"]
