"""How the Docker kind gets its image."""

import socket

from support.project import harness


def test_a_dockerfile_is_built_with_its_own_folder(project, image):
    project.write("image/colour", "blue")
    project.write("image/Dockerfile", f"FROM {image}\nCOPY colour /colour\nENV PYTHONPATH=/mine\n")
    project.write("harness/harness.py", harness("import sys", "return open('/colour').read(), '/mine' in sys.path"))
    project.configure(sandbox={"kind": "auto", "dockerfile": "image/Dockerfile"}).run("search", "--candidates", 0)
    assert project.rows("SELECT DISTINCT answer FROM episodes") == [('["blue", true]',)]


def test_a_dockerfile_beside_the_data_cannot_copy_it(project, image):
    project.write("Dockerfile", f"FROM {image}\nCOPY tickets.csv /\n")
    project.configure(sandbox={"kind": "docker", "dockerfile": "Dockerfile"})
    error = project.run("search", "--candidates", 0, status=2).stderr
    assert "tickets.csv" in error
    fix = error.rpartition(str(project.root / "Dockerfile"))[2]
    assert "COPY" in fix and "folder" in fix


def test_an_image_that_cannot_be_pulled_is_named(project, image):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        name = f"127.0.0.1:{closed.getsockname()[1]}/absent:1"
        done = project.configure(sandbox={"kind": "docker", "image": name}).run("search", "--candidates", 0, status=1)
    assert name in done.stderr and "`image`" in done.stderr
    assert not project.state.exists()
