"""A request's prompt as a list of blocks, and the prompt cache that holds their prefixes."""

import hashlib
import json
from dataclasses import dataclass
from itertools import accumulate

BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class Block:
    """A tool or a part of a message. It is `marked` if it has `cache_control`, which is not a part of its text."""

    text: str
    marked: bool


def count_tokens(text):
    return -(-len(text.encode()) // BYTES_PER_TOKEN)


def parts_of(content):
    """Return a message's content as a list. A string is short for one text part."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


def blocks_of(body):
    """Return the prompt of a request in any dialect, in the order in which the model reads it."""
    parts = [("tools", tool) for tool in body.get("tools", [])]
    parts += [("system", part) for part in parts_of(body.get("system") or body.get("instructions"))]
    messages = body.get("messages", body.get("input"))
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    for message in messages:
        other_fields = {key: value for key, value in message.items() if key not in ("role", "content")}
        if other_fields:
            parts.append((message.get("role"), other_fields))
        parts += [(message.get("role"), part) for part in parts_of(message.get("content"))]

    blocks = []
    for role, part in parts:
        unmarked = {key: value for key, value in part.items() if key != "cache_control"}
        blocks.append(Block(json.dumps([role, unmarked], sort_keys=True, ensure_ascii=False), "cache_control" in part))
    return blocks


def prefix_digests(blocks):
    """Return a digest for each block, which covers that block and all before it."""
    running = hashlib.sha256()
    digests = []
    for block in blocks:
        running.update(block.text.encode())
        digests.append(running.hexdigest())
    return digests


class PromptCache:
    """Holds the prefixes that end at a request's breakpoints, if they have `min_tokens`. Nothing expires.

    A later request finds a prefix that ends at one of its own breakpoints, or at most `lookback` blocks before one.
    """

    def __init__(self, min_tokens, lookback=None):
        self._min_tokens = min_tokens
        self._lookback = lookback
        self._entries = set()

    def use(self, model, blocks, breakpoints):
        """Return how many tokens are read and how many are written. `breakpoints` are positions in `blocks`."""
        keys = [(model, digest) for digest in prefix_digests(blocks)]
        sizes = list(accumulate(count_tokens(block.text) for block in blocks))
        breakpoints = [position for position in breakpoints if sizes[position] >= self._min_tokens]
        if not breakpoints:
            return 0, 0
        read = 0
        for last in breakpoints:
            first = max(0, last - self._lookback) if self._lookback else 0
            for position in range(first, last + 1):
                if keys[position] in self._entries:
                    read = max(read, sizes[position])
        self._entries.update(keys[position] for position in breakpoints)
        return read, sizes[max(breakpoints)] - read
