"""The relay and its client, and what evals/gepa_arm.py gives to GEPA."""

import json
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.project import PERFECT

from evals import gepa_arm, relay, relay_client
from evals.relay import MalformedReplyError, Relay, parse_reply
from evals.relay_client import hand_in, next_request
from metaharness import Project
from metaharness.core.files.trees import read_tree
from metaharness.core.resources import bundled

PROPERTIES = {"path": {"type": "string"}, "content": {"type": "string"}, "timeout": {"type": "number"}}
TOOLS = [{"name": "write", "description": "Write a file.", "input_schema": {"properties": PROPERTIES}}]
CODE = "  print(\"a\\n\", 'é')\n\n@decorated\n"


@pytest.fixture
def in_background(monkeypatch):
    monkeypatch.setattr(relay, "SETTLING_SECONDS", 0)
    monkeypatch.setattr(relay_client, "WAIT_SECONDS", 30)
    pool = ThreadPoolExecutor(1)
    yield pool.submit
    pool.shutdown(wait=False)


def post(url, messages):
    body = json.dumps({"system": "Be brief.", "tools": TOOLS, "messages": messages}).encode()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, body, timeout=30) as response:
        return json.load(response)


@pytest.mark.unit
def test_a_conversation_goes_through_files(tmp_path, in_background):
    server = Relay(tmp_path, request_limit=1)
    opening = [{"role": "user", "content": "x" * 40_000}]
    with server.serving() as url:
        response = in_background(post, url, opening)
        first_page = next_request(tmp_path)
        assert relay.NEW_CONVERSATION in first_page and "Write a file." in first_page and "--page 2" in first_page
        assert len(first_page) < 30_000 and "--reply 1" in next_request(tmp_path, page=2)

        hand_in(tmp_path, 1, b"@@call write\n@@arg pa")
        assert "was not sent" in next_request(tmp_path)
        with pytest.raises(SystemExit):
            hand_in(tmp_path, 1, b"Too late.\n@@end")
        hand_in(tmp_path, 2, f"@@call write\n@@arg path a.py\n\n@@arg timeout 5\n@@arg content\n{CODE}\n@@end".encode())
        [call] = response.result()["content"]
        assert call["input"] == {"path": "a.py", "timeout": 5, "content": CODE}

        result = {"type": "tool_result", "tool_use_id": call["id"], "content": "wrote a.py"}
        turns = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        response = in_background(post, url, opening + turns)
        shown = next_request(tmp_path)
        assert relay.SAME_CONVERSATION in shown and "wrote a.py" in shown and "xxx" not in shown
        hand_in(tmp_path, 3, b"Done.\n@@end\n")
        assert response.result()["stop_reason"] == "end_turn"

        with pytest.raises(urllib.error.HTTPError):  # The limit lets a conversation finish, but starts no other.
            post(url, opening)
    server.close()

    assert next_request(tmp_path) == relay_client.END_OF_RUN
    assert (server.usage.requests, server.usage.conversations) == (2, 1)
    assert 20_000 < server.usage.input_tokens < 20_300
    assert 10_000 < server.usage.new_input_tokens < 10_200
    assert all(path.name.endswith((".request.txt", ".reply.txt")) for path in tmp_path.iterdir())


@pytest.mark.unit
@pytest.mark.parametrize(
    "reply",
    [
        "@@end",
        "@@arg path a\n@@end",
        "@@call erase\n@@end",
        "@@call write\n@@arg colour red\n@@end",
        "@@call write\n@@arg timeout soon\n@@end",
        "@@call write\n@@arg path a\n@@end\n@@call write\n@@end",
    ],
)
def test_a_malformed_reply_is_not_sent(reply):
    with pytest.raises(MalformedReplyError):
        parse_reply(reply, TOOLS, "call_1")


@pytest.mark.unit
@pytest.mark.parametrize("seed", ["zero_shot", "active_inference"])
def test_gepa_gets_every_file_of_the_seed(seed):
    files = read_tree(bundled("baselines") / seed)
    restored = gepa_arm.split_files(gepa_arm.join_files(files))
    assert {name: file.data for name, file in restored.items()} == {name: file.data for name, file in files.items()}


@pytest.mark.unit
def test_a_candidate_with_no_file_lines_is_the_harness():
    assert gepa_arm.split_files(PERFECT)["harness.py"].data.decode() == PERFECT


def test_gepa_is_told_what_the_brief_says_of_the_task_and_the_api(project, tmp_path):
    workspace = Project(project.root, progress=False).workspace(tmp_path / "workspace")
    background = gepa_arm.background(workspace)
    for fact in ("Give each input its label", "class Harness", "ctx.model(", "ctx.log(", "20 of the 20 examples"):
        assert fact in background
    assert "archive/" not in background and "proposals/" not in background
