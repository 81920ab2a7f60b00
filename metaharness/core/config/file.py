"""Reads metaharness.toml, and says where it is wrong and how to mend it."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from metaharness.core.config import Config, Section, plain_message
from metaharness.core.errors import UserError, suggest

_FORMS = {
    "float_type": "Write a number, without quotes.",
    "list_type": 'Write it as ["first", "second"].',
    "string_type": "Put it in quotes.",
    "int_type": "Write a whole number, without quotes.",
    "bool_type": "Write true or false, without quotes.",
}
MAX_BYTES = 1024**2
MAX_DEPTH = 64
_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep"
# tomllib takes time and memory in the square of a dotted key's length.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_KEY = re.compile(rf"(?:^|[\[{{,])[ \t]*+(?:{_KEY_PART}[ \t]*+\.[ \t]*+){{{MAX_DEPTH}}}", re.M)
_MAYBE_SECRET = re.compile(r"\bsk-[\w+/=-]+|(?<![\w+/=-])(?![A-Z]+(?:_[A-Z]+)+\b)[\w+/=-]{20,}")
_TOML_FIXES = (  # by what is in the parser's message, or else in the line that it names
    ("Cannot (declare|overwrite)|Duplicate", "Give each section and each setting once."),
    ("Unescaped|Invalid hex", "Write a path with / or in 'single quotes'."),
    (r"[=\[,]\s*[\u201c\u201d\u201e\u2018\u2019\xab]", 'The line has curly quotes; use straight ones: "text".'),
    (r"[\xa0\u200b\u202f\u3000\ufeff]", "The line has an invisible or non-breaking space; type it again."),
    (r"[\u201c\u201d]\s*$", 'The line has curly quotes; use straight ones: "text".'),
    (r"=\s*(True|False|TRUE|FALSE|yes|no)\s*(#|$)", "Write true or false, in lower case."),
    (r"=\s*(None|null)?\s*(#|$)", "Give the setting a value, or leave it out."),
    (r"=\s*\d+,\d", "Write a number with no comma, as in 1.5 or 1500."),
    (r"=\s*(\$\s?\.?\d|\.?\d[\d._]*+\s?[A-Za-z$%])", 'Put an amount with a unit in quotes, as in "$20" or "1h30m".'),
    (r"^[^\S\n]*+(;|//)", "Begin a comment with #."),
    (r"""^[^\S\n]*+[\w.-]++\s*=\s*+[^\d"'\[{]""", 'Put text in quotes: name = "text".'),
    ("", 'Write each setting as name = "text" or name = 12, under its [section].'),
)


def load_config(path: Path) -> Config:
    text = read_project_file(path)
    try:
        config = Config.model_validate(_parse(path, text))
    except ValidationError as error:
        problem, fix, keys = _explain(error)
        where = f"{path}:{_line_of(keys, text)}" if keys else path
        raise UserError(_concealed(problem), fix, where=where) from None
    if config.harness.placement == "world" and config.task.kind != "harbor":
        where = f"{path}:{_line_of(['harness', 'placement'], text)}"
        raise UserError("only a harbor task has a container to be placed in", "Remove `placement`.", where=where)
    for model in config.models:
        # Some keys would pass for a variable's name, which later messages repeat.
        name = model.api_key_env
        if name and re.search(r"[^\W_]{24}", name) and name not in os.environ:
            problem = "`api_key_env` looks like a key, and no variable has that name"
            raise UserError(problem, "Export the key in a variable, and give that variable's name.", where=path)
    return config


def read_project_file(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise UserError(f"is larger than {MAX_BYTES >> 20} MB", "Keep data in files of its own.", where=path)
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise UserError("is not UTF-8 text", "Save the file as UTF-8.", where=f"{path}:{line}") from None
    if "\0" in text:
        raise UserError("is not UTF-8 text: it has NUL bytes, as UTF-16 does", "Save the file as UTF-8.", where=path)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _parse(path: Path, text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        raise UserError(_TOO_DEEP, where=path)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise UserError(_TOO_DEEP, where=path) from None
    except tomllib.TOMLDecodeError as error:
        # The line is looked at and never shown, since it may hold a key.
        at = re.search(r"at line (\d+), column \d+\)$", str(error))
        line = text.split("\n")[int(at[1]) - 1] if at else text.rstrip().rpartition("\n")[2]
        fix = next(fix for sign, fix in _TOML_FIXES if re.search(sign, f"{str(error)[:40]}\n{line[:500]}", re.M))
        raise UserError(_concealed(f"is not valid TOML: {error}"), fix, where=path) from None
    except ValueError:  # Python's own limit on the digits of an integer
        raise UserError("has a number with thousands of digits", "Shorten it.", where=path) from None


def _concealed(problem: str) -> str:
    """Messages end up in logs and bug reports, and a key may have been pasted anywhere."""
    return _MAYBE_SECRET.sub("...", problem)[:500]


def _explain(error: ValidationError) -> tuple[str, str, list[str]]:
    """The problem, its fix, and the keys that lead to it."""
    # A misspelt key also shows up as a missing one; the misspelling is the cause.
    first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    if not first["loc"]:
        return plain_message(first["msg"]), "", []
    section: type[Section] = Config
    keys: list[str] = []
    place = [key for key in first["loc"] if isinstance(key, str)]
    for key in place:
        keys.append(key)
        inner = _subsection(section, key)
        if inner is None or len(keys) == len(place):
            break
        section = inner
    name = ".".join(keys)
    if first["type"] == "extra_forbidden" and re.fullmatch(r"(?i)(\w+_)?api_?key|key|token", keys[-1]):
        return f"unknown key `{name}`", "Export an API key in a variable, and name that with `api_key_env`.", keys
    if first["type"] == "extra_forbidden":
        tables = {key: _subsection(Config, key) for key in Config.model_fields}
        homes = [f"[{key}]" for key, table in tables.items() if table and keys[-1] in table.all_keys()]
        fix = f"It belongs under {' or '.join(homes)}." if homes else suggest(keys[-1], section.all_keys())
        return f"unknown key `{name}`", fix, keys
    if first["type"] == "missing":
        fix = f"Add it under [{'.'.join(keys[:-1])}]." if keys[:-1] else f"Add a [{name}] section."
        return f"`{name}` is missing", fix, keys
    if first["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", first["ctx"]["expected"])
        if not isinstance(first["input"], str):
            return f"`{name}` is not text", suggest("", choices), keys
        fix = suggest(first["input"][:100], choices)
        fix += " A plug-in must be installed in the same environment as metaharness." * (
            keys[-1] in ("kind", "provider")
        )
        return f"`{name}` = {first['input']!r} is not supported", fix, keys
    if first["type"] == "model_type":
        return f"`{name}` is a section", f"Write [{name}] with its keys below it.", keys
    return f"`{name}`: {plain_message(first['msg'])}", _FORMS.get(first["type"], ""), keys


def _subsection(section: type[Section], key: str) -> type[Section] | None:
    field = section.all_keys().get(key)
    return _section_in(field.annotation) if field else None


def _section_in(annotation: Any) -> type[Section] | None:
    """Return the table that an annotation holds, also inside a list or a union."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


def _line_of(keys: list[str], text: str) -> int:
    """The line that sets the longest prefix of `keys`. tomllib keeps no positions."""
    best, depth = 1, 0
    table: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*\[+([\w. -]+)\]", line):
            here = table = [part.strip() for part in header[1].split(".")]
        elif setting := re.match(r"\s*([\w.-]+)\s*=", line):
            here = [*table, *setting[1].split(".")]
        else:
            continue
        if here == keys[: len(here)] and len(here) > depth:
            best, depth = number, len(here)
    return best


_read = read_project_file  # DEPRECATED: use read_project_file
