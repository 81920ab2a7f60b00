"""Which sandbox the "auto" kind chooses."""

import asyncio
from pathlib import Path

import pytest
from support.project import harness

from metaharness.core.config import SandboxConfig
from metaharness.core.errors import InfrastructureError
from metaharness.sandboxes import channel, open_sandbox, sandbox_kind
from metaharness.sandboxes.base import Sandbox


class FakeSandbox(Sandbox):
    def start(self, launch):
        raise NotImplementedError


@pytest.fixture
def choose(monkeypatch):
    """A function that opens "auto" on a machine where only some kinds work. It returns the sandbox and the notices."""

    async def skip_check(sandbox):
        pass

    def run(working, previous=None, **keys):
        async def open_fake(config, context):
            if config.kind not in working:
                raise InfrastructureError(f"{config.kind} is broken")
            return FakeSandbox(config)

        for name in ("docker", "bubblewrap", "process"):
            monkeypatch.setattr(sandbox_kind(name), "open", open_fake)
        notices = []
        sandbox = asyncio.run(open_sandbox(SandboxConfig.parse(**keys), Path(), [], notices.append, previous))
        return sandbox, notices

    monkeypatch.setattr(channel, "check_guest_starts", skip_check)
    return run


@pytest.mark.unit
@pytest.mark.parametrize(
    ("working", "previous", "chosen", "notice_count"),
    [
        (["docker", "bubblewrap", "process"], None, "docker", 0),
        (["bubblewrap", "process"], None, "bubblewrap", 1),
        (["process"], None, "process", 1),
        (["docker", "bubblewrap", "process"], "bubblewrap", "bubblewrap", 0),
        (["docker", "bubblewrap", "process"], "process", "docker", 0),
    ],
)
def test_it_keeps_an_isolating_choice_and_otherwise_takes_the_best(choose, working, previous, chosen, notice_count):
    sandbox, notices = choose(working, previous)
    assert sandbox.name == chosen
    assert sandbox.is_fallback == (chosen == "process")
    assert len(notices) == notice_count


@pytest.mark.unit
def test_processes_that_the_user_asked_for_are_no_fallback(choose):
    sandbox, _ = choose(["process"], kind="process")
    assert not sandbox.is_fallback


@pytest.mark.unit
@pytest.mark.parametrize("settings", [{"previous": "docker"}, {"image": "mine"}, {"dockerfile": "Dockerfile"}])
def test_it_does_not_replace_a_docker_that_is_needed(choose, settings):
    with pytest.raises(InfrastructureError, match="docker"):
        choose(["bubblewrap", "process"], **settings)


@pytest.mark.unit
def test_the_chosen_kind_knows_which_keys_were_stated(choose):
    sandbox, _ = choose(["bubblewrap"], timeout="2m", image="")
    assert sandbox.config.model_fields_set == {"kind", "timeout"}
    assert sandbox.config.timeout == 120


def test_it_takes_bubblewrap_without_docker(project, bubblewrap, no_docker):
    done = project.configure(sandbox={"kind": "auto"}).run("search", "--candidates", 0)
    assert "bubblewrap" in done.stderr and "Docker" in done.stderr
    assert "bubblewrap" in done.stdout
    assert project.value("SELECT sandbox FROM studies") == "bubblewrap"


@pytest.mark.slow
def test_the_process_fallback_runs_only_seeds_and_their_tunings(project, no_docker, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    project.write("harness/harness.py", harness("return episode.input.split()[-1] if GOOD else ''", top="GOOD = False"))
    done = project.configure(sandbox={"kind": "auto"}).run("search")
    assert "isolation" in done.stderr
    assert project.value("SELECT sandbox FROM studies") == "process"
    assert [row["promoted"] for row in project.json("list")].count(True) == 1
    (caveat,) = [caveat for caveat in project.report()["caveats"] if "files" in caveat]
    assert "held-out" in caveat
    assert caveat in " ".join(done.stdout.split())

    assert 'kind = "process"' in project.submit("stranger", harness("return 1"), status=2).stderr
    project.configure(proposer={"kind": "command", "command": ["true"]}).run("search", status=2)
    assert project.value("SELECT count(*) FROM candidates") == 2
