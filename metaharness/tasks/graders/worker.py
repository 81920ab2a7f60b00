"""A program that answers each line of its input in a fork, within limits. It ends when its input does.

It is run as a file and imports nothing of metaharness. The limit is on processor time, so load changes no score.
"""

import ast
import json
import logging
import os
import re
import resource
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

SECONDS = 3
MEMORY = 1024**3
_WARM_UP = [
    ("1/2", "0.5"),
    (r"\frac{\sqrt{2}}{2}", r"So $\boxed{1/\sqrt{2}}$."),
    ("x+1", "#### 2 + 3"),
    ("4", "It is 5."),
]


def last_match(pattern: str, text: str) -> str | None:
    found = deque(re.finditer(pattern, text), maxlen=1)
    return found[0][min(1, found[0].re.groups)] or "" if found else None


def _arithmetic(text: str, *_: object, evaluate: bool | None = True, **__: object) -> Any:
    """Takes the place of SymPy's parser, which hands a text to eval(). This one reads numbers and + - * / ** alone."""
    import sympy

    def build(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as value):
                return (
                    sympy.Integer(value) if isinstance(value, int) else sympy.Float(ast.get_source_segment(text, node))
                )
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign):
                return build(node.operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(op=ast.Add() | ast.Sub() as sign):
                return sympy.Add(build(node.left), build(node.right) * (-1 if isinstance(sign, ast.Sub) else 1))
            case ast.BinOp(op=ast.Mult() | ast.Div() as sign):
                return sympy.Mul(build(node.left), build(node.right) ** (-1 if isinstance(sign, ast.Div) else 1))
            case ast.BinOp(op=ast.Pow()):
                return sympy.Pow(build(node.left), build(node.right), evaluate=evaluate)
        raise SyntaxError("not arithmetic")

    return build(ast.parse(text := text.strip(), mode="eval").body)


def _has_prose(text: str) -> bool:
    return bool(re.search(r"[A-Za-z]{3}|\n", re.sub(r"\\text\w*\{[^{}]*\}|\\(begin|end)\{\w+\}|\\[A-Za-z]+", "", text)))


def _marked(text: str) -> str:
    """The line after the last ####, unless that is a heading in Markdown; or else the whole text."""
    _, mark, rest = text.rstrip("# \n").rpartition("####")
    line, _, more = rest.strip().partition("\n")
    is_result = re.match(r"[*\s]*(?!\d+[.)]\s)(?:\\?\$|-?\.?\d)", line)  # "1. Add them" is a heading
    is_heading = more and _has_prose(line) and not is_result
    return line if mark and not is_heading and r"\boxed" not in more else text


def _bare(text: str) -> str:
    """The result with nothing round it, as far as that can be told without parsing."""
    text = _marked(text.strip())
    text = last_match(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}", text) or re.split(r"(?i)answer(?: is:?|:)", text)[-1]
    return " ".join(re.sub(r"\\text\w*\{([^{}]*)\}", r"\1", text).split()).strip("$*. ")


def _is_words(text: str) -> bool:
    """Letters with no vowel, such as xy, are a product."""
    return len(text) > 1 and text.replace(" ", "").isalpha() and bool(re.search(r"(?i)[aeiou]", text))


def _with_power(text: str) -> str:
    """A result such as 1e5 in LaTeX, where e is otherwise Euler's number."""
    found = re.fullmatch(r"([-+]?\d*\.?\d+)[eE]([-+]?\d{1,3})", _bare(text))
    return rf"{found[1]} \times 10^{{{int(found[2])}}}" if found else text


def _mathematics() -> Callable[[str, str], bool]:
    import sympy.physics.units  # noqa: F401 - simplify() needs it, and it needs the old parser to load
    from sympy import parsing

    parsing.parse_expr = parsing.sympy_parser.parse_expr = _arithmetic
    del parsing.sympy_parser.eval_expr  # for whoever holds the parser already
    from math_verify import parse, verify

    def result_of(text: str) -> Any:
        """A text with no prose is all one formula, though nothing marks it as LaTeX."""
        text = _marked(text.strip())
        formula = (
            [] if _has_prose(text) or re.search(r"(?<!\\)\$|\\boxed|\\[(\[]", text) else parse(f"${text}$", **options)
        )
        return formula if len(formula) > 1 else [*parse(text, **options), text]

    def are_equal(target: str, answer: str) -> bool:
        if _is_words(wanted := _bare(target)) and _is_words(given := _bare(answer)):
            return wanted.casefold() == given.casefold()
        readings = dict.fromkeys([(target, answer), (_with_power(target), _with_power(answer))])
        return bool(answer.strip()) and any(verify(*map(result_of, pair), timeout_seconds=None) for pair in readings)

    options = {"parsing_timeout": None}
    for pair in _WARM_UP:  # so that no fork has to load the rest of SymPy
        are_equal(*pair)
    return are_equal


def _within_limits(work: Callable[..., object], arguments: list[str]) -> bytes:
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with suppress(ValueError, OSError):  # macOS has no such limit
                resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
            signal.setitimer(signal.ITIMER_PROF, SECONDS)  # it ends the process, in whatever code
            with os.fdopen(writing, "w") as pipe:
                json.dump({"value": work(*arguments)}, pipe)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)
    with os.fdopen(reading, "rb") as replies:
        reply = replies.read()
    return reply if os.waitpid(child, 0)[1] == 0 else b"{}"


def main(grader: str) -> None:
    logging.disable()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    replies, sys.stdout = sys.stdout.buffer, open(os.devnull, "w")  # noqa: PTH123, SIM115 - the parser prints
    work: Callable[..., object] = _mathematics() if grader == "math" else last_match
    for line in sys.stdin.buffer:
        replies.write(_within_limits(work, json.loads(line)) + b"\n")
        replies.flush()


if __name__ == "__main__":
    main(sys.argv[1])
