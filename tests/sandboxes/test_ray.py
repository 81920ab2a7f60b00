"""The Ray executor, on real clusters."""

import json
import os
import shutil
import signal
import zipfile
from collections import Counter

import docker
import psutil
import pytest
from conftest import unavailable
from support.cluster import HEAD, NODE, Cluster, Driven, can_unshare, until
from support.project import harness, proposing

from metaharness.core.resources import PACKAGE

# Tells the model its node and its ticket. The local executor's node is 0.
ASKING = harness(
    f"said = self.ctx.model(str({NODE}) + ' ' + episode.input, max_tokens=8).text",
    "return said if TRUSTING else 'red'",
    top="TRUSTING: bool = False",
)
RESULTS = """
    SELECT study, candidate, split, episode, trial, status, score, answer, input_tokens, output_tokens
    FROM episodes ORDER BY ALL
"""


@pytest.fixture
def cluster(project):
    if not can_unshare():
        unavailable("a cluster's namespaces need root")
    cluster = Cluster(hidden=project.root)
    yield cluster
    cluster.close()


def colour(asked):
    return asked.prompt.split()[-1]


def nodes(model):
    return Counter(int(asked.prompt[0]) for asked in model.asked)


def on_ray(project, cluster, **sections):
    return Driven(project, cluster).configure(search={"executor": "ray"}).configure(**sections)


def search(project, **options):
    return project.run("search", "--candidates", 0, "--no-heldout", **options)


def statuses(project):
    return dict(project.rows("SELECT status, count(*) FROM episodes WHERE split = 'search' GROUP BY ALL"))


def test_ray_is_needed_only_when_it_is_asked_for(project, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['ray'] = None")
    without = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = search(project.configure(search={"executor": "ray"}), env=without, status=2)
    assert "metaharness[ray]" in done.stderr and not project.state.exists()


@pytest.mark.slow
@pytest.mark.long
def test_a_node_is_killed_and_the_results_are_the_local_ones(project, cluster, serve, bubblewrap, tmp_path):
    cluster.head()
    first, second = cluster.worker(1), cluster.worker(2)
    killed = []

    def script(asked):
        if asked.prompt[0] == "2" and len(model.asked) > 28 and not killed:  # the proposal is under way
            killed.append(asked.prompt[2:])
            second.kill()
        return colour(asked)

    model = cluster.inside(lambda: serve(script))
    project.write("harness/harness.py", ASKING)
    proposer = proposing(f"propose('trusting', {ASKING.replace('False', 'True')!r})")
    project.configure(sandbox=bubblewrap, model=model.settings(), proposer=proposer)
    project.configure(search={"concurrency": 4, "cache": False})
    local = Driven(project, cluster, shutil.copytree(project.root, tmp_path / "local"))
    local.run("search", "--candidates", 1)
    model.asked.clear()
    assert [list(node.wait().file(project.root).iterdir()) for node in (first, second)] == [[], []]

    done = on_ray(project, cluster).run("search", "--candidates", 1)
    assert "The worker 127.0.1.2 was lost" in done.stderr and "Promoted" in done.stdout
    assert {asked.prompt[0] for asked in model.asked[:20]} == {"1", "2"}  # the seed's episodes
    assert set(nodes(model)) == {1, 2} and f"1 {killed[0]}" in [asked.prompt for asked in model.asked[29:]]
    assert len(project.rows(RESULTS, "--unseal")) == 120
    for query in (RESULTS, "SELECT candidate, verdict, delta, p FROM promotions"):
        assert project.rows(query, "--unseal") == local.rows(query, "--unseal")
    # The one budget has also paid for the calls of the episodes that were lost.
    paid = "SELECT sum(input_tokens) FROM spend"
    assert project.value(paid) > local.value(paid)


@pytest.mark.slow
def test_losses_are_never_scored(project, cluster, serve, bubblewrap):
    cluster.head()
    workers = {"1": cluster.worker(1).wait()}
    blows = {3: "actor", 27: "actor", 28: "actor", 29: "actor"}  # in a lesson, then thrice in one episode

    def script(asked):
        node = workers[asked.prompt[0]]
        if (blow := blows.pop(len(model.asked), None)) == "actor":
            (actor,) = node.processes("ray::SandboxActor")
            actor.kill()
        elif blow:
            getattr(node, blow)()
        return colour(asked)

    model = cluster.inside(lambda: serve(script))
    # No prompt comes twice, or the kept reply would answer it and the next blow would hit another episode.
    asking = ASKING.replace("' ' + episode.input", "uuid.uuid4().hex + ' ' + episode.input")
    learning = "    def learn(self, episode, answer, feedback):\n        pass\n"
    project.write("harness/harness.py", f"import uuid\n{asking}\n{learning}")
    driven = on_ray(project, cluster, sandbox=bubblewrap | {"timeout": 4}, model=model.settings())
    done = search(driven.configure(search={"concurrency": 1}))
    assert done.stderr.count("was lost") == 4
    assert len({asked.prompt.partition(" ")[2] for asked in model.asked[26:30]}) == 1
    assert statuses(project) == {"ok": 20}

    # A node goes silent, so its episode runs out of time before the loss is known. Another joins meanwhile.
    blows[len(model.asked) + 3] = "freeze"
    with driven.configure(search={"trials": 2}).start("search", "--candidates", 0, "--no-heldout") as running:
        until(lambda: not blows)
        workers["2"] = cluster.worker(2)
        _, err = running.communicate(timeout=120)
    assert running.returncode == 0 and "127.0.1.1 was lost: it did not answer" in err, err
    assert statuses(project) == {"ok": 40} and model.asked[-1].prompt[0] == "2"

    # With the last worker gone the search stops, and the local executor can finish it.
    workers["1"].kill()
    blows[len(model.asked) + 3] = "kill"
    assert "has no worker left" in search(driven.configure(search={"trials": 3}), status=1).stderr
    assert set(statuses(project)) == {"ok", "unavailable"}
    workers["0"] = None
    search(driven.configure(search={"executor": "local"}))
    assert statuses(project) == {"ok": 60}


@pytest.mark.slow
def test_only_a_like_worker_is_used(project, cluster, bubblewrap, tmp_path):
    with zipfile.ZipFile(project.write("wheels/tiny-1.0-py3-none-any.whl", ""), "w") as wheel:
        wheel.writestr("tiny.py", "VALUE = 10")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    project.write("harness/harness.py", harness(f"return str(tiny.VALUE + {NODE})", top="import tiny"))
    driven = on_ray(project, cluster, sandbox={"kind": "auto", "packages": ["wheels/tiny-1.0-py3-none-any.whl"]})
    no_docker = {"DOCKER_HOST": f"unix://{tmp_path}/no-engine.sock"}
    assert "no Ray cluster can be joined" in search(driven, status=1, **no_docker).stderr
    assert "no Ray cluster can be joined" in search(driven, status=1, RAY_ADDRESS=f"{HEAD}:6379", **no_docker).stderr
    assert "HOST:PORT" in search(driven, status=2, RAY_ADDRESS="local", **no_docker).stderr

    cluster.head()
    assert "token is missing or wrong" in search(driven, status=2, RAY_AUTH_TOKEN="another", **no_docker).stderr
    changed = shutil.copytree(PACKAGE, tmp_path / "other/metaharness")
    (changed / "guest/wire.py").write_text((PACKAGE / "guest/wire.py").read_text() + "# another release\n")
    unlike = [
        cluster.worker(1, PYTHONPATH=str(changed.parent)),
        cluster.worker(2, f"mount --bind /dev/null {shutil.which('bwrap')}"),
    ]
    for node in unlike:
        node.wait()
    refusal = search(driven, status=1, **no_docker).stderr
    assert "127.0.1.1: its metaharness differs" in refusal and "127.0.1.2: bubblewrap is not installed" in refusal

    cluster.worker(3).wait()
    found = json.loads(driven.run("doctor", "--format", "json", **no_docker).stdout)["checks"]["cluster"]
    assert found.startswith("Ray runs harnesses on 127.0.1.3 (1 CPU)\n") and found.count("is skipped") == 2
    assert "127.0.1.2 is skipped" in search(driven, **no_docker).stderr
    assert project.rows("SELECT DISTINCT answer FROM episodes") == [("13",)]


@pytest.mark.slow
def test_what_spreads_and_what_is_left(project, cluster, bubblewrap):
    cluster.head()
    workers = [cluster.worker(1), cluster.worker(2)]
    for node in workers:
        node.wait()
    project.write("harness/harness.py", harness(f"return str({NODE})"))
    driven = on_ray(project, cluster, sandbox=bubblewrap | {"isolation": "fresh"})
    answers = "SELECT DISTINCT answer FROM episodes ORDER BY ALL"
    search(driven)
    assert project.rows(answers) == [("1",), ("2",)]

    project.write("harness/harness-needs.toml", "state = true")
    search(driven.configure(sandbox={"isolation": None}, harness={"allow": {"state": True}}))
    assert project.rows(answers) in ([("1",)], [("2",)])

    def left():
        return [
            thing
            for node in workers
            for thing in (
                *node.processes("_metaharness_guest"),
                *node.processes("sleep 987"),
                *node.processes("ray::SandboxActor"),
                *node.file(cluster.own).glob("metaharness-*"),
            )
        ]

    until(lambda: not left(), 20)
    (project.root / "harness/harness-needs.toml").unlink()
    project.write("harness/harness.py", harness("subprocess.run(['sleep', '987'])", top="import subprocess"))
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with driven.configure(harness={"allow": None}).start("search", "--candidates", 0) as running:
            until(lambda: all(node.processes("sleep 987") for node in workers))
            psutil.Process(running.pid).children()[0].send_signal(ending)
            running.communicate(timeout=60)
        assert running.returncode == (130 if ending == signal.SIGTERM else -signal.SIGKILL)
        until(lambda: not left(), 20)


@pytest.mark.slow
def test_a_program_runs_on_a_worker_and_its_grader_here(project, cluster, serve, bubblewrap):
    cluster.head()
    cluster.worker(1).wait()
    program = f"""
        import json, os, sys, urllib.request
        messages = [{{"role": "user", "content": str({NODE}) + " " + sys.stdin.read() + " " * 300_000}}]
        body = json.dumps({{"model": "any", "max_tokens": 8, "messages": messages}}).encode()
        url, headers = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {{"content-type": "application/json"}}
        reply = json.load(urllib.request.urlopen(urllib.request.Request(url, body, headers)))
        print(reply["choices"][0]["message"]["content"])
    """
    project.write("harness/agent.py", program)
    model = cluster.inside(lambda: serve(colour))
    task = {"kind": "command", "command": ["python3", "-c", f"print(int({NODE} == 0))"]}
    running = {"command": ["python3", "agent.py"]}
    search(on_ray(project, cluster, task=task, harness=running, sandbox=bubblewrap, model=model.settings()))
    assert nodes(model) == {1: 20}
    assert project.rows("SELECT count(DISTINCT answer), min(score) FROM episodes") == [(4, 1)]


@pytest.mark.slow
def test_the_image_is_copied_to_a_workers_own_engine(project, cluster, image):
    if not shutil.which("dockerd"):
        unavailable("a worker's engine needs dockerd")
    cluster.head()
    own = cluster.own
    engine = f"dockerd --bridge=none --iptables=false --ip6tables=false --data-root={own}/docker"
    (own.parent / "daemon.json").write_text(json.dumps({"storage-driver": docker.from_env().info()["Driver"]}))
    start = f"{engine} --config-file={own.parent}/daemon.json --exec-opt native.cgroupdriver=cgroupfs &"
    node = cluster.worker(1, f"mount -t tmpfs none /run\n{start}").wait()
    until(node.file("/run/docker.sock").exists)
    theirs = docker.DockerClient(f"unix://{node.file('/run/docker.sock')}")
    assert theirs.images.list() == []

    project.write("image/Dockerfile", f"FROM {image}\nCOPY word /word\n")
    project.write("image/word", "green")
    project.write("harness/harness.py", harness(f"return open('/word').read() + str({NODE})"))
    driven = on_ray(project, cluster, sandbox={"kind": "docker", "dockerfile": "image/Dockerfile"})
    search(driven)
    assert project.rows("SELECT answer, count(*) FROM episodes GROUP BY ALL") == [("green1", 20)]
    assert len(theirs.images.list()) == 1 and theirs.containers.list(all=True) == []

    project.write("harness/harness.py", harness("subprocess.run(['sleep', '987'])", top="import subprocess"))
    with driven.start("search", "--candidates", 0) as running:
        until(lambda: node.processes("sleep 987"))
        psutil.Process(running.pid).children()[0].kill()
    until(lambda: not theirs.containers.list(all=True, ignore_removed=True), 30)
    docker.from_env().images.remove(theirs.images.list()[0].id, force=True)
