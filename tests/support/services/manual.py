"""The settings that the manual gives for each service, with a test's server in the place of the real one."""

import re
import tomllib
from contextlib import contextmanager
from unittest.mock import patch

import genai_prices.data

from support.docs import PAGES
from support.server import KEY
from support.services import VLLM, Anthropic, Gemini, Groq, LlamaCpp, Ollama, OpenAI, OpenRouter

HEADINGS = {
    OpenAI: "OpenAI",
    Anthropic: "Anthropic",
    Gemini: "Gemini",
    OpenRouter: "OpenRouter",
    Groq: "Groq",
    VLLM: "vLLM",
    Ollama: "Ollama",
    LlamaCpp: "llama.cpp",
}


def documented(service, block=0):
    """Return a TOML block from the manual's section for a class of service."""
    section = PAGES["services.md"].split(f"\n## {HEADINGS[service]}\n")[1].split("\n## ")[0]
    return tomllib.loads(re.findall(r"```toml\n(.*?)```", section, re.S)[block])


@contextmanager
def pointed_at(server, settings):
    """Give each model in `settings` the server's address, and set the variable that holds its key.

    The price tables know a service by its address, so they are given the server's too, in this process.
    """
    tables = [settings["model"], *([settings["proposer"]["model"]] if "proposer" in settings else [])]
    real_url = settings["model"].get("base_url", "")
    priced = [provider for provider in genai_prices.data.providers if re.match(provider.api_pattern, real_url)]
    keys = {table["api_key_env"]: KEY for table in tables if "api_key_env" in table}
    for table in tables:
        if "base_url" in table:
            assert table["base_url"].rstrip("/").endswith(server.base_path)
        table["base_url"] = server.url
    with patch.dict("os.environ", keys):
        if priced:
            with patch.object(priced[0], "api_pattern", re.escape(server.url)):
                yield settings
        else:
            yield settings
