"""What the search episodes are, and episodes.jsonl, which lists them with every candidate's score."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from sys import intern

from metaharness.archive.layout import Layout
from metaharness.archive.traces import json_text, trace_path
from metaharness.core.records import Json, Result, as_text

_INPUT_FIELDS = ("name", "dataset", "input", "files")
_MAX_VALUE_CHARACTERS = 2000
_LAST_WORD = re.compile(r"(?<=\W)\w{1,40}\Z")


def shorten(text: str, limit: int) -> str:
    """Cut a text that is longer than `limit`, and say so.

    The cut is between words. Half of a word could spell a sealed input, as "order 12" does if cut from "order 123".
    """
    if len(text) <= limit:
        return text
    kept = _LAST_WORD.sub("", text[:limit]).rstrip()
    return f"{kept} [cut]"


def preview(value: Json, limit: int) -> str:
    """Return the start of a value as one line."""
    return shorten(" ".join(as_text(value).split()), limit)


class EpisodeDescriptions:
    """The input and the target of each search episode.

    They are read from traces and not from the task, so they hold nothing that a trace hides or redacts.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._descriptions: dict[str, dict[str, Json]] = {}
        self._graded: set[str] = set()  # The trace of a run that failed may lack the target.

    def of(self, episode: str) -> dict[str, Json]:
        """Return the fields that describe an episode. There are none until one of its traces has been read."""
        return self._descriptions.get(episode, {})

    def learn_from(self, results: Iterable[Result]) -> None:
        """Read the traces of the episodes that are not fully known yet."""
        for result in results:
            is_graded = result.status == "ok"
            if result.episode in self._graded or (result.episode in self._descriptions and not is_graded):
                continue
            try:
                self._descriptions[result.episode] = self._read(result)
            except (FileNotFoundError, ValueError):  # `verify` reports a damaged trace. Another candidate's will do.
                continue
            if is_graded:
                self._graded.add(result.episode)

    def _read(self, result: Result) -> dict[str, Json]:
        data = trace_path(self._layout, result).read_bytes().rstrip()
        first = json.loads(data.partition(b"\n")[0])
        last = json.loads(data.rpartition(b"\n")[2])
        fields = {name: first[name] for name in _INPUT_FIELDS if name in first}
        if last.get("kind") == "grade" and last.get("target") is not None:
            fields["target"] = last["target"]
        return {name: _bounded(value) for name, value in fields.items()}


def _bounded(value: Json) -> Json:
    text = as_text(value)
    return value if len(text) <= _MAX_VALUE_CHARACTERS else shorten(text, _MAX_VALUE_CHARACTERS)


def score_cells(episodes: Sequence[str], scores: Mapping[str, float]) -> list[str]:
    """Return a candidate's score on each episode as JSON, or "" where it has none. Equal cells share their memory."""
    return [intern(f"{scores[episode]:.6g}") if episode in scores else "" for episode in episodes]


def episodes_file(
    episodes: Sequence[str], descriptions: EpisodeDescriptions, cells: Mapping[str, Sequence[str]]
) -> bytes:
    """Return episodes.jsonl. `cells` has the `score_cells` of each candidate, by its id."""
    lines = []
    for position, episode in enumerate(episodes):
        described = json_text({"episode": episode, **descriptions.of(episode)})
        scores = ",".join([f'"{candidate}":{row[position]}' for candidate, row in cells.items() if row[position]])
        lines.append(f'{described.removesuffix("}")}, "scores": {{{scores}}}}}\n')
    return "".join(lines).encode(errors="replace")
