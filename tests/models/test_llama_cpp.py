"""Chat and embeddings against a real llama.cpp server, which runs SmolLM2 and MiniLM."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager

import httpx2
import numpy as np
import pytest
from conftest import unavailable
from support.project import eventually, harness

from evals.make_gguf import CHAT_MODEL, EMBEDDING_MODEL, convert
from metaharness.core.errors import InfrastructureError

START_SECONDS = 120
REPLY_SECONDS = 120
CONTEXT_TOKENS = 1024
# The two sentences of a topic have no word in common, so only their meaning can pair them.
TOPICS = {
    "weather": ["Heavy rain will fall tonight.", "Expect storms and showers this evening."],
    "food": ["She baked a loaf of bread.", "Fresh pastries came out from the oven."],
    "sport": ["The striker scored twice.", "Our football team won by two goals."],
}
SCHEMA = {
    "type": "object",
    "properties": {"topic": {"enum": list(TOPICS)}},
    "required": ["topic"],
    "additionalProperties": False,
}
INDEX = [sentences[0] for sentences in TOPICS.values()]
QUERIES = {sentences[1]: topic for topic, sentences in TOPICS.items()}

TASK = f"""
def episodes():
    for query, topic in {QUERIES!r}.items():
        yield {{"input": query, "target": topic, "split": "search"}}
    yield from ({{"input": name, "split": "heldout"}} for name in "yz")

def grade(episode, answer):
    return answer["nearest"] == episode.target
"""
PRELUDE = """
import json, os, urllib.request

def post_embeddings(text):
    body = json.dumps({"model": "minilm", "input": text}).encode()
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/embeddings", body) as response:
        return json.load(response)["data"][0]["embedding"]
"""
RUN = f"""
ctx = self.ctx
vector = ctx.embed(episode.input)
closeness = [sum(a * b for a, b in zip(vector, other)) for other in self.index]
answer = {{"nearest": {list(TOPICS)!r}[closeness.index(max(closeness))], "vector": vector}}
answer["posted_vector"] = post_embeddings(episode.input.upper())
answer["text"] = ctx.model(episode.input, max_tokens=6, temperature=0).text
answer["json"] = ctx.model(episode.input, max_tokens=200, temperature=0, response_schema={SCHEMA!r}).text
for call in (ctx.model, ctx.embed):
    try:
        call("word " * {2 * CONTEXT_TOKENS})
    except ctx.ModelError:
        pass
return answer
"""


@contextmanager
def llama_server(model, folder, *options):
    """Convert a model and serve it on one thread. Yield a client of the server."""
    weights = folder / f"{model.rpartition('/')[2]}.gguf"
    try:
        convert(model, weights)
    except InfrastructureError as error:
        unavailable(error.problem)
    log = weights.with_suffix(".log")
    command = ["llama-server", "--model", weights, "--host", "127.0.0.1", "--port", "0", "--threads", "1", *options]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:

            def address():
                return re.search(r"server is listening on (http://\S+)\n", log.read_text(errors="replace"))

            eventually(lambda: address() or process.poll() is not None, START_SECONDS)
            assert address(), log.read_text(errors="replace")
            with httpx2.Client(base_url=address()[1], timeout=REPLY_SECONDS) as client:
                yield client
        finally:
            process.kill()
            weights.unlink()


@pytest.fixture
def servers(tmp_path):
    if not shutil.which("llama-server"):
        unavailable("llama-server is not installed")
    with (
        llama_server(CHAT_MODEL, tmp_path, "--jinja", "--metrics", "--ctx-size", str(CONTEXT_TOKENS)) as chat,
        llama_server(EMBEDDING_MODEL, tmp_path, "--embeddings") as embedder,
    ):
        yield chat, embedder


def table_for(client, name):
    base_url = str(client.base_url.join("/v1"))
    return {"provider": "openai", "name": name, "base_url": base_url, "price": {"input": 0, "output": 0}}


def ask(client, path, **body):
    return client.post(f"/v1/{path}", json=body).raise_for_status().json()


def tokens_generated(chat):
    return int(re.search(r"^llamacpp:tokens_predicted_total (\d+)", chat.get("/metrics").text, re.MULTILINE)[1])


@pytest.mark.slow
def test_a_search_chats_and_embeds_and_its_traces_have_the_servers_own_counts(project, servers):
    chat, embedder = servers
    project.write("task.py", TASK)
    project.write("harness/harness.py", harness(RUN, top=PRELUDE, init=f"self.index = ctx.embed({INDEX!r})"))
    project.sections = {}
    project.configure(
        task={"kind": "python"},
        sandbox={"kind": "process", "timeout": "4m"},
        model=table_for(chat, "smollm2"),
        **{"models.embeddings": table_for(embedder, "minilm")},
    )
    project.run("search", "--candidates", 0)
    assert project.rows("SELECT status, score FROM episodes WHERE split = 'search'") == [("ok", 1)] * len(QUERIES)
    assert project.value("SELECT sum(output_tokens) FROM spend WHERE model = 'smollm2'") == tokens_generated(chat)

    traces = project.traces("c000")
    assert len(traces) == len(QUERIES)
    for trace in traces:
        query = trace[0]["input"]
        (answer,) = [event["answer"] for event in trace if event["kind"] == "answer"]
        plain, structured, long_prompt, long_text = [event for event in trace if event["kind"] == "model"]
        embedded, posted = [event for event in trace if event["kind"] == "embedding"]

        direct = ask(chat, "chat/completions", messages=[{"role": "user", "content": query}], max_tokens=1)
        assert plain["usage"]["input_tokens"] == direct["usage"]["prompt_tokens"]
        assert answer["text"] and answer["text"] == plain["reply"]["text"]
        assert json.loads(answer["json"]) in [{"topic": topic} for topic in TOPICS]
        assert answer["json"] == structured["reply"]["text"]
        assert long_prompt["refused"] == long_text["refused"] == "context"

        for event, text, vector in ((embedded, query, "vector"), (posted, query.upper(), "posted_vector")):
            direct = ask(embedder, "embeddings", input=text)
            assert (event["model"], event["usage"]["input_tokens"]) == ("minilm", direct["usage"]["prompt_tokens"])
            np.testing.assert_allclose(answer[vector], direct["data"][0]["embedding"], atol=2e-3)
