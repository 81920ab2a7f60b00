"""`metaharness.Container`."""

import socket
import threading
from contextlib import closing

import docker
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.docs import blocks
from support.engine import Engine
from support.project import Project, eventually, harness

from metaharness import Container

PAGE = 4096
PLACES = "/ /tmp /dev /dev/shm /dev/mqueue /etc /bin /proc /sys/fs/cgroup /world /world/home"
WRITABLE = f'for place in {PLACES}; do (: > "$place/x") 2>/dev/null && echo $place; done'


def test_the_disk_is_conserved(image):
    """A write succeeds just if its pages are free, and deleting gives all of them back."""
    with closing(Container(image, disk=4 * PAGE)) as box:

        @settings(max_examples=5)
        @given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3 * PAGE)), min_size=4, max_size=12))
        def check(writes):
            held, succeeded = {}, ""
            for name, size in writes:
                free = 4 * PAGE - sum(-(-other // PAGE) * PAGE for key, other in held.items() if key != name)
                held[name], succeeded = min(size, free), succeeded + "ny"[size <= free]
            script = "".join(f"; printf %{size}s '' > {name} && printf y || printf n" for name, size in writes)
            assert box.run(f"rm -f *{script}")["stdout"] == succeeded
            assert box.files() == {f"/world/home/{name}": b" " * size for name, size in held.items()}

        check()


def test_only_the_disk_can_be_written_and_it_is_kept(image, tmp_path):
    keep = tmp_path / "disk.tar"
    with closing(Container(image, root=True, disk="8KB", keep=keep)) as box:
        assert box.run(f"echo law > /world/law; {WRITABLE}")["stdout"].split() == ["/world", "/world/home"]
        box.run("ln -s ../../usr/bin/env out; ln -s ../law inside")
        sparse = box.run("cat > big; python3 -c 'import os; os.truncate(\"big\", 2**40)'", stdin="hello")
        assert "not saved" in sparse["stderr"]
    with closing(Container(image, disk="8KB", keep=keep)) as box:
        ran = box.run(f"rm x; echo mine > /world/law; {WRITABLE}; echo $UID")
        assert ran["stdout"].split() == ["/world/home", "1000"]
        links = """python3 -c 'import os; print(*map(os.readlink, ["out", "inside"]))'"""
        assert box.run(links)["stdout"].split() == ["/usr/bin/env", "../law"]
        assert box.files() == {"/world/law": b"law\n", "/world/x": b"", "/world/home/x": b""}
    with pytest.raises(ValueError, match="closed"):
        box.run("true")


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"disk": 5000}, "whole number of pages"), ({"memory": "much"}, "memory: "), ({"cpus": 0}, "cpus")],
)
def test_bad_settings_are_refused(options, problem):
    with pytest.raises(ValueError, match=problem):
        Container("any", **options)


def test_the_network_is_off_unless_asked_for(image):
    bridge, heard = docker.from_env().networks.get("bridge").attrs["IPAM"]["Config"][0], []
    address = bridge.get("Gateway") or bridge["Subnet"].rpartition(".")[0] + ".1"
    with socket.create_server((address, 0)) as listener:
        threading.Thread(target=lambda: heard.append(listener.accept()[0].recv(99)), daemon=True).start()
        for name, options in {"default": {"root": True}, "online": {"network": True}}.items():
            with closing(Container(image, **options)) as box:
                box.run(f"echo {name} > /dev/tcp/{address}/{listener.getsockname()[1]}", timeout=5)
        assert eventually(lambda: heard) == [b"online\n"]


@pytest.mark.slow
def test_memory_time_and_cpu_are_limited(image):
    with closing(Container(image, memory="32MB", cpus=0.25)) as box:
        assert box.run("python3 -c 'b\"x\" * 2**27'")["return_code"] == 137
        assert box.run("sleep 60", timeout=0.5)["return_code"] is None
        spin = "import time\nend, cpu = time.time() + 2, time.process_time()\nwhile time.time() < end: pass\n"
        assert float(box.run("python3", stdin=spin + "print(time.process_time() - cpu)")["stdout"]) < 0.7


@pytest.fixture
def documented(tmp_path, image):
    project = Project(tmp_path).configure(task={"kind": "python"}, sandbox={"kind": "docker", "image": image})
    world = next(block for block in blocks("worlds.md", "python") if "Container" in block)
    rest = "\nepisodes = lambda: [{'input': n} for n in range(8)]\ngrade = lambda episode, answer, world: 1"
    project.write("task.py", world + rest)
    return project


@pytest.mark.slow
def test_no_container_or_volume_outlives_a_kill_and_the_files_do(documented):
    documented.write("harness/harness.py", harness("while True: episode.world.call('shell', command='echo x >> a')"))
    client, trace = docker.from_env(), documented.state / "runs/seed/trace.jsonl"
    with documented.start("run", "seed") as process:
        own = {"all": True, "filters": {"label": f"metaharness.pid={process.pid}"}}
        assert eventually(lambda: trace.exists() and trace.read_text().count("echo x") > 2, 60)
        volumes = {mount["Name"] for one in client.api.containers(**own) for mount in one["Mounts"] if "Name" in mount}
        process.kill()
    assert len(volumes) == 2 and eventually(lambda: not client.api.containers(**own))
    assert eventually(lambda: not volumes & {volume.name for volume in client.volumes.list()})
    done = trace.read_text().count("echo x")
    documented.write("harness/harness.py", harness("return episode.world.call('shell', command='wc -l < a')['stdout']"))
    assert int(documented.run("run", "seed").stdout.split("answer: ")[1].split()[0]) - done in (0, 1)


@pytest.mark.slow
def test_a_dead_engine_is_unavailable_even_if_the_harness_swallows_it(documented, image, serve, monkeypatch):
    engine = Engine()
    server = serve(lambda asked: (len(server.asked) == 1 and engine.die()) or "ok")
    monkeypatch.setenv("DOCKER_HOST", engine.address)
    documented.write(
        "task.py", (documented.root / "task.py").read_text().replace("Container(", f"Container({image!r}, ")
    )
    act = "episode.world.call('shell', command='true')"
    documented.write("harness/harness.py", harness(act, "self.ctx.model('x')", f"try: {act}", "except Exception: pass"))
    documented.configure(model=server.settings(), sandbox={"kind": "process", "image": None}, search={"concurrency": 1})
    assert "Docker" in documented.run("search", "--candidates", 0, status=1).stderr
    assert documented.rows("SELECT DISTINCT status, score FROM episodes") == [("unavailable", None)]
    engine.up = True
    with documented.start("search", "--candidates", 0) as again:  # which also clears what the first had to leave
        assert again.wait() == 0
    engine.close()
    assert documented.rows("SELECT DISTINCT status, score FROM episodes") == [("ok", 1)]
