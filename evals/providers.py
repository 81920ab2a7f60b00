"""Runs the providers and the loopback gateway against a real server, in every dialect, whole and streamed.

llama-server --model smollm2.gguf --jinja --chat-template-file evals/tools.jinja --port 8080
python evals/providers.py DIR http://127.0.0.1:8080

Each way asks the same questions. What a stock SDK received is compared with what the trace recorded.
"""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid", "Egypt": "Cairo", "Peru": "Lima"}
HARNESS = """
import anthropic, openai

SCHEMA = {"type": "object", "properties": {"unit": {"enum": ["city"]}}, "required": ["unit"]}
ASK = {"model": "any", "extra_body": {"temperature": 0}}

def context(ctx, messages):
    return ctx.model(messages, max_tokens=24, temperature=0).text

def chat(ctx, messages):
    return openai.OpenAI().chat.completions.create(messages=messages, max_tokens=24, **ASK).choices[0].message.content

def chat_streamed(ctx, messages):
    with openai.OpenAI().chat.completions.stream(messages=messages, max_tokens=24, **ASK) as stream:
        return "".join(event.delta for event in stream if event.type == "content.delta")

def chat_tool_streamed(ctx, messages):
    tools = [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}]
    stream = openai.OpenAI().chat.completions.create(messages=messages, max_tokens=60, tools=tools, stream=True, **ASK)
    return "".join(call.function.name or "" for part in stream for call in part.choices[0].delta.tool_calls or [])

def context_tool(ctx, messages):
    reply = ctx.model(messages, max_tokens=60, temperature=0, tools=[{"name": "find", "parameters": SCHEMA}])
    return "".join(call.name for call in reply.tool_calls)

def responses_tool_streamed(ctx, messages):
    tools = [{"type": "function", "name": "find", "parameters": SCHEMA}]
    stream = openai.OpenAI().responses.create(input=messages, max_output_tokens=60, tools=tools, stream=True, **ASK)
    return "".join(getattr(event.item, "name", "") for event in stream if event.type == "response.output_item.done")

def messages_tool_streamed(ctx, messages):
    tools = [{"name": "find", "input_schema": SCHEMA}]
    with anthropic.Anthropic().messages.stream(messages=messages, max_tokens=60, tools=tools, **ASK) as stream:
        return "".join(getattr(block, "name", "") for block in stream.get_final_message().content)

def responses(ctx, messages):
    return openai.OpenAI().responses.create(input=messages, max_output_tokens=24, **ASK).output_text

def responses_streamed(ctx, messages):
    stream = openai.OpenAI().responses.create(input=messages, max_output_tokens=24, stream=True, **ASK)
    return "".join(event.delta for event in stream if event.type == "response.output_text.delta")

def messages(ctx, messages):
    return anthropic.Anthropic().messages.create(messages=messages, max_tokens=24, **ASK).content[0].text

def messages_streamed(ctx, messages):
    with anthropic.Anthropic().messages.stream(messages=messages, max_tokens=24, **ASK) as stream:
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
        return WAY(self.ctx, [{"role": "user", "content": episode.input}])
"""
WAYS = {
    "openai": "context context_tool too_long chat chat_streamed chat_tool_streamed "
    "responses responses_streamed responses_tool_streamed",
    "anthropic": "context context_tool too_long messages messages_streamed messages_tool_streamed",
}
PROJECT = """
task = {{ kind = "qa", data = "rows.jsonl", sizes = {{ search = 4, heldout = 2 }} }}
model = {{ provider = "{provider}", name = "served", base_url = "{url}/v1" }}
sandbox = {{ kind = "process", packages = {packages}, timeout = "5m" }}
"""


def metaharness(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "metaharness", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout


def check(folder: Path, provider: str, url: str, way: str) -> str:
    (folder / "harness").mkdir(parents=True)
    (folder / "harness/harness.py").write_text(HARNESS.replace("WAY", way))
    rows = ({"input": f"What is the capital of {land}?", "target": city} for land, city in CAPITALS.items())
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    packages = json.dumps([f"{name}=={version(name)}" for name in WAYS])
    (folder / "metaharness.toml").write_text(PROJECT.format(provider=provider, url=url, packages=packages))
    metaharness(folder, "search", "--candidates", "0")
    query = "SELECT answer, error, data FROM episodes JOIN events USING (episode) WHERE kind = 'model'"
    runs: list[dict[str, Any]] = json.loads(metaharness(folder, "sql", query, "--format", "json"))
    same = sum(run["answer"] == recorded(run["data"]) for run in runs)
    counted = sum(bool(run["data"].get("usage")) for run in runs)
    sample = (runs[0]["error"].rpartition("\n")[2] or runs[0]["answer"]) if runs else "no episode ran"
    return f"{provider:10}{way:25}{same}/4 as traced, {counted}/4 with the server's usage: {sample!r:.100}"


def recorded(event: dict[str, Any]) -> str:
    if "error" in event:
        return "refused"
    return "".join(call["name"] for call in event["reply"].get("tool_calls", [])) or str(event["reply"]["text"])


if __name__ == "__main__":
    for provider, ways in WAYS.items():
        for way in ways.split():
            print(check(Path(sys.argv[1], f"{provider}-{way}"), provider, sys.argv[2].rstrip("/"), way), flush=True)
