"""Reads metaharness.toml, and says where it is wrong and how to mend it."""

import re
import tomllib
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from metaharness.config import Config, plain_message
from metaharness.errors import UserError, suggest

_FORMS = {
    "list_type": 'Write it as ["first", "second"].',
    "string_type": "Put it in quotes.",
    "int_type": "Write a whole number, without quotes.",
    "bool_type": "Write true or false, without quotes.",
}
_TOML_FIXES = (
    ("Cannot (declare|overwrite)", "Give each section and each setting once."),
    ("Unescaped|Invalid hex", "Write a path with / or in 'single quotes'."),
    (r"[\xa0\u200b\u201c\u201d\u2018\u2019]", "Use plain spaces and straight quotes."),
    ("", 'Write each setting as name = "text" or name = 12, under its [section].'),
)


def load_config(path: Path) -> Config:
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        config = Config.model_validate(tomllib.loads(text))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise UserError("is not UTF-8 text", "Save the file as UTF-8.", where=f"{path}:{line}") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        fix = next(fix for sign, fix in _TOML_FIXES if re.search(sign, text + str(error)))
        raise UserError(f"is not valid TOML: {error}", fix, where=path) from None
    except ValidationError as error:
        raise _explain(error, path, text) from None
    if config.harness.placement == "world" and config.task.kind != "harbor":
        where = f"{path}:{_line_of(['harness', 'placement'], text)}"
        raise UserError("only a harbor task has a container to be placed in", "Remove `placement`.", where=where)
    return config


def _explain(error: ValidationError, path: Path, text: str) -> UserError:
    # A misspelt key also shows up as a missing one; the misspelling is the cause.
    first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    if not first["loc"]:
        return UserError(plain_message(first["msg"]), where=path)
    section: type[BaseModel] = Config
    keys: list[str] = []
    place = [key for key in first["loc"] if isinstance(key, str)]
    for key in place:
        keys.append(key)
        inner = _subsection(section, key)
        if inner is None or len(keys) == len(place):
            break
        section = inner
    name, where = ".".join(keys), f"{path}:{_line_of(keys, text)}"
    if first["type"] == "extra_forbidden":
        homes = [
            f"[{key}]"
            for key in Config.model_fields
            if keys[-1] in getattr(_subsection(Config, key), "model_fields", ())
        ]
        fix = f"It belongs under {' or '.join(homes)}." if homes else suggest(keys[-1], section.model_fields)
        return UserError(f"unknown key `{name}`", fix, where=where)
    if first["type"] == "missing":
        fix = f"Add it under [{'.'.join(keys[:-1])}]." if keys[:-1] else f"Add a [{name}] section."
        return UserError(f"`{name}` is missing", fix, where=where)
    if first["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", first["ctx"]["expected"])
        problem = f"`{name}` = {first['input']!r} is not supported"
        return UserError(problem, suggest(str(first["input"]), choices), where=where)
    if first["type"] == "model_type":
        return UserError(f"`{name}` is a section", f"Write [{name}] with its keys below it.", where=where)
    return UserError(f"`{name}`: {plain_message(first['msg'])}", _FORMS.get(first["type"], ""), where=where)


def _subsection(section: type[BaseModel], key: str) -> type[BaseModel] | None:
    field = section.model_fields.get(key)
    kinds: tuple[Any, ...] = (field.annotation, *get_args(field.annotation)) if field else ()
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def _line_of(keys: list[str], text: str) -> int:
    """The line that sets the longest prefix of `keys`. tomllib keeps no positions."""
    best, depth = 1, 0
    table: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        if header := re.match(r"\s*\[+([\w. -]+)\]", line):
            here = table = [part.strip() for part in header[1].split(".")]
        elif setting := re.match(r"\s*([\w.-]+)\s*=", line):
            here = [*table, *setting[1].split(".")]
        else:
            continue
        if here == keys[: len(here)] and len(here) > depth:
            best, depth = number, len(here)
    return best
