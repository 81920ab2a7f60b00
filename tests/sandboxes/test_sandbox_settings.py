"""The keys of each kind of sandbox, and the launch that they lead to."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from metaharness.core.config import SandboxConfig
from metaharness.core.files.trees import File
from metaharness.sandboxes import sandbox_kind
from metaharness.sandboxes.launch import ARCHIVE, GUEST_PACKAGE, PROGRAM, WORKSPACE, plan_launch, root_files
from metaharness.sandboxes.plugin_adapter import PluginKind

pytestmark = pytest.mark.unit

LIMITS = SandboxConfig.parse(memory=2**27, disk=2**20, processes=10)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"kind": "bubblewrap", "image": "mine"}, "`image`"),
        ({"kind": "process", "dockerfile": "Dockerfile"}, "`dockerfile`"),
        ({"kind": "docker", "image": "mine", "dockerfile": "Dockerfile"}, "`dockerfile`"),
        ({"kind": "docker", "options": {"size": 1}}, "`options`"),
        ({"packages": ["--no-deps"]}, "`packages`"),
    ],
)
def test_a_key_that_does_not_fit_is_named(keys, named):
    with pytest.raises(ValidationError, match=named):
        SandboxConfig.parse(**keys)


@pytest.mark.parametrize("kind", ["auto", "docker"])
def test_a_dockerfile_is_a_custom_image_and_a_project_file(kind):
    config = SandboxConfig.parse(kind=kind, dockerfile="image/Dockerfile")
    assert config.has_custom_image
    assert config.project_files == ["image/Dockerfile"]
    assert not SandboxConfig.parse(kind=kind).has_custom_image


def test_a_plugin_takes_options_and_no_packages():
    assert sandbox_kind("unknown") is PluginKind
    assert PluginKind(options={"size": 1}).study_settings == {"options": {"size": 1}}
    assert PluginKind().study_settings == {}
    with pytest.raises(ValidationError, match="`packages`"):
        PluginKind(packages=["numpy"])


@pytest.mark.parametrize(("role", "shares"), [("harness", 1), ("command", 4)])
def test_forks_share_the_limits_and_commands_each_get_their_own(role, shares):
    launch = plan_launch(LIMITS, role, {}, jobs=4)
    assert launch.memory == shares * 2**27
    assert launch.disk == shares * 2**20
    assert launch.processes == shares * 10 + 2 + 2 * 4
    assert json.loads(launch.arguments[-1]) == {"role": role, "output": LIMITS.output, "processes": launch.processes}


def test_only_a_workspace_has_more_than_tmp():
    plain = plan_launch(LIMITS, "harness", {})
    assert (plain.scratch, plain.mounts, plain.network) == (["/tmp"], {}, False)

    workspace = plan_launch(LIMITS, "workspace", {}, archive=Path("/a"), program=Path("/p"))
    assert workspace.scratch == ["/tmp", WORKSPACE]
    assert workspace.mounts == {ARCHIVE: Path("/a"), PROGRAM: Path("/p")}
    assert workspace.environment["METAHARNESS_PROGRAM"] == PROGRAM


def test_the_root_holds_the_guest_and_the_harness():
    files = root_files(plan_launch(LIMITS, "harness", {"harness.py": File(b"code")}))
    assert files["source/harness.py"].data == b"code"
    assert f"lib/{GUEST_PACKAGE}/__main__.py" in files
