"""`init --skill`, which teaches a coding agent to use metaharness."""

import re
import tomllib

from support.project import Project

from metaharness.core.config import Config


def test_the_skill_names_real_commands_and_a_valid_project(tmp_path):
    project = Project(tmp_path)
    for _ in range(2):
        project.run("init", "--skill")
    skill, copy = (tmp_path / folder / "skills/metaharness/SKILL.md" for folder in (".claude", ".agents"))
    text = skill.read_text()
    assert text == copy.read_text() and re.match(r"---\nname: metaharness\ndescription: [^\n:]{50,1024}\n---\n", text)
    Config.model_validate(tomllib.loads(re.search(r"```toml\n(.*?)```", text, re.S)[1]))
    flags = {}
    for command, rest in re.findall(r"`metaharness\s+(\w+)([^`]*)`", text):
        flags.setdefault(command, set()).update(re.findall(r"--[\w-]+", rest))
    assert {"workspace", "submit", "heldout"} <= flags.keys()
    for command, used in flags.items():
        assert used <= set(re.findall(r"--[\w-]+", project.run(command, "--help").stdout))
    skill.write_text("mine")
    assert "SKILL.md" in project.run("init", "--skill", status=2).stderr and skill.read_text() == "mine"
