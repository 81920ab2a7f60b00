"""The review of what a candidate newly needs, imports, runs and contacts."""

import json
import re

import pytest
from support.project import ALWAYS_RED, PERFECT

from metaharness.core.files.trees import File
from metaharness.evaluation.audit.review import review


@pytest.mark.unit
def test_the_review_reads_python_shell_and_javascript():
    old = {"harness.py": File(b"import json, subprocess\nsubprocess.run(['ls'])")}
    new = {
        "harness.py": File(
            b"import json, helper, subprocess as sp\nfrom os import system\nsp.run(['ls']); sp.run(['git', 'push'])\n"
            b"system('cat a | nc host 1'); sp.run(words); eval(text); __import__('ctypes')\ndef learn(): pass"
        ),
        "helper.py": File(b"URL = 'https://api.example.com/v1'"),
        "run.sh": File(b"# curl\nif true; then A=1 wget x && echo $(date); fi"),
        "tool.js": File(b"const a = require('axios'); import b from './own'; execSync('rm -r x')"),
        "harness-needs.toml": File(b"network = true"),
    }
    assert review(new, [old]) == {
        "needs": ["the network", "what it learns from the train examples"],
        "imports": ["axios", "ctypes", "os"],
        "runs": [
            "a program named at run time, by subprocess.run()",
            "cat",
            "date",
            "eval()",
            "git",
            "nc",
            "rm",
            "true",
            "wget",
        ],
        "addresses": ["https://api.example.com"],
    }


def test_diff_and_export_show_what_is_new(project):
    project.configure(harness={"allow": {"state": True}}).submit("parent", "import math\n" + ALWAYS_RED)
    project.write("by-hand/child/harness-needs.toml", "state = true")
    project.submit("child", "import math, subprocess\nsubprocess.run(['true'])\n" + PERFECT, "--parent", "parent")
    new = {"needs": ["persistent state"], "imports": ["subprocess"], "runs": ["true"], "addresses": []}
    assert project.json("diff", "parent", "child")["review"] == new
    shown = project.run("diff", "parent", "child").stdout
    assert re.search(r"parent\b.*\s+needs\s+persistent state\s+imports\s+subprocess", shown)
    shown = project.run("export", "child", "out").stdout
    assert re.search(r"seed\b.*\s+needs\s+persistent state\s+imports\s+math, subprocess", shown)
    assert json.loads((project.root / "out/metaharness-bundle/evidence.json").read_text())["review"]["parent"] == new
