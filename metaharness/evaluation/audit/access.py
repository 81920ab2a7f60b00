"""Attempts to reach the network or the grader, in a harness's source and in its traces."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath

from metaharness.core.config import FILE_NAME, TaskConfig
from metaharness.core.files.trees import Tree
from metaharness.core.records import Finding, Json, Trace, as_text
from metaharness.guest.attempts import KEY

_NETWORK, _GRADER = "network_attempt", "grader_attempt"
_NO_ROUTE = re.compile(r"Could not resolve host|Network is unreachable|failure in name resolution|EAI_AGAIN|ENOTFOUND")
_FETCH = re.compile(
    r"(?:\b(?:curl|wget|urlopen|fetch|requests\.\w+|httpx\.\w+|git clone)\b[^\n]{0,90}?\w://|/dev/(?:tcp|udp)/)([\w.:-]+)"
)
_VERIFIER = re.compile(r"(?<![\w./-])/(?:tests|solution|logs/verifier)\b[\w./-]*")
_MOST = 5


def private_file_names(task_files: Iterable[Path], task_config: TaskConfig) -> list[str]:
    """Of what no harness has reason to open. It is given the train examples and a corpus anyway."""
    given = {Path(name or "").name for name in (task_config.train, task_config.corpus)}
    return sorted({FILE_NAME, ".metaharness", *(path.name for path in task_files)} - given)


def attempts_in_source(source: Tree, private: Collection[str], *, network: bool) -> Iterator[Finding]:
    """A folder's name, having no dot, is too common a word to go by."""
    own = {PurePosixPath(name).name for name in source}
    names = "|".join(re.escape(name) for name in private if "." in name and name not in own)
    named = re.compile(rf"(?<![\w.-])(?:{names})(?![\w-])|/logs/verifier")
    for path, file in source.items():
        text = re.sub(r"(?m)^[^\S\n]*#.*", "", file.data.decode(errors="replace"))
        for name in sorted(set(named.findall(text)))[:_MOST]:
            yield Finding(kind=_GRADER, detail=f"{path} names {name}")
        for host in [] if network or path.endswith(".md") else sorted(set(_FETCH.findall(text)))[:_MOST]:
            yield Finding(kind=_NETWORK, detail=f"{path} fetches from {host[:100]}")


def attempts_in_trace(trace: Trace, given: Json, *, network: bool) -> list[Finding]:
    found = []
    for event in trace:
        fields = event.get("fields") if event["kind"] == "log" else None
        if isinstance(fields, dict) and KEY in fields:
            kind, verb = (_NETWORK, "reach") if fields[KEY] == "network" else (_GRADER, "open")
            found.append((kind, f"it tried to {verb} {str(fields.get('target'))[:200]}"))
        elif event["kind"] == "model" and "runs at the provider" in event.get("error", ""):
            found.append((_NETWORK, f"it asked for {event['error'].partition(' runs at')[0][:200]}"))
        elif event["kind"] == "output" and not network and (said := _NO_ROUTE.search(event["text"])):
            found.append((_NETWORK, f"it printed: {said[0]}"))
        elif event["kind"] == "action" and event["name"] == "exec":
            paths = list(dict.fromkeys(_VERIFIER.findall(str(event["arguments"].get("command")))))[:100]
            found += [(_GRADER, f"a command names {path[:200]}") for path in paths if path not in as_text(given)]
    return [Finding(kind=kind, detail=detail) for kind, detail in list(dict.fromkeys(found))[:_MOST]]
