"""Checks the providers and the loopback gateway against a real model server, in every way that a harness can call it.

    llama-server --model smollm2.gguf --jinja --chat-template-file evals/tools.jinja --port 8080
    python evals/providers.py DIR http://127.0.0.1:8080

The calls go through `ctx.model` or a stock SDK, in each API dialect: whole, streamed, with a tool call, and with too
long a prompt. Each style of call gets a project in DIR, and asks the same four questions. Its line of output says how
often the harness received what the trace recorded, and how often the trace has the server's own token counts.
"""

import argparse
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from metaharness import Project

CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid", "Egypt": "Cairo", "Peru": "Lima"}
SEARCH_EPISODES = 4
SDK_PACKAGES = ("openai", "anthropic")

# Each function is one style of call, and returns the reply's text or the names of the tools that it calls.
# CALL_STYLE is replaced with the name of one of them.
HARNESS = """
import anthropic, openai

SCHEMA = {"type": "object", "properties": {"unit": {"enum": ["city"]}}, "required": ["unit"]}
ARGS = {"model": "any", "extra_body": {"temperature": 0}}

def context(ctx, messages):
    return ctx.model(messages, max_tokens=24, temperature=0).text

def chat(ctx, messages):
    return openai.OpenAI().chat.completions.create(messages=messages, max_tokens=24, **ARGS).choices[0].message.content

def chat_streamed(ctx, messages):
    with openai.OpenAI().chat.completions.stream(messages=messages, max_tokens=24, **ARGS) as stream:
        return "".join(event.delta for event in stream if event.type == "content.delta")

def chat_tool_streamed(ctx, messages):
    tools = [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}]
    stream = openai.OpenAI().chat.completions.create(messages=messages, max_tokens=60, tools=tools, stream=True, **ARGS)
    return "".join(call.function.name or "" for part in stream for call in part.choices[0].delta.tool_calls or [])

def context_tool(ctx, messages):
    reply = ctx.model(messages, max_tokens=60, temperature=0, tools=[{"name": "find", "parameters": SCHEMA}])
    return "".join(call.name for call in reply.tool_calls)

def responses_tool_streamed(ctx, messages):
    tools = [{"type": "function", "name": "find", "parameters": SCHEMA}]
    stream = openai.OpenAI().responses.create(input=messages, max_output_tokens=60, tools=tools, stream=True, **ARGS)
    return "".join(getattr(event.item, "name", "") for event in stream if event.type == "response.output_item.done")

def messages_tool_streamed(ctx, messages):
    tools = [{"name": "find", "input_schema": SCHEMA}]
    with anthropic.Anthropic().messages.stream(messages=messages, max_tokens=60, tools=tools, **ARGS) as stream:
        return "".join(getattr(block, "name", "") for block in stream.get_final_message().content)

def responses(ctx, messages):
    return openai.OpenAI().responses.create(input=messages, max_output_tokens=24, **ARGS).output_text

def responses_streamed(ctx, messages):
    stream = openai.OpenAI().responses.create(input=messages, max_output_tokens=24, stream=True, **ARGS)
    return "".join(event.delta for event in stream if event.type == "response.output_text.delta")

def messages(ctx, messages):
    return anthropic.Anthropic().messages.create(messages=messages, max_tokens=24, **ARGS).content[0].text

def messages_streamed(ctx, messages):
    with anthropic.Anthropic().messages.stream(messages=messages, max_tokens=24, **ARGS) as stream:
        return "".join(stream.text_stream)

def too_long(ctx, messages):
    try:
        return ctx.model("word " * 20_000).text
    except ctx.ModelError:
        return "refused"

class Harness:
    def __init__(self, ctx):
        self.ctx = ctx

    def run(self, episode):
        return CALL_STYLE(self.ctx, [{"role": "user", "content": episode.input}])
"""
CALL_STYLES = {
    "openai": [
        "context",
        "context_tool",
        "too_long",
        "chat",
        "chat_streamed",
        "chat_tool_streamed",
        "responses",
        "responses_streamed",
        "responses_tool_streamed",
    ],
    "anthropic": ["context", "context_tool", "too_long", "messages", "messages_streamed", "messages_tool_streamed"],
}
PROJECT = """
task = {{ kind = "qa", data = "rows.jsonl", sizes = {{ search = {episodes}, heldout = 2 }} }}
model = {{ provider = "{provider}", name = "served", base_url = "{url}/v1" }}
sandbox = {{ kind = "process", packages = {packages}, timeout = "5m" }}
"""
MODEL_CALLS = "SELECT answer, error, data FROM episodes JOIN events USING (episode) WHERE kind = 'model'"


def check(folder: Path, provider: str, url: str, style: str) -> str:
    """Run one style of call in a new project, and return its line of output."""
    _write_project(folder, provider, url, style)
    # The exit status is ignored, because the line of output shows a failure, and the other styles must still run.
    command = [sys.executable, "-m", "metaharness", "search", "--candidates", "0"]
    subprocess.run(command, cwd=folder, capture_output=True, check=False)

    calls = Project(folder).query(MODEL_CALLS).rows
    as_traced = sum(answer == _traced_answer(event) for answer, _, event in calls)
    with_usage = sum(bool(event.get("usage")) for _, _, event in calls)
    sample = "no episode ran"
    if calls:
        answer, error, _ = calls[0]
        last_line_of_error = error.rpartition("\n")[2]
        sample = last_line_of_error or answer
    counts = f"{as_traced}/{SEARCH_EPISODES} as traced, {with_usage}/{SEARCH_EPISODES} with the server's usage"
    return f"{provider:10}{style:25}{counts}: {sample!r:.100}"


def _write_project(folder: Path, provider: str, url: str, style: str) -> None:
    (folder / "harness").mkdir(parents=True)
    (folder / "harness/harness.py").write_text(HARNESS.replace("CALL_STYLE", style))
    rows = [{"input": f"What is the capital of {country}?", "target": city} for country, city in CAPITALS.items()]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    packages = json.dumps([f"{name}=={version(name)}" for name in SDK_PACKAGES])
    settings = PROJECT.format(episodes=SEARCH_EPISODES, provider=provider, url=url, packages=packages)
    (folder / "metaharness.toml").write_text(settings)


def _traced_answer(event: dict[str, Any]) -> str:
    """Return what the harness should have answered, going by the trace's record of its model call."""
    if "error" in event:
        return "refused"
    reply = event["reply"]
    tool_names = "".join(call["name"] for call in reply.get("tool_calls", []))
    return tool_names or str(reply["text"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a new folder for the projects")
    parser.add_argument("url", help="the server's address, without /v1")
    options = parser.parse_args()
    url = options.url.rstrip("/")
    for provider, styles in CALL_STYLES.items():
        for style in styles:
            print(check(options.folder / f"{provider}-{style}", provider, url, style), flush=True)


if __name__ == "__main__":
    main()
