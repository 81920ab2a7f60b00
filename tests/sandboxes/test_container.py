"""`metaharness.Container`: its disk, its limits, and its clean-up."""

import json
import math
import socket
import threading
from contextlib import closing

import docker
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.docs import blocks
from support.engine import Engine, host_address
from support.project import Project, eventually, harness

from metaharness import Container

PAGE = 4096
PLACES = "/ /tmp /dev /dev/shm /dev/mqueue /etc /bin /proc /sys/fs/cgroup /world /world/home"
LIST_WRITABLE_PLACES = f'for place in {PLACES}; do (: > "$place/x") 2>/dev/null && echo $place; done'


def test_the_disk_is_conserved(image):
    """A write succeeds only if its pages are free, and deleting a file gives all of its pages back."""
    with closing(Container(image, disk=4 * PAGE)) as container:

        @settings(max_examples=5)
        @given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3 * PAGE)), min_size=4, max_size=12))
        def check(writes):
            sizes = {}
            expected_output = ""
            for name, size in writes:
                other_pages = sum(math.ceil(sizes[other] / PAGE) for other in sizes if other != name)
                free = (4 - other_pages) * PAGE
                sizes[name] = min(size, free)
                expected_output += "y" if size <= free else "n"
            script = "".join(f"; printf %{size}s '' > {name} && printf y || printf n" for name, size in writes)
            assert container.run(f"rm -f *{script}")["stdout"] == expected_output
            assert container.files() == {f"/world/home/{name}": b" " * size for name, size in sizes.items()}

        check()


def test_only_the_disk_can_be_written_and_it_is_kept(image, not_podman, tmp_path):
    keep = tmp_path / "disk.tar"
    with closing(Container(image, root=True, disk="8KB", keep=keep)) as container:
        assert container.run(f"echo law > /world/law; {LIST_WRITABLE_PLACES}")["stdout"].split() == [
            "/world",
            "/world/home",
        ]
        container.run("ln -s ../../usr/bin/env out; ln -s ../law inside")
        sparse = container.run("cat > big; python3 -c 'import os; os.truncate(\"big\", 2**40)'", stdin="hello")
        assert "not saved" in sparse["stderr"]
    with closing(Container(image, disk="8KB", keep=keep)) as container:
        ran = container.run(f"rm x; echo mine > /world/law; {LIST_WRITABLE_PLACES}; echo $UID")
        assert ran["stdout"].split() == ["/world/home", "1000"]
        links = """python3 -c 'import os; print(*map(os.readlink, ["out", "inside"]))'"""
        assert container.run(links)["stdout"].split() == ["/usr/bin/env", "../law"]
        assert container.files() == {"/world/law": b"law\n", "/world/x": b"", "/world/home/x": b""}
    with pytest.raises(ValueError, match="closed"):
        container.run("true")


@pytest.mark.unit
@pytest.mark.parametrize(
    ("options", "named"),
    [({"disk": 5000}, f"disk.*{PAGE}"), ({"memory": "much"}, "memory"), ({"cpus": 0}, "cpus")],
)
def test_bad_settings_are_refused(options, named):
    with pytest.raises(ValueError, match=named):
        Container("any", **options)


def test_the_network_is_off_unless_asked_for(image):
    address = host_address("docker")
    heard = []
    with socket.create_server((address, 0)) as listener:
        threading.Thread(target=lambda: heard.append(listener.accept()[0].recv(99)), daemon=True).start()
        for name, options in {"default": {"root": True}, "online": {"network": True}}.items():
            with closing(Container(image, **options)) as container:
                container.run(f"echo {name} > /dev/tcp/{address}/{listener.getsockname()[1]}", timeout=5)
        assert eventually(lambda: heard) == [b"online\n"]


@pytest.mark.slow
def test_memory_time_and_cpu_are_limited(image):
    with closing(Container(image, memory="32MB", cpus=0.25)) as container:
        assert container.run("python3 -c 'b\"x\" * 2**27'")["return_code"] == 137
        assert container.run("sleep 60", timeout=0.5)["return_code"] is None
        spin = "import time\nend, cpu = time.time() + 2, time.process_time()\nwhile time.time() < end: pass\n"
        assert float(container.run("python3", stdin=spin + "print(time.process_time() - cpu)")["stdout"]) < 0.7


@pytest.fixture
def manuals_project(tmp_path, image):
    """A project whose world is the manual's example of a `Container`."""
    project = Project(tmp_path).configure(task={"kind": "python"}, sandbox={"kind": "docker", "image": image})
    world = next(block for block in blocks("worlds.md", "python") if "Container" in block)
    rest = "\nepisodes = lambda: [{'input': n} for n in range(8)]\ngrade = lambda episode, answer, world: 1"
    project.write("task.py", world + rest)
    return project


@pytest.mark.slow
def test_no_container_or_volume_outlives_a_kill_and_the_files_do(manuals_project, not_podman):
    appending = harness("while True: episode.world.call('shell', command='echo x >> a')")
    manuals_project.write("harness/harness.py", appending)
    client = docker.from_env()
    trace = manuals_project.state / "runs/seed/trace.jsonl"
    with manuals_project.start("run", "seed") as process:
        own = {"all": True, "filters": {"label": f"metaharness.pid={process.pid}"}}
        assert eventually(lambda: trace.exists() and trace.read_text().count("echo x") > 2, 60)
        volumes = set()
        for container in client.api.containers(**own):
            volumes.update(mount["Name"] for mount in container["Mounts"] if "Name" in mount)
        process.kill()
    assert len(volumes) == 2
    assert eventually(lambda: not client.api.containers(**own))
    assert eventually(lambda: not volumes & {volume.name for volume in client.volumes.list()})
    lines_written = trace.read_text().count("echo x")
    manuals_project.write(
        "harness/harness.py", harness("return episode.world.call('shell', command='wc -l < a')['stdout']")
    )
    manuals_project.run("run", "seed")
    events = [json.loads(line) for line in trace.read_text().splitlines()]
    (answer,) = [event["answer"] for event in events if event["kind"] == "answer"]
    assert int(answer) - lines_written in (0, 1)


@pytest.mark.slow
def test_a_dead_engine_is_unavailable_even_if_the_harness_swallows_it(manuals_project, image, serve, monkeypatch):
    engine = Engine()

    def cut_the_engine_at_the_first_call(asked):
        if len(server.asked) == 1:
            engine.die()
        return "ok"

    server = serve(cut_the_engine_at_the_first_call)
    monkeypatch.setenv("DOCKER_HOST", engine.address)
    task = (manuals_project.root / "task.py").read_text()
    manuals_project.write("task.py", task.replace("Container(", f"Container({image!r}, "))
    act = "episode.world.call('shell', command='true')"
    manuals_project.write(
        "harness/harness.py", harness(act, "self.ctx.model('x')", f"try: {act}", "except Exception: pass")
    )
    manuals_project.configure(
        model=server.settings(), sandbox={"kind": "process", "image": None}, search={"concurrency": 1}
    )
    assert "Docker" in manuals_project.run("search", "--candidates", 0, status=1).stderr
    assert manuals_project.rows("SELECT DISTINCT status, score FROM episodes") == [("unavailable", None)]
    engine.up = True
    # The second search also removes the containers that the first one had to leave.
    with manuals_project.start("search", "--candidates", 0) as again:
        assert again.wait() == 0
    engine.close()
    assert manuals_project.rows("SELECT DISTINCT status, score FROM episodes") == [("ok", 1)]
