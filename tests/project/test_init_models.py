"""`init` writes the model and the proposer that it is given, so that the project file needs no editing."""

import tomllib

import pytest
from support.project import tickets

from metaharness import MetaharnessError, Project

pytestmark = pytest.mark.unit

HAIKU = {"provider": "anthropic", "name": "claude-haiku-4-5"}
SONNET = {"provider": "anthropic", "name": "claude-sonnet-5-5"}
URL = "http://127.0.0.1:9/v1"


@pytest.fixture
def init(project, tmp_path):
    """Makes a project from a table, or from an `example`, and returns its settings."""
    project.write_rows("tickets.csv", tickets())

    def make(**options):
        source = {} if "example" in options else {"data": project.root / "tickets.csv"}
        result = Project.init(tmp_path / "new", **source, **options)
        return tomllib.loads(result.project_file.read_text())

    return make


@pytest.mark.parametrize(
    ("options", "proposer"),
    [
        ({}, {"kind": "tuner"}),
        ({"proposer": "agent"}, {"kind": "agent", "model": HAIKU}),
        ({"proposer_model": "anthropic/claude-sonnet-5-5"}, {"kind": "agent", "model": SONNET}),
        (
            {"proposer": "claude-code", "proposer_model": "anthropic/claude-sonnet-5-5"},
            {"kind": "claude-code", "model": SONNET},
        ),
    ],
)
def test_the_proposer_and_its_model(init, options, proposer):
    settings = init(model="anthropic/claude-haiku-4-5", **options)
    assert settings["model"] == HAIKU
    assert settings["proposer"] == proposer


def test_a_service_is_written_out_and_a_name_keeps_its_slashes_and_colons(init, capsys, monkeypatch):
    monkeypatch.delenv("OPENROUTER_API_KEY", raising=False)
    settings = init(model="ollama/hf.co/acme/small:Q4", proposer_model="openrouter/acme/large:free")
    assert settings["model"] == {
        "provider": "openai",
        "name": "hf.co/acme/small:Q4",
        "base_url": "http://127.0.0.1:11434/v1",
        "price": {"input": 0, "output": 0},
    }
    assert settings["proposer"]["model"]["name"] == "acme/large:free"
    assert settings["proposer"]["model"]["api_key_env"] == "OPENROUTER_API_KEY"
    notices = capsys.readouterr().err
    assert "OPENROUTER_API_KEY" in notices and "`price` under [proposer.model]" in notices


@pytest.mark.parametrize(("provider", "is_shared"), [("openai", True), ("anthropic", False)])
def test_only_models_of_one_provider_share_a_server_and_a_key(init, provider, is_shared):
    server = {"base_url": URL, "api_key_env": "MY_KEY"}
    settings = init(model="openai/a", price="0.25, $2", proposer_model=f"{provider}/b", proposer_price="3,15", **server)
    assert settings["model"] == {"provider": "openai", "name": "a", "price": {"input": 0.25, "output": 2}, **server}
    expected = {"provider": provider, "name": "b", "price": {"input": 3, "output": 15}}
    assert settings["proposer"]["model"] == expected | (server if is_shared else {})


def test_a_name_stays_text(init):
    name = 'a"\\1\x7f é😀\n\n[proposer]\nkind = "command" # {{ x }}'
    settings = init(model=f"openai/{name}", proposer="agent")
    assert settings["model"]["name"] == settings["proposer"]["model"]["name"] == name
    assert settings["proposer"]["kind"] == "agent"


@pytest.mark.parametrize("example", ["alife", "diagnosis", "forager", "math", "palimpsest", "terminal"])
def test_an_example_changes_only_in_its_models(init, tmp_path, example):
    plain = tomllib.loads(Project.init(tmp_path / "plain", example=example).project_file.read_text())
    settings = init(example=example, model="anthropic/claude-haiku-4-5", proposer="agent")
    assert settings == plain | {"model": HAIKU, "proposer": {"kind": "agent", "model": HAIKU}}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"model": "claude-haiku-4-5"}, "PROVIDER/NAME"),
        ({"model": "acme/small"}, "openrouter"),
        ({"model": "openai/a", "price": "3"}, "--price"),
        ({"model": "openai/a", "price": "-1,2"}, "--price"),
        ({"model": "openai/a", "price": (1, 2)}, "strings"),
        ({"model": "openai/a", "base_url": "localhost"}, "`base_url`"),
        ({"model": "openai/a", "api_key_env": "sk-dummy-0123456789abcdefghijklmn"}, "`api_key_env`"),
        ({"base_url": URL}, "--model"),
        ({"model": "bedrock/a"}, "edit metaharness.toml"),
        ({"proposer": "agent"}, "--proposer-model"),
        ({"proposer": "agnet"}, "`agent`"),
        ({"proposer": "tuner", "proposer_model": "openai/a"}, "--proposer agent"),
        ({"model": "local/acme/small", "proposer": "agent"}, "tool calls"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_project(init, tmp_path, options, named):
    with pytest.raises(MetaharnessError) as raised:
        init(**options)
    assert raised.value.exit_status == 2
    assert named in str(raised.value) and "sk-dummy" not in str(raised.value)
    assert not (tmp_path / "new").exists()


def test_a_proposer_on_a_server_of_ones_own_gets_a_context_that_fits(init):
    assert init(model="ollama/small", proposer="agent")["proposer"]["context"] == 32_768
