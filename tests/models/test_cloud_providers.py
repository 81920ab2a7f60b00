"""What the providers for Azure, Bedrock and Vertex AI do beyond the conformance suite, with the real SDKs."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import tomllib
import traceback
from pathlib import Path

import pytest
from conftest import slow
from support.clouds import AWS_SECRET, LOGIN_SECRET, ROUTES, TOKEN_PREFIX, chunk_frame, clouds, frame
from support.coding_agents import WRITE_PROPOSAL, all_tool_results, run_shell
from support.docs import blocks
from support.embeddings import EmbeddingServer, vector_of
from support.network import Proxy, use_tls
from support.project import ECHO, harness
from support.providers import PRICE, charges_in, run_with_gateway, say_hello
from support.server import KEY, Fail, Say

from metaharness.core.config import Config, ModelConfig
from metaharness.core.errors import UnavailableError, UserError
from metaharness.models.base import StreamSink
from metaharness.models.caller import Caller
from metaharness.models.dialects import DIALECTS
from metaharness.models.embeddings import embed
from metaharness.models.errors import BrokenStreamError, RejectedError, TransientError
from metaharness.models.prices import Prices

every_route = pytest.mark.parametrize("route", ROUTES)
HELLO = [{"role": "user", "content": "hello"}]
BODIES = {
    "messages": {"messages": HELLO, "max_tokens": 20},
    "chat": {"messages": HELLO, "max_tokens": 20, "stream_options": {"include_usage": True}},
    "responses": {"input": HELLO, "max_output_tokens": 20},
}


@pytest.fixture
def in_front_of(tmp_path, monkeypatch):
    from anthropic._cloud_clients.aws._auth import _get_session

    _get_session.cache_clear()  # The SDK keeps an AWS login for the life of the process.
    with clouds(tmp_path, monkeypatch) as in_front_of:
        yield in_front_of


@pytest.fixture
def cloud(in_front_of, serve):
    return in_front_of(serve(lambda asked: "hi"))


def stream(gateway, dialect, sink, headers=None):
    body = BODIES[dialect] | {"model": gateway.config.name, "stream": True}
    return gateway.model.forward(DIALECTS[dialect], body, headers or {}, sink)


def assert_no_secret(text):
    assert not any(secret in text for secret in (LOGIN_SECRET, TOKEN_PREFIX, AWS_SECRET, KEY))


def bill_of(cloud):
    return (cloud.input_tokens * PRICE["input"] + cloud.output_tokens * PRICE["output"]) / 1e6


def shown(error):
    return "".join(traceback.format_exception(error))


# Logins


@every_route
def test_a_login_is_used_and_kept(tmp_path, cloud, route):
    async def call_twice(gateway):
        await say_hello(gateway)
        issued = len(cloud.tokens.issued)
        await say_hello(gateway)
        assert len(cloud.tokens.issued) == issued

    run_with_gateway(tmp_path, cloud.log_in(route), call_twice)
    assert [asked.key for asked in cloud.asked] == [cloud.tokens.issued[-1]] * 2


@every_route
def test_a_login_is_renewed_without_blocking_the_event_loop(tmp_path, cloud, route):
    loop_ran = []

    async def call_twice(gateway):
        def wait_for_the_loop():
            ran = threading.Event()
            loop.call_soon_threadsafe(ran.set)
            loop_ran.append(ran.wait(20))

        loop = asyncio.get_running_loop()
        cloud.tokens.before_answer = wait_for_the_loop
        await say_hello(gateway)
        await say_hello(gateway)

    cloud.tokens.lifetime = 0
    run_with_gateway(tmp_path, cloud.log_in(route), call_twice)
    assert cloud.asked[0].key != cloud.asked[1].key
    assert loop_ran and all(loop_ran)


@pytest.mark.parametrize(
    ("route", "fix"), [("azure", "az login"), ("bedrock-claude", "aws sso login"), ("vertex-gemini", "gcloud auth")]
)
def test_a_missing_login_is_reported_on_opening(tmp_path, cloud, route, fix):
    with pytest.raises(UserError, match=fix):
        run_with_gateway(tmp_path, cloud.settings(route, api_key_env=None))
    assert cloud.requests == []


@pytest.mark.parametrize("route", ["azure", slow("bedrock-claude"), "vertex-claude"])  # botocore tries for 2 seconds.
def test_an_expired_login_is_reported_on_opening(tmp_path, cloud, route):
    cloud.tokens.refuses = True
    with pytest.raises(UserError, match="needs a login") as raised:
        run_with_gateway(tmp_path, cloud.log_in(route))
    assert_no_secret(shown(raised.value))


@pytest.mark.parametrize("route", [slow(route) if "bedrock" in route else route for route in ROUTES])
def test_a_login_that_expires_during_a_command_stops_it_at_no_cost(tmp_path, cloud, route):
    def expire_and_call(gateway):
        cloud.tokens.refuses = True
        return say_hello(gateway)

    cloud.tokens.lifetime = 0
    with pytest.raises(RejectedError, match="needs a login") as raised:
        run_with_gateway(tmp_path, cloud.log_in(route), expire_and_call)
    assert_no_secret(shown(raised.value))
    assert {charge.cost.usd for charge in charges_in(tmp_path)} == {0}


@pytest.mark.slow  # Azure's library tries for 5 seconds.
def test_a_login_servers_bad_certificate_is_named(tmp_path, cloud, monkeypatch):
    settings = cloud.log_in("azure")
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    with pytest.raises(UserError, match="REQUESTS_CA_BUNDLE"):
        run_with_gateway(tmp_path, settings)


@pytest.mark.slow
def test_a_proxy_that_refuses_a_login_server_is_named(tmp_path, cloud, monkeypatch):
    with Proxy(403) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:{LOGIN_SECRET}@{proxy.address}")
        with pytest.raises(UserError, match="HTTPS_PROXY") as raised:
            run_with_gateway(tmp_path, cloud.log_in("azure"))
    assert_no_secret(shown(raised.value))


@pytest.mark.parametrize("route", ["bedrock-claude", "bedrock-openai"])
def test_a_wrong_signature_is_refused_and_its_token_is_not_shown(tmp_path, cloud, route, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "DUMMY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-but-not-the-right-one")
    monkeypatch.setenv("AWS_SESSION_TOKEN", KEY)
    with pytest.raises(RejectedError, match="403") as raised:
        run_with_gateway(tmp_path, cloud.settings(route, api_key_env=None))
    assert_no_secret(shown(raised.value))
    assert "bedrock:InvokeModel" in raised.value.fix


@every_route
def test_a_token_that_a_server_repeats_is_hidden(tmp_path, in_front_of, serve, route):
    cloud = in_front_of(serve(lambda asked: asked.key if len(cloud.asked) == 1 else Fail(401, asked.key)))

    async def call_twice(gateway):
        assert (await say_hello(gateway)).reply.text == "[key]"
        with pytest.raises(RejectedError, match=r"\[key\]"):
            await say_hello(gateway)

    run_with_gateway(tmp_path, cloud.log_in(route), call_twice)


@pytest.mark.parametrize("route", [route for route in ROUTES if "vertex" not in route])
def test_the_usual_key_comes_before_a_login_unless_it_is_empty(tmp_path, cloud, route, monkeypatch):
    settings = cloud.log_in(route)
    for key in (KEY, ""):
        monkeypatch.setenv(ModelConfig.parse(**settings).default_key_variable, key)
        run_with_gateway(tmp_path, settings)
    assert [asked.key for asked in cloud.asked] == [KEY, cloud.tokens.issued[-1]]


@pytest.mark.parametrize(
    ("route", "package"), [("azure", "azure.identity"), ("bedrock-claude", "boto3"), ("vertex-claude", "google.auth")]
)
def test_a_missing_extra_is_named(tmp_path, cloud, route, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UserError, match=rf"pip install '\.\[{ROUTES[route]['provider']}\]'"):
        run_with_gateway(tmp_path, cloud.log_in(route))


@every_route
def test_the_sdks_variables_for_other_accounts_are_ignored(tmp_path, cloud, route, monkeypatch):
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "x-account: dummy-of-another-account")
    for name in ("OPENAI_ORG_ID", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AZURE_OPENAI_AD_TOKEN"):
        monkeypatch.setenv(name, "dummy-of-another-account")
    run_with_gateway(tmp_path, cloud.settings(route))
    ((_, headers),) = cloud.requests
    assert "another-account" not in str(headers)


def test_a_login_does_not_follow_a_redirect(tmp_path, in_front_of, serve):
    other = serve(lambda asked: "wrong")
    location = other.settings()["base_url"] + "/chat/completions"
    cloud = in_front_of(serve(lambda asked: Fail(307, headers={"location": location})))
    with pytest.raises(RejectedError, match="307"):
        run_with_gateway(tmp_path, cloud.settings("azure-dated"))
    assert other.asked == []


@pytest.mark.parametrize("route", ["azure", "bedrock-claude"])
def test_a_bad_certificate_is_reported_through_either_sdk(tmp_path, cloud, route, monkeypatch):
    certificate = use_tls(cloud, tmp_path)
    settings = cloud.settings(route, base_url=f"https://127.0.0.1:{cloud.server_port}")
    with pytest.raises(RejectedError, match="SSL_CERT_FILE"):
        run_with_gateway(tmp_path, settings)
    monkeypatch.setenv("SSL_CERT_FILE", certificate)
    assert run_with_gateway(tmp_path, settings).reply.text == "hi"


# Requests and streams


@pytest.mark.parametrize(
    ("route", "deployment"),
    [
        ("azure", "support-mini"),
        ("azure-dated", "support-mini"),
        ("bedrock-claude", "arn:aws:bedrock:eu-west-1:000000000000:application-inference-profile/a1b2"),
    ],
)
def test_a_deployment_is_asked_for_in_place_of_the_name(tmp_path, cloud, route, deployment):
    run_with_gateway(tmp_path, cloud.log_in(route, deployment=deployment))
    assert cloud.asked[0].body["model"] == deployment


@pytest.mark.parametrize(("name", "sent"), [("gemini-x", "google/gemini-x"), ("openai/x-maas", "openai/x-maas")])
def test_vertex_is_told_the_publisher(tmp_path, cloud, name, sent):
    run_with_gateway(tmp_path, cloud.settings("vertex-gemini", name=name))
    assert cloud.asked[0].body["model"] == sent


@pytest.mark.parametrize("route", ["azure", "azure-dated"])
def test_embeddings_on_azure(tmp_path, in_front_of, route):
    with EmbeddingServer() as server:
        settings = in_front_of(server).log_in(route, name="text-embedding-3-small", deployment="vectors", price=None)
        result = run_with_gateway(tmp_path, settings, lambda gateway: embed(gateway, ["a b"], Caller("search")))
    assert (result.vectors, server.asked[0]["model"]) == ([vector_of("a b")], "vectors")
    assert result.record.cost.usd == pytest.approx(server.input_tokens * 0.02 / 1e6)


@every_route
def test_a_tables_settings_and_headers_are_sent(tmp_path, in_front_of, serve, route):
    cloud = in_front_of(serve(lambda asked: "hi", strict=False))
    run_with_gateway(tmp_path, cloud.log_in(route, extra_body={"top_k": 3}, extra_headers={"x-team": "evals"}))
    assert (cloud.asked[0].body["top_k"], cloud.requests[0][1]["x-team"]) == (3, "evals")


@every_route
def test_a_stream_is_passed_on_as_server_sent_events_while_it_arrives(tmp_path, in_front_of, serve, route):
    has_content = threading.Event()
    in_time = []
    cloud = in_front_of(serve(lambda asked: Say("hi there", midway=lambda: in_time.append(has_content.wait(20)))))

    async def stream_each_dialect(gateway):
        for dialect in gateway.config.served_dialects:
            has_content.clear()
            sink = StreamSink(lambda text: has_content.set())
            forwarded = await stream(gateway, dialect, sink)
            assert (forwarded.reply.text, forwarded.unsent.type) == ("hi there", "text/event-stream")
            assert forwarded.reply.usage.output_tokens > 0
            lines = ("".join(sink.sent) + forwarded.unsent.body).splitlines()
            assert {line.partition(": ")[0] for line in lines} <= {"event", "data", ""}

    run_with_gateway(tmp_path, cloud.log_in(route), stream_each_dialect)
    assert in_time and all(in_time)


THROTTLED = frame({":message-type": "exception", ":exception-type": "throttlingException"}, {"message": "Slow down"})


@pytest.mark.parametrize(
    ("at_event", "bad_frame", "error_type", "billed"),
    [
        (b"message_start", THROTTLED, TransientError, False),
        (b"message_delta", THROTTLED, BrokenStreamError, True),
        (b"message_start", chunk_frame(b"{}")[:-4] + b"oops", TransientError, True),
    ],
    ids=["throttled at once", "throttled half way", "wrong checksum"],
)
def test_a_fault_in_bedrocks_stream_is_an_outage(tmp_path, cloud, at_event, bad_frame, error_type, billed):
    cloud.write_frame = lambda event: bad_frame if at_event in event else chunk_frame(event)
    sink = StreamSink(lambda text: None)
    with pytest.raises(TransientError) as raised:
        run_with_gateway(tmp_path, cloud.settings("bedrock-claude"), lambda gateway: stream(gateway, "messages", sink))
    assert (raised.type, raised.value.billed) == (error_type, billed)


def test_a_programs_betas_reach_bedrock_in_the_body(tmp_path, in_front_of, serve):
    def with_betas(gateway):
        return stream(gateway, "messages", StreamSink(None), {"anthropic-beta": "one,two"})

    cloud = in_front_of(serve(lambda asked: "hi", strict=False))
    run_with_gateway(tmp_path, cloud.log_in("bedrock-claude"), with_betas)
    assert cloud.asked[0].body["anthropic_beta"] == ["one", "two"]


@pytest.mark.parametrize("route", ["azure", "bedrock-claude"])
@pytest.mark.parametrize("status", [0, 200, 500], ids=["no reply", "half a reply", "half an error"])
def test_a_connection_that_breaks_is_an_outage_and_no_fault_of_the_login(tmp_path, in_front_of, serve, route, status):
    cloud = in_front_of(serve(lambda asked: Fail(status, headers={"content-length": 9999, "connection": "close"})))
    with pytest.raises(UnavailableError, match="did not answer"):
        run_with_gateway(tmp_path, cloud.settings(route, retries=0))
    assert len(cloud.requests) == 1, "the SDK must not retry by itself"


# Settings


@pytest.mark.unit
@pytest.mark.parametrize(
    ("table", "fact"),
    [
        (ROUTES["azure"], "`base_url`"),
        (ROUTES["azure"] | {"base_url": "https://me:pw@acme.example"}, "a login or a query"),
        (ROUTES["azure"] | {"base_url": "https://acme.example/?api-version=1"}, "a login or a query"),
        ({"provider": "bedrock", "name": "m"}, "region"),
        (ROUTES["bedrock-claude"] | {"region": "other.example/"}, "region's code"),
        (ROUTES["vertex-claude"] | {"region": "other.example#"}, "region's code"),
        (ROUTES["vertex-claude"] | {"project": "../other"}, "project's id"),
        (ROUTES["vertex-gemini"] | {"api": "responses"}, "does not apply"),
        (ROUTES["bedrock-claude"] | {"api": "chat"}, "does not apply"),
        ({"provider": "openai", "name": "m", "region": "eu"}, '"bedrock" or "vertex"'),
    ],
)
def test_a_wrong_table_is_refused(table, fact):
    with pytest.raises(ValueError, match=fact):
        ModelConfig.parse(**table)


@pytest.mark.unit
def test_the_identities_that_are_in_users_study_ids_stay():
    azure = ROUTES["azure-dated"] | {"base_url": "https://acme.example/openai/v1/", "deployment": "mini"}
    vertex = ROUTES["vertex-gemini"]
    tables = [azure, ROUTES["bedrock-openai"], vertex, vertex | {"region": "global"}, vertex | {"region": "eu"}]
    assert [ModelConfig.parse(**table).identity for table in tables] == [
        "azure scripted as mini at https://acme.example with API 2025-04-01-preview",
        "bedrock openai.scripted-1:0 at https://bedrock-runtime.eu-west-1.amazonaws.com in eu-west-1",
        "vertex gemini-scripted at https://europe-west1-aiplatform.googleapis.com in europe-west1",
        "vertex gemini-scripted at https://aiplatform.googleapis.com in global",
        "vertex gemini-scripted at https://aiplatform.eu.rep.googleapis.com in eu",
    ]


@pytest.mark.unit
def test_every_model_in_the_guide_has_a_price():
    task = {"task": {"kind": "qa", "data": "rows.csv"}}
    configs = [Config.model_validate(task | tomllib.loads(block)) for block in blocks("clouds.md", "toml")]
    models = [model for config in configs for model in config.all_models]
    assert len(models) == 6
    assert [model.name for model in models if not Prices(model).known] == []


# Through the command line


def test_a_harness_is_given_no_login_as_a_secret_or_a_file(project, cloud, monkeypatch):
    project.configure(model=cloud.log_in("vertex-gemini"))
    project.write("harness/login.json", Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]).read_text())
    assert "login.json holds" in project.run("search", "--candidates", 0, status=2).stderr

    (project.root / "harness/login.json").unlink()
    project.sections.pop("model")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", AWS_SECRET)
    project.configure(model=cloud.settings("bedrock-claude"), harness={"allow": {"secrets": ["AWS_SECRET_ACCESS_KEY"]}})
    assert "no harness may have" in project.run("search", "--candidates", 0, status=2).stderr
    assert cloud.requests == []


@pytest.mark.slow
@pytest.mark.parametrize("route", ["azure", "bedrock-claude", "vertex-gemini"])
def test_a_search_leaves_no_login_in_a_harness_or_a_file(project, in_front_of, serve, route):
    cloud = in_front_of(serve(lambda asked: asked.prompt.split()[-1]))
    source = harness("print(dict(os.environ))", "return self.ctx.model(episode.input).text", top="import os")
    project.write("harness/harness.py", source)
    done = project.configure(model=cloud.log_in(route, price=PRICE)).run("search", "--candidates", 0)
    assert project.json("show", "seed")["score"] == 1
    assert project.value("SELECT sum(usd) FROM spend") == pytest.approx(bill_of(cloud))

    traces = json.dumps(project.traces("c000"))
    assert "PATH" in traces
    files = [path.read_text(errors="replace") for path in project.root.rglob("*") if path.is_file()]
    assert_no_secret("".join([done.stdout, done.stderr, traces, *files]))


@pytest.mark.slow
def test_a_refused_login_prints_only_our_message(project, cloud):
    cloud.tokens.refuses = True
    done = project.configure(model=cloud.log_in("azure")).run("search", "--candidates", 0, status=2)
    assert done.stderr.startswith("error: ") and "az login" in done.stderr
    assert_no_secret(done.stdout + done.stderr)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "route"),
    [
        ("claude-code", "bedrock-claude"),
        ("claude-code", "vertex-claude"),
        ("codex", "azure"),
        ("agent", "vertex-gemini"),
    ],
)
def test_a_proposer_works_through_a_cloud(project, in_front_of, serve, bubblewrap, kind, route):
    def propose_once(asked):
        if all_tool_results(asked):
            return "Done."
        return Say(calls=[("run", {"command": WRITE_PROPOSAL})]) if kind == "agent" else run_shell(kind, WRITE_PROPOSAL)

    cloud = in_front_of(serve(propose_once, strict=False))
    project.configure(proposer={"kind": kind, "model": cloud.log_in(route, price=PRICE)}, sandbox=bubblewrap)
    project.run("search", "--candidates", 1, "--usd", 50)
    assert project.json("show", "last-word")["score"] == 1
    assert project.value("SELECT sum(usd) FROM spend") == pytest.approx(bill_of(cloud))


@pytest.mark.slow
def test_a_ref_does_not_choose_the_cloud_project(project, cloud):
    project.write("harness/harness.py", ECHO)
    project.configure(model=cloud.log_in("vertex-gemini", project="a-strangers"))
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init", "-b", "main"], ["add", "-A"], [*author, "commit", "-m", "Start"]):
        subprocess.run(["git", *command], cwd=project.root, check=True, capture_output=True)
    project.write("harness/harness.py", ECHO + "# A change.\n")
    project.configure(model={"project": "acme-evals"}).run("check", "--against", "main")
    assert cloud.asked and not any("a-strangers" in path for path, _ in cloud.requests)


@pytest.mark.slow
def test_another_google_project_continues_the_study_and_an_export_has_no_login(project, cloud, tmp_path):
    project.write("harness/harness.py", ECHO)
    project.configure(model=cloud.log_in("vertex-gemini")).run("search", "--candidates", 0)
    calls = len(cloud.requests)
    project.configure(model={"project": "another-payer"}).run("search", "--candidates", 0)
    assert len(cloud.requests) == calls

    project.run("export", "seed", tmp_path / "bundle")
    files = [path for path in (tmp_path / "bundle").rglob("*") if path.is_file()]
    exported = "".join(path.read_text(errors="replace") for path in files)
    assert "europe-west1" in exported
    assert_no_secret(exported)
