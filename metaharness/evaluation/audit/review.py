"""What a harness needs, imports and runs, read from its source, for a person who is about to ship it."""

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from metaharness.core.errors import HarnessError
from metaharness.core.files.trees import File, Tree
from metaharness.core.harness.needs import declared_needs, describe_needs
from metaharness.core.harness.parsing import choose_files_to_parse, parse_python

ASPECTS = ("needs", "imports", "runs", "addresses")
_STARTERS = re.compile(
    r"subprocess\.\w+|os\.(system|popen|exec\w+|spawn\w+|posix_spawnp?)|asyncio\.create_subprocess_\w+|pty\.spawn"
)
_EVALUATORS = ("eval", "exec", "pickle.load", "pickle.loads", "marshal.loads", "ctypes.CDLL", "runpy.run_path")
_IMPORTERS = ("__import__", "importlib.import_module")
_JS_IMPORT = re.compile(r"""(?:\brequire\(|\bimport\(|\bfrom|^import)\s*["']([^."'][^"']*)["']""", re.MULTILINE)
_JS_START = re.compile(r"""\b(?:exec|spawn|execFile)(?:Sync)?\(\s*["'`]([^"'`]+)""")
_SHELL_WORD = re.compile(
    r"(?:^|[;&|(`])[ \t]*+"
    r"(?:(?:\w+=\S{0,200}+|if|then|else|elif|do|while|until|exec|env|sudo|time|xargs|!)[ \t]++){0,20}"
    r"([\w./][\w./+-]*+)(?![\w./+=(-])",
    re.MULTILINE,
)
_SHELL_OWN = re.compile(r"if|then|else|elif|fi|for|do|done|while|case|esac|cd|echo|export|set|read|test|exit|local|\d+")
_ADDRESS = re.compile(r"\b(?:https?|wss?|ftp)://[\w.-]+")
_Found = Iterator[tuple[str, str]]


def _shell(text: str) -> _Found:
    lines = re.sub(r"(?m)^[^\S\n]*#.*|\\\n|'[^'\n]*'", " ", text)
    yield from (("runs", word) for word in _SHELL_WORD.findall(lines) if not _SHELL_OWN.fullmatch(word))


def _python(text: str) -> _Found:
    nodes = list(ast.walk(parse_python(text)))
    names: dict[str, str] = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            names |= {alias.asname: alias.name for alias in node.names if alias.asname}
            yield from (("imports", alias.name.partition(".")[0]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
            yield "imports", node.module.partition(".")[0]
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and node.name == "learn":
            yield "needs", "what it learns from the train examples"
        if isinstance(node, ast.Call) and (called := _dotted(node.func)):
            first, dot, rest = called.partition(".")
            yield from _call(names.get(first, first) + dot + rest, node.args[0] if node.args else None)


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return f"{node.value.id}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _call(function: str, argument: ast.expr | None) -> _Found:
    words = argument.elts if isinstance(argument, ast.List | ast.Tuple) else [argument]
    texts = [word.value if isinstance(word, ast.Constant) and isinstance(word.value, str) else "" for word in words]
    given = texts[0] if texts else ""
    if function in _IMPORTERS:
        yield "imports", given.partition(".")[0] or "a module named at run time"
    elif function in _EVALUATORS:
        yield "runs", f"{function}()"
    elif _STARTERS.fullmatch(function):
        yield from _shell(given) if given else [("runs", f"a program named at run time, by {function}()")]
        yield from _shell(texts[2]) if texts[1:2] == ["-c"] and given.endswith("sh") and texts[2:] else ()


def _interpreter(file: File) -> str:
    return file.data[:1000].decode(errors="replace").partition("\n")[0] if file.data.startswith(b"#!") else ""


def _profile(source: Tree) -> set[tuple[str, str]]:
    try:
        found = {("needs", need) for need in describe_needs(declared_needs(source))}
    except HarnessError as error:
        found = {("needs", error.problem)}
    python = {n: f.data for n, f in source.items() if n.endswith(".py") or "python" in _interpreter(f)}
    parsed = choose_files_to_parse(python)
    for name, file in source.items():
        text, suffix = file.data.decode(errors="replace"), PurePosixPath(name).suffix
        interpreter = _interpreter(file)
        found |= {("addresses", address) for address in _ADDRESS.findall(text)}
        if name in python:
            found.update(_python(text) if name in parsed else [("runs", f"{name}, which is too large to be read")])
        elif suffix in (".js", ".mjs", ".cjs", ".ts") or "node" in interpreter:
            found.update(("imports", module) for module in _JS_IMPORT.findall(text))
            found.update(pair for line in _JS_START.findall(text) for pair in _shell(line))
        elif suffix in (".sh", ".bash") or interpreter.endswith("sh"):
            found.update(_shell(text))
        elif suffix == ".md":  # an agent runs what its instructions tell it to
            found.update(p for block in re.findall(r"(?s)```(?:ba)?sh\n(.*?)```", text) for p in _shell(block))
        elif file.executable:
            found.add(("runs", name))
    own = {PurePosixPath(name).parts[0].removesuffix(".py") for name in source} | {"__future__"}
    return {(aspect, what) for aspect, what in found if not (aspect == "imports" and what in own)}


def review(source: Tree, parents: Sequence[Tree]) -> dict[str, list[str]]:
    """What `source` has and none of `parents` had. It is read from the text, so code can hide from it."""
    new = _profile(source).difference(*map(_profile, parents))
    return {aspect: sorted(what for kind, what in new if kind == aspect) for aspect in ASPECTS}
