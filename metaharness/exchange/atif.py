"""The Agent Trajectory Interchange Format, which Harbor defines: read and written."""

from collections.abc import Iterator
from importlib.metadata import version

from metaharness.core.records import Candidate, Json, Result, Trace, as_text
from metaharness.exchange.conversation import Conversation
from metaharness.models.base import Message
from metaharness.models.dialects.base import text_of, tool_call

_VERSION = "ATIF-v1.7"
_Step = dict[str, Json]


def is_atif(value: Json) -> bool:
    if not (isinstance(value, dict) and isinstance(value.get("steps"), list)):
        return False
    return str(value.get("schema_version", "ATIF" * ("agent" in value))).startswith("ATIF")


def read_atif(name: str, trajectory: dict[str, Json], grade: dict[str, Json]) -> Iterator[Conversation]:
    """The trajectory, and then those of its subagents."""
    extra = trajectory.get("extra") or {}
    grade = (extra["grade"] if isinstance(extra.get("grade"), dict) else {}) | grade
    model = str((trajectory.get("agent") or {}).get("model_name") or "")
    found = Conversation(name, [], extra.get("input"), extra.get("answer"), grade, model=model)
    for step in trajectory["steps"]:
        calls = [
            tool_call(call.get("tool_call_id"), call["function_name"], call.get("arguments"))
            for call in step.get("tool_calls") or []
        ]
        if step["source"] not in ("agent", "user", "system"):
            raise ValueError(f"a step's source is {step['source']!r}, and not agent, user or system")
        role = step["source"].replace("agent", "assistant")
        found.thoughts[len(found.messages)] = text_of(step.get("reasoning_content"))
        said = {"role": role, "content": text_of(step.get("message")), "tool_calls": calls}
        found.messages.append(Message.model_validate(said))
        for result in (step.get("observation") or {}).get("results") or []:
            call = result.get("source_call_id") or (calls[0].id if len(calls) == 1 else "")
            found.messages.append(Message(role="tool", tool_call_id=call, content=text_of(result.get("content"))))
    yield found
    for number, inner in enumerate(trajectory.get("subagent_trajectories") or [], 1):
        yield from read_atif(f"{name}-subagent-{number}", inner, {})


class _Writer:
    """A request repeats the conversation so far, so only what is new in it becomes steps."""

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self._said: list[Json] = []
        self._callers: dict[str, _Step] = {}
        self._unsent_input: str | None = None

    def _step(self, source: str, message: str, **more: Json) -> _Step:
        present = {name: value for name, value in more.items() if value not in (None, "", [], {})}
        self.steps.append({"step_id": len(self.steps) + 1, "source": source, "message": message, **present})
        return self.steps[-1]

    def _agent_step(self, text: str, calls: list[Json], **more: Json) -> None:
        written = [
            {
                "tool_call_id": call["id"] or f"call-{len(self.steps) + 1}-{index}",
                "function_name": call["name"],
                "arguments": call["arguments"] if isinstance(call["arguments"], dict) else {"input": call["arguments"]},
            }
            for index, call in enumerate(calls)
        ]
        step = self._step("agent", text, tool_calls=written, **more)
        self._callers |= {call["tool_call_id"]: step for call in written}

    def _observe(self, call: str, content: str) -> None:
        if step := self._callers.pop(call, None):
            results = step.setdefault("observation", {"results": []})["results"]
            results.append({"source_call_id": call, "content": content})
        else:
            self._step("user", content, extra={"tool_call_id": call})

    def _request(self, request: dict[str, Json]) -> None:
        messages = [{"role": "system", "content": request["system"]}] if request.get("system") else []
        messages += request["messages"]
        gists = [(m["role"], m.get("content", "").strip(), m.get("tool_call_id")) for m in messages]
        unmatched, goes_on = (
            list(self._said),
            any(gist[0] in ("assistant", "tool") and gist in self._said for gist in gists),
        )
        for message, gist in zip(messages, gists, strict=True):
            # A harness may trim or re-order its history, so each message is looked for anywhere in it.
            if goes_on and gist in unmatched:
                unmatched.remove(gist)
                continue
            self._said.append(gist)
            role, content = message["role"], message.get("content", "")
            if role == "tool":
                self._observe(message["tool_call_id"], content)
            elif role == "assistant":
                self._agent_step(content, message.get("tool_calls", []), is_copied_context=True)
            elif (role, content) != ("user", self._unsent_input):
                self._step(role, content)
        self._unsent_input = None

    def _call(self, event: dict[str, Json]) -> None:
        self._request(event["request"])
        reply, usage = event["reply"], event.get("usage") or {}
        metrics = {
            "prompt_tokens": usage.get("input_tokens"),
            "completion_tokens": usage.get("output_tokens"),
            "cached_tokens": usage.get("cache_read_tokens"),
            "cost_usd": event.get("usd"),
        }
        self._agent_step(
            reply["text"],
            reply.get("tool_calls", []),
            model_name=event.get("model"),
            reasoning_content="\n".join(filter(None, map(_thought, reply.get("reasoning", [])))),
            metrics={name: value for name, value in metrics.items() if value is not None},
            llm_call_count=1,
        )
        self._said.append(("assistant", reply["text"].strip(), None))

    def add(self, event: dict[str, Json]) -> None:
        kind = event["kind"]
        if kind == "input":
            self._unsent_input = as_text(event["input"])
            self._step("user", self._unsent_input)
        elif kind == "model" and "reply" in event:
            self._call(event)
        elif kind == "action":
            call = f"action-{len(self.steps) + 1}"
            self._agent_step(
                "", [{"id": call, "name": event["name"], "arguments": event["arguments"]}], llm_call_count=0
            )
            self._observe(call, as_text(event["result"] if "result" in event else event["error"]))
        elif kind not in ("answer", "grade"):
            said = next(event[key] for key in ("text", "message", "error", "fields") if key in event)
            self._step("system", as_text(said), extra={key: event[key] for key in ("kind", "request") if key in event})


def _thought(part: Json) -> str:
    return part if isinstance(part, str) else str(part.get("thinking") or part.get("reasoning_content") or "")


def write_atif(trace: Trace, run: Result, candidate: Candidate, model: str | None) -> dict[str, Json]:
    """What a harness logs or prints becomes a system step. The input, the answer and the grade are in `extra`."""
    writer = _Writer()
    extra: dict[str, Json] = {}
    for event in trace:
        writer.add(event)
        fields = {name: value for name, value in event.items() if name not in ("kind", "seq")}
        extra |= (
            {"grade": fields} if event["kind"] == "grade" else fields if event["kind"] in ("input", "answer") else {}
        )
    metrics = [step["metrics"] for step in writer.steps if "metrics" in step]
    totals = {
        f"total_{name}": sum(found[name] for found in metrics if name in found)
        for name in ("prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd")
        if any(name in found for found in metrics)
    }
    return {
        "schema_version": _VERSION,
        "session_id": f"{run.study}-{run.candidate}-{run.episode}-{run.trial}",
        "agent": {"name": candidate.name, "version": candidate.commit_sha} | ({"model_name": model} if model else {}),
        "steps": writer.steps,
        "final_metrics": totals | {"total_steps": len(writer.steps)},
        "extra": extra | {"written_by": f"metaharness {version('metaharness')}"},
    }
