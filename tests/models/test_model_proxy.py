"""The model proxy: unmodified programs reach the model over HTTP, from inside their sandbox."""

import json
import re
import threading
from importlib.metadata import version

import pytest
from support.project import harness
from support.server import KEY, Fail, Say

import metaharness

SDKS = [f"{name}=={version(name)}" for name in ("anthropic", "openai")]
PRICE = {"input": 1, "output": 5}
# Each asks twice with a tool between, first streamed and then not, and names a model that is not the project's.
CLIENTS = {
    "messages": """
        import anthropic
        client = anthropic.Anthropic()
        def solve(text):
            ask = dict(model="other", max_tokens=99_000, tools=[{"name": "look", "input_schema": {"type": "object"}}])
            messages = [{"role": "user", "content": text}]
            with client.messages.stream(messages=messages, **ask) as stream:
                call = stream.get_final_message().content[-1]
            result = {"type": "tool_result", "tool_use_id": call.id, "content": call.input["word"]}
            messages += [{"role": "assistant", "content": [call.to_dict()]}, {"role": "user", "content": [result]}]
            return client.messages.create(messages=messages, **ask | {"max_tokens": 50}).content[0].text
    """,
    "chat": """
        import json, openai
        client = openai.OpenAI()
        def solve(text):
            ask = dict(model="other", tools=[{"type": "function", "function": {"name": "look", "strict": True}}])
            messages = [{"role": "user", "content": text}]
            with client.chat.completions.stream(messages=messages, **ask) as stream:
                (call,) = stream.get_final_completion().choices[0].message.tool_calls
            function = {"name": "look", "arguments": call.function.arguments}
            said = {"id": call.id, "type": "function", "function": function}
            word = json.loads(call.function.arguments)["word"]
            messages += [{"role": "assistant", "tool_calls": [said]}]
            messages += [{"role": "tool", "tool_call_id": call.id, "content": word}]
            return client.chat.completions.create(messages=messages, **ask).choices[0].message.content
    """,
    "responses": """
        import json, openai
        client = openai.OpenAI()
        def solve(text):
            ask = dict(model="other", tools=[{"type": "function", "name": "look", "parameters": {}, "strict": False}])
            items = [{"role": "user", "content": text}]
            with client.responses.stream(input=items, **ask) as stream:
                call = stream.get_final_response().output[-1]
            items.append(call.to_dict() | {"parsed_arguments": None})
            word = json.loads(call.arguments)["word"]
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": word})
            return client.responses.create(input=items, **ask).output_text
    """,
}
POST = """
import json, os, urllib.error, urllib.request

def post(path, body):
    request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + path, json.dumps(body).encode())
    return urllib.request.urlopen(request)

def attempt(path, body):
    try:
        return [200, post(path, body).read().decode()]
    except urllib.error.HTTPError as error:
        return [error.code, json.load(error)["error"]["message"]]
"""
HELLO = {"model": "x", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}


def looks_then_answers(asked):
    return asked.results[0] if asked.results else Say("Looking.", [("look", {"word": asked.prompt.split()[-1]})])


def with_two_episodes(project):
    """Shrink the search split to two episodes, each of which makes its own calls."""
    return project.configure(task={"sizes": {"search": 2, "heldout": 2}}, search={"cache": False})


def responses_to(project, requests):
    """Return the status and the text that a harness gets back for each (path, body)."""
    with_two_episodes(project).write(
        "harness/harness.py", harness(f"return [attempt(*r) for r in {requests!r}]", top=POST)
    )
    project.run("search", "--candidates", 0)
    return json.loads(project.rows("SELECT answer FROM episodes")[0][0])


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("dialect", "as_command"), [("messages", False), ("chat", False), ("responses", False), ("chat", True)]
)
def test_the_stock_sdks_run_unmodified(project, serve, bubblewrap, dialect, as_command):
    model = serve(looks_then_answers, delay=0.05)
    settings = model.settings("anthropic" if dialect == "messages" else "openai", price=PRICE)
    count = 3 if as_command else 20
    project.configure(model=settings, sandbox=bubblewrap | {"packages": SDKS}, task={"sizes": {"search": count}})
    if as_command:
        project.write("harness/agent.py", CLIENTS[dialect] + "    print(solve(input()))")
        project.configure(harness={"command": ["python3", "agent.py"]})
    else:  # the client is made once, and then used by many episodes at a time
        project.write("harness/harness.py", harness("return solve(episode.input)", top=CLIENTS[dialect]))
    project.run("search", "--candidates", 0)

    assert project.json("show", "seed")["score"] == 1
    for trace in project.traces("c000"):
        text = trace[0]["input"]
        first, second = (event for event in trace if event["kind"] == "model")
        assert first["request"]["messages"] == [{"role": "user", "content": text}]
        assert first["reply"]["text"] == "Looking." and first["request"]["tools"][0]["name"] == "look"
        assert first["reply"]["tool_calls"][0]["arguments"] == {"word": text.split()[-1]}
        assert second["request"]["messages"][-1]["role"] == "tool" and second["reply"]["text"] == text.split()[-1]
    assert len(model.asked) == 2 * count and {(a.body["model"], a.key) for a in model.asked} == {("scripted", KEY)}
    assert max(a.body.get("max_tokens") or a.body["max_output_tokens"] for a in model.asked) == 16_000
    usd = (model.input_tokens * PRICE["input"] + model.output_tokens * PRICE["output"]) / 1e6
    paid = (model.input_tokens, model.output_tokens, pytest.approx(usd))
    for view in ("spend", "episodes"):
        assert project.rows(f"SELECT sum(input_tokens), sum(output_tokens), sum(usd) FROM {view}") == [paid]
    assert project.json("replay", "seed") == {"replayed": count, "differences": []}
    assert len(model.asked) == 2 * count, "a replay calls no model"
    assert project.rows("FROM findings") == []


@pytest.mark.parametrize("sandbox", ["docker", "bubblewrap"], indirect=True)
def test_a_sandbox_holds_only_a_dummy_key(project, serve, sandbox):
    model = serve(lambda asked: "OK" if "OK" in asked.prompt else Fail(400, f"no luck with {asked.key}"))
    body = f"return [dict(os.environ), attempt('/v1/chat/completions', {HELLO})]"
    with_two_episodes(project).configure(model=model.settings(), sandbox=sandbox).write(
        "harness/harness.py", harness(body, top=POST)
    )
    warnings = project.run("search", "--candidates", 0).stderr
    assert "no luck with [key]" in warnings, "the user is told why none of the seed's calls worked"
    variables, (status, said) = json.loads(project.rows("SELECT answer FROM episodes")[0][0])
    assert variables["OPENAI_API_KEY"] == variables["ANTHROPIC_API_KEY"] == "metaharness-dummy-key"
    assert (status, said) == (400, "no luck with [key]")
    assert not [path for path in project.state.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("provider", "path", "fix"),
    [
        ("openai", "/v1/messages", 'provider = "anthropic"'),
        ("anthropic", "/v1/responses", 'provider = "openai"'),
    ],
)
def test_another_dialect_is_refused_with_the_fix(project, serve, provider, path, fix):
    model = serve(lambda asked: "red")
    requests = [
        (path, HELLO),
        ("/v1/moderations", {}),
        ("/v1/messages" if provider == "anthropic" else "/v1/responses", []),
    ]
    mismatch, unserved, malformed = responses_to(project.configure(model=model.settings(provider)), requests)
    assert mismatch[0] == unserved[0] == malformed[0] == 400 and not model.asked
    assert fix in mismatch[1]
    assert "/v1/moderations" in unserved[1] and "/v1/chat/completions" in unserved[1]
    assert ("Anthropic Messages" if provider == "anthropic" else "OpenAI Responses") in malformed[1]
    assert fix in project.traces("c000")[0][1]["error"]


IMAGE = {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1:9/a.png"}}
OUTSIDE_WORK = {
    "anthropic": [
        ("/v1/messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search"),
        ("/v1/messages", {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}, "web_search"),
        ("/v1/messages", {"messages": [{"role": "user", "content": [IMAGE]}]}, "web_search"),
        ("/v1/messages", {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}, "code_execution"),
        ("/v1/messages", {"mcp_servers": [{"type": "url", "name": "m"}]}, "remote_mcp"),
    ],
    "openai": [
        ("/v1/chat/completions", {"web_search_options": {}}, "web_search"),
        ("/v1/responses", {"input": "hi", "tools": [{"type": "web_search_preview"}]}, "web_search"),
        ("/v1/responses", {"input": "hi", "tools": [{"type": "code_interpreter"}]}, "code_execution"),
        ("/v1/responses", {"input": "hi", "tools": [{"type": "mcp", "server_label": "m"}]}, "remote_mcp"),
    ],
}


@pytest.mark.parametrize("provider", OUTSIDE_WORK)
@pytest.mark.parametrize("allow", [[], ["web_search"], ["code_execution", "remote_mcp"]], ids="+".join)
def test_the_providers_own_tools_need_permission(project, serve, provider, allow):
    model = serve(lambda asked: "red", strict=False)
    cases = OUTSIDE_WORK[provider]
    project.configure(model=model.settings(provider, allow=allow))
    answers = responses_to(project, [(path, HELLO | extra) for path, extra, _ in cases])
    for (status, said), (*_, need) in zip(answers, cases, strict=True):
        if need in allow:
            assert status == 200
        else:
            assert status == 400 and f'allow = ["{need}"]' in said
    assert len(model.asked) == 2 * sum(need in allow for *_, need in cases)
    caveats = " ".join(metaharness.Project(project.root, progress=False).report()["caveats"])
    assert [name for name in ("web_search", "code_execution", "remote_mcp") if name in caveats] == allow


def test_a_request_cannot_choose_its_tariff_or_reach_another_episode(project, serve):
    model = serve(lambda asked: "red")
    requests = [
        ("/v1/responses", {"input": "hi", "service_tier": "priority", "max_output_tokens": 10**6}),
        ("/v1/responses", {"input": "hi", "previous_response_id": "resp_call_1"}),
        ("/v1/responses", {"input": "hi", "previous_response_id": "resp_of_another"}),
        ("/v1/responses", {"input": "hi", "background": True}),
        ("/v1/responses", {"input": "hi", "tools": [{"type": "file_search"}]}),
    ]
    responses_to(project.configure(model=model.settings(max_tokens=70), search={"concurrency": 1}), requests)
    served = sorted([("reply" in e) for e in trace if e["kind"] == "model"] for trace in project.traces("c000"))
    assert served == [[True, False, False, False, False], [True, True, False, False, False]]
    assert model.asked[0].body == {"input": "hi", "model": "scripted", "max_output_tokens": 70}


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions", "/v1/responses"])
def test_a_stream_arrives_as_it_is_made_and_is_paid_for_if_it_is_left(project, serve, path):
    began = threading.Event()
    waited = []

    def script(asked):
        if asked.prompt == "it has begun":
            began.set()
            return "red"
        return Say("a long reply", midway=lambda: waited.append(began.wait(20)))

    def body(text):
        return {"input": text} if "responses" in path else HELLO | {"messages": [{"role": "user", "content": text}]}

    model = serve(script)
    lines = [
        f"post({path!r}, {body('hi') | {'stream': True}}).readline()",
        f"attempt({path!r}, {body('it has begun')})",
    ]
    with_two_episodes(project).write("harness/harness.py", harness(*lines, "return 'red'", top=POST))
    project.configure(model=model.settings("anthropic" if "messages" in path else "openai"), search={"concurrency": 1})
    project.run("search", "--candidates", 0)
    assert waited == [True, True]
    assert project.rows("SELECT sum(input_tokens), sum(output_tokens) FROM episodes") == [
        (model.input_tokens, model.output_tokens)
    ]


def test_an_outage_is_retried_unseen_and_a_broken_stream_is_never_scored(project, serve):
    plan = iter([Fail(529, headers={"retry-after": "0"}), Say("red", broken=True)])
    model = serve(lambda asked: next(plan, "red"))
    swallowing = f"try:\n    attempt('/v1/messages', {HELLO | {'stream': True}})\nexcept Exception:\n    return 'lost'"
    with_two_episodes(project).write("harness/harness.py", harness(swallowing, "return 'whole'", top=POST))
    project.configure(model=model.settings("anthropic"), search={"concurrency": 1}).run("search", "--candidates", 0)
    assert project.rows("SELECT DISTINCT status, answer FROM episodes") == [("ok", "whole")]
    assert len(model.asked) == 4
    assert project.value("SELECT sum(input_tokens) FROM spend") > model.input_tokens  # the broken one, at its worst


def test_a_call_that_its_program_leaves_is_the_episodes_cost(project, serve):
    model = serve(lambda asked: "red", delay=1.5)
    leave = f"threading.Thread(target=attempt, args=('/v1/chat/completions', {HELLO})).start(); time.sleep(0.7)"
    with_two_episodes(project).write("harness/harness.py", harness(leave, top=POST + "import threading, time"))
    project.configure(model=model.settings()).run("search", "--candidates", 0)
    for view in ("episodes", "spend"):
        assert project.value(f"SELECT sum(input_tokens) FROM {view}") == model.input_tokens


def test_an_episodes_calls_are_capped(project, serve):
    model = serve(lambda asked: "red")
    project.write("harness/harness.py", harness(f"while True: attempt('/v1/chat/completions', {HELLO})", top=POST))
    with_two_episodes(project).configure(model=model.settings(), sandbox={"calls": 3})
    assert re.search(r"\b3\b.* calls", project.run("search", "--candidates", 0, status=2).stderr)
    assert len(model.asked) == 2 * 3
