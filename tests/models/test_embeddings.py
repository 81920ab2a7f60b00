"""Embeddings, through `ctx.embed` and /v1/embeddings."""

import base64
import json
import struct

import pytest
from support.embeddings import EmbeddingServer, vector_of
from support.project import harness

POST = """
import json, os, urllib.error, urllib.request

def attempt(body):
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/embeddings", json.dumps(body).encode())
    try:
        return [200, json.load(urllib.request.urlopen(request))]
    except urllib.error.HTTPError as error:
        return [error.code, json.load(error)["error"]["message"]]
"""
NAME = "text-embedding-3-small"


@pytest.fixture
def embedder():
    with EmbeddingServer() as server:
        yield server


@pytest.fixture
def chat(project, serve):
    """The server of [model], in a project with two search episodes."""
    server = serve(lambda asked: "red")
    project.configure(model=server.settings(), task={"sizes": {"search": 2, "heldout": 2}})
    return server


def listing(project, embedder, **keys):
    return project.configure(**{"models.vectors": embedder.settings(**keys)})


def answer_of(project, *lines, **more):
    """Run a seed, and return its answer to one episode."""
    project.write("harness/harness.py", harness(*lines, top=POST, **more))
    project.run("search", "--candidates", 0)
    return json.loads(project.rows("SELECT answer FROM episodes")[0][0])


def spend_on(project, name):
    return project.rows(f"SELECT sum(input_tokens), sum(usd) FROM spend WHERE model = '{name}'")[0]


@pytest.mark.parametrize("knows_base64", [True, False])
def test_a_text_gives_a_vector_and_a_list_gives_a_list(project, chat, embedder, knows_base64):
    embedder.knows_base64 = knows_base64
    body = "embed = self.ctx.embed", "return [embed('a b'), embed(['c', 'd d'], model='vectors'), embed([])]"
    answer = answer_of(listing(project, embedder), *body)
    assert answer == [vector_of("a b"), [vector_of("c"), vector_of("d d")], []]
    assert len(embedder.asked) == 2 and not chat.asked, "the two episodes share their vectors"
    assert spend_on(project, NAME) == (5, pytest.approx(5 * 0.02 / 1e6)), "the price is from the tables"

    first, second = (event for event in project.traces("c000")[0] if event["kind"] == "embedding")
    assert (first["model"], first["request"]["input"], first["usage"]["input_tokens"]) == (NAME, ["a b"], 2)
    assert "asked_for" not in first and second["asked_for"] == "vectors"


def test_a_program_gets_the_form_that_it_asks_for(project, chat, embedder):
    bodies = [
        {"input": "a b", "encoding_format": "base64"},
        {"input": ["a b", "c"], "encoding_format": "float", "dimensions": 4},
        {"input": [[1, 2, 3], [4]]},
        {"input": [1, 2, 3]},
        {"input": []},
        {"input": [{"image": "http://127.0.0.1:9/a.png"}]},
    ]
    lines = f"return [attempt(body | {{'model': {NAME!r}}}) for body in {bodies!r}]"
    packed, short, tokens, one, *refused = answer_of(listing(project, embedder, extra_body={"truncate": True}), lines)

    def vectors(response):
        return [item["embedding"] for item in response[1]["data"]]

    assert list(struct.unpack("<64f", base64.b64decode(vectors(packed)[0]))) == vector_of("a b")
    assert vectors(short) == [vector_of("a b", 4), vector_of("c", 4)]
    assert vectors(tokens) == [vector_of([1, 2, 3]), vector_of([4])] and vectors(one) == [vector_of([1, 2, 3])]
    assert [status for status, _ in refused] == [400, 400]
    assert [body["truncate"] for body in embedder.asked] == [True] * 4
