"""Each kind of untrusted code is cut off from a listener that the same sandbox reaches when it is given a network."""

import socket

import docker
import pytest
from support.project import harness, proposing


def host_address(kind):
    """Return the address at which a sandbox with a network finds this machine."""
    if kind == "bubblewrap":
        return "127.0.0.1"
    bridge = docker.from_env().networks.get("bridge").attrs["IPAM"]["Config"][0]
    return bridge.get("Gateway") or bridge["Subnet"].rpartition(".")[0] + ".1"


def callers_of(listener):
    listener.setblocking(False)
    callers = set()
    while True:
        try:
            connection, _ = listener.accept()
        except BlockingIOError:
            return callers
        with connection:
            callers.add(connection.recv(99).decode())


@pytest.mark.parametrize("sandbox", ["docker", "bubblewrap"], indirect=True)
def test_no_harness_grader_or_proposer_has_a_network_that_was_not_granted(project, sandbox):
    with socket.create_server((host_address(sandbox["kind"]), 0)) as listener:

        def calling(name):
            connect = f"line.connect_ex({listener.getsockname()!r})"
            return f"import socket; line = socket.socket(); line.settimeout(5); {connect} or line.send(b'{name}')"

        project.write("harness/harness.py", harness(calling("harness"), "return 'red'"))
        granted = harness(calling("granted"), "return 'red'")
        proposer = proposing(f"""
            {calling("proposer")}
            (propose("granted", {granted!r}) / "harness-needs.toml").write_text("network = true")
        """)
        grader = ["python3", "-c", calling("grader")]
        project.configure(
            task={"kind": "command", "command": grader, "sizes": {"search": 2, "heldout": 2}},
            harness={"allow": {"network": True}},
            proposer=proposer,
            sandbox=sandbox | {"isolation": "fork"},
        )
        project.run("search", "--candidates", 1, "--no-heldout")
        assert project.rows("SELECT DISTINCT status, score FROM episodes") == [("ok", 1)]
        assert callers_of(listener) == {"granted"}
