"""Embeddings, through `ctx.embed` and /v1/embeddings."""

import asyncio
import base64
import json
import struct

import pytest
from support.embeddings import EmbeddingServer, vector_of
from support.project import harness

from metaharness.core.config import ModelConfig
from metaharness.core.errors import UnavailableError
from metaharness.models import open_model
from metaharness.models.caller import Caller
from metaharness.models.embeddings import embed
from metaharness.models.errors import RefusedRequestError, RejectedError
from metaharness.models.gateway import Gateway
from metaharness.models.routing import HarnessModels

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
    return json.loads(project.rows("SELECT answer FROM episodes WHERE split = 'search'")[0][0])


def spend_on(project, name):
    return project.rows(f"SELECT sum(input_tokens), sum(usd) FROM spend WHERE model = '{name}'")[0]


@pytest.mark.parametrize("knows_base64", [True, pytest.param(False, marks=pytest.mark.slow)])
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


def test_embeddings_never_go_to_a_model_that_was_not_asked_for(project, chat):
    lines = f"""
        try:
            self.ctx.embed('a')
        except self.ctx.ModelError as error:
            return [[400, str(error)], *(attempt({{'input': 'a', 'model': name}}) for name in ('scripted', {NAME!r}))]
    """
    project.write("harness/harness.py", harness(lines, top=POST))
    notices = project.run("search", "--candidates", 0).stderr
    answers = json.loads(project.rows("SELECT answer FROM episodes WHERE split = 'search'")[0][0])
    assert not chat.asked
    assert all(status == 400 and f'name = "{NAME}"' in message for status, message in answers)
    assert f'name = "{NAME}"' in notices and chat.settings()["base_url"] in notices
    assert [caveat for caveat in project.report()["caveats"] if NAME in caveat and "refused" in caveat]


@pytest.mark.slow
def test_set_up_embeds_thousands_of_texts_once_and_a_replay_needs_no_server(project, chat, embedder):
    init = "self.index = ctx.embed(f'document {n}' for n in range(3000))"
    body = "return [len(self.index), self.index[2999], self.ctx.embed(episode.input) == self.ctx.embed(episode.input)]"
    assert answer_of(listing(project, embedder), body, init=init) == [3000, vector_of("document 2999"), True]
    assert max(len(body["input"]) for body in embedder.asked) <= 100
    assert sum(text.startswith("document") for body in embedder.asked for text in body["input"]) == 3000
    (set_up,) = project.traces("c000", "train")
    assert sum(event["request"]["count"] for event in set_up) == 3000 and len(json.dumps(set_up)) < 20_000

    calls = len(embedder.asked)
    (project.state / "search/replies.sqlite").unlink()
    assert project.json("replay", "seed") == {"replayed": 2, "differences": []} and len(embedder.asked) == calls
    project.run("verify")
    (project.state / f"vectors/{project.traces('c000')[0][1]['vectors']}.json.zst").write_bytes(b"")
    assert "vectors" in project.run("verify", status=1).stdout
    assert "vectors" in project.run("replay", "seed", status=2).stderr


@pytest.fixture
def call(embedder, tmp_path):
    """Embeds texts through a gateway of its own."""

    async def embed_texts(texts):
        config = ModelConfig.parse(**embedder.settings(retries=1))
        model = await open_model(config, tmp_path, print)
        try:
            gateway = HarnessModels(Gateway(config, model, None)).for_embeddings("").gateway
            return (await embed(gateway, texts, Caller("search"))).vectors
        finally:
            await model.close()

    return lambda texts: asyncio.run(embed_texts(texts))


@pytest.mark.unit
def test_a_fault_is_probed_with_embeddings_and_not_with_a_chat(embedder, call):
    embedder.intercept = lambda body: (400, {"error": {"message": "not that"}}) if body["input"] == ["bad"] else None
    with pytest.raises(RefusedRequestError, match="not that"):
        call(["bad"])
    embedder.intercept = lambda body: (400, {"error": {"message": "the account is closed"}})
    with pytest.raises(RejectedError, match="the account is closed"):
        call(["good"])
    assert embedder.chats == 0


@pytest.mark.unit
@pytest.mark.parametrize(
    "data", [[], [{"embedding": []}], [{"embedding": [None]}], [{"embedding": "AAA="}], [{"embedding": [1]}] * 2]
)
def test_a_reply_without_one_vector_for_each_text_is_an_outage(embedder, call, data, monkeypatch):
    monkeypatch.setattr("metaharness.models.retries._backoff_seconds", lambda *_: 0)
    embedder.intercept = lambda body: (200, {"data": data})
    with pytest.raises(UnavailableError):
        call(["a"])


@pytest.mark.unit
def test_vectors_are_put_in_the_order_of_the_texts(embedder, call):
    embedder.intercept = lambda body: (200, {"data": [{"index": n, "embedding": [n]} for n in (1, 0)]})
    assert call(["a", "b"]) == [[0], [1]]


@pytest.mark.slow
def test_a_harness_that_holds_too_much_is_told_so(project, chat):
    init = "ctx.model('hi'); self.index = random.randbytes(52_000_000)"
    project.write("harness/harness.py", harness("return 'red'", top="import random", init=init))
    assert "at most 50 MB" in project.run("search", "--candidates", 0, status=2).stderr
