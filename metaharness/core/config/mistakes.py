"""Explains a mistake in the project file: what is wrong, on which line, and how to fix it."""

import re
import tomllib
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from metaharness.core.config.project import Config
from metaharness.core.config.section import Section, plain_message
from metaharness.core.errors import suggest

_CURLY_QUOTES = 'The line has curly quotes; use straight ones: "text".'
# tomllib's errors have no codes, so these patterns match its message.
_FIXES_BY_PARSER_MESSAGE = (
    ("Cannot (declare|overwrite)|Duplicate", "Give each section and each setting once."),
    ("Unescaped|Invalid hex", "Write a path with / or in 'single quotes'."),
)
# These patterns match the line at which the parser stopped. The first match gives the fix.
_FIXES_BY_LINE = (
    (r"[=\[,]\s*[\u201c\u201d\u201e\u2018\u2019\xab]", _CURLY_QUOTES),
    (r"[\xa0\u200b\u202f\u3000\ufeff]", "The line has an invisible or non-breaking space; type it again."),
    (r"[\u201c\u201d]\s*$", _CURLY_QUOTES),
    (r"=\s*(True|False|TRUE|FALSE|yes|no)\s*(#|$)", "Write true or false, in lower case."),
    (r"=\s*(None|null)?\s*(#|$)", "Give the setting a value, or leave it out."),
    (r"=\s*\d+,\d", "Write a number with no comma, as in 1.5 or 1500."),
    (r"=\s*(\$\s?\.?\d|\.?\d[\d._]*\s?[A-Za-z$%])", 'Put an amount with a unit in quotes, as in "$20" or "1h30m".'),
    (r"^\s*(;|//)", "Begin a comment with #."),
    (r"""^\s*[\w.-]+\s*=\s*[^\s\d"'\[{]""", 'Put text in quotes: name = "text".'),
)
_FIXES_BY_ERROR_TYPE = {
    "float_type": "Write a number, without quotes.",
    "list_type": 'Write it as ["first", "second"].',
    "string_type": "Put it in quotes.",
    "int_type": "Write a whole number, without quotes.",
    "bool_type": "Write true or false, without quotes.",
}


class Mistake(NamedTuple):
    """A mistake in valid TOML. `keys` lead from the top of the file to it, and are empty if it spans several tables."""

    problem: str
    fix: str
    keys: list[str]


def fix_for_syntax_error(error: tomllib.TOMLDecodeError, text: str) -> str:
    """Return advice for text that is not valid TOML. The faulty line is never quoted, because it may hold a key."""
    for pattern, fix in _FIXES_BY_PARSER_MESSAGE:
        if re.match(pattern, str(error)):
            return fix
    if position := re.search(r"at line (\d+), column \d+\)$", str(error)):
        line = text.split("\n")[int(position[1]) - 1]
    else:
        line = text.rstrip().rpartition("\n")[2]  # The parser stopped at the end of the file.
    for pattern, fix in _FIXES_BY_LINE:
        if re.search(pattern, line[:500]):
            return fix
    return 'Write each setting as name = "text" or name = 12, under its [section].'


def explain_validation_error(error: ValidationError) -> Mistake:
    """Return the one mistake to report, out of those that pydantic found in a project file."""
    # A misspelt key also shows up as a missing key, and the misspelling is the cause.
    unknown_keys = [details for details in error.errors() if details["type"] == "extra_forbidden"]
    details = (unknown_keys or error.errors())[0]
    if not details["loc"]:
        return Mistake(plain_message(details["msg"]), "", [])

    section, keys = _locate(details)
    name = ".".join(keys)
    match details["type"]:
        case "extra_forbidden":
            return Mistake(f"unknown key `{name}`", _fix_for_unknown_key(keys[-1], section), keys)
        case "missing" if len(keys) == 1:
            return Mistake(f"`{name}` is missing", f"Add a [{name}] section.", keys)
        case "missing":
            return Mistake(f"`{name}` is missing", f"Add it under [{'.'.join(keys[:-1])}].", keys)
        case "literal_error":
            return _explain_wrong_choice(details, keys)
        case "model_type":
            return Mistake(f"`{name}` is a section", f"Write [{name}] with its keys below it.", keys)
        case other:
            return Mistake(f"`{name}`: {plain_message(details['msg'])}", _FIXES_BY_ERROR_TYPE.get(other, ""), keys)


def _locate(details: ErrorDetails) -> tuple[type[Section], list[str]]:
    """Return the table that holds the faulty key, and the keys that lead to it from the top of the file.

    pydantic's own location also has list indexes and the names of a union's members, which are left out.
    """
    location = [part for part in details["loc"] if isinstance(part, str)]
    section: type[Section] = Config
    keys = []
    for key in location:
        keys.append(key)
        if len(keys) == 2 and keys[0] == "models":  # This is the user's own name for a table, and not a key.
            continue
        inner = _subsection(section, key)
        if inner is None or len(keys) == len(location):
            break
        section = inner
    return section, keys


def _fix_for_unknown_key(key: str, section: type[Section]) -> str:
    if re.fullmatch(r"(?i)(\w+_)?api_?key|key|token", key):
        return "Export the API key in a variable, and give that variable's name as `api_key_env`."
    tables_with_key = []
    for name in Config.model_fields:
        table = _subsection(Config, name)
        if table and key in table.all_keys() and name != "models":
            tables_with_key.append(f"[{name}]")
    if tables_with_key:
        return f"It belongs under {' or '.join(tables_with_key)}."
    return suggest(key, section.all_keys())


def _explain_wrong_choice(details: ErrorDetails, keys: list[str]) -> Mistake:
    name = ".".join(keys)
    value = details["input"]
    choices = re.findall(r"'([^']*)'", details["ctx"]["expected"])
    if not isinstance(value, str):
        return Mistake(f"`{name}` is not text", suggest("", choices), keys)
    fix = suggest(value[:100], choices)
    if keys[-1] in ("kind", "provider"):
        fix += " A plug-in must be installed in the same environment as metaharness."
    return Mistake(f"`{name}` = {value!r} is not supported", fix, keys)


def _subsection(section: type[Section], key: str) -> type[Section] | None:
    """Return the class of the table under a key, or None if the key does not hold a table."""
    field = section.all_keys().get(key)
    return _section_in(field.annotation) if field else None


def _section_in(annotation: Any) -> type[Section] | None:
    """Return the table that an annotation holds, even inside a list or a union."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    for argument in get_args(annotation):
        if section := _section_in(argument):
            return section
    return None


def line_of(keys: list[str], text: str) -> int:
    """Return the number of the line that sets the longest prefix of `keys`. tomllib itself keeps no positions."""
    best_line = 1
    best_length = 0
    table: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*\[+([\w. -]+)\]", line):
            table = [part.strip() for part in header[1].split(".")]
            line_keys = table
        elif setting := re.match(r"\s*([\w.-]+)\s*=", line):
            line_keys = [*table, *setting[1].split(".")]
        else:
            continue
        if line_keys == keys[: len(line_keys)] and len(line_keys) > best_length:
            best_line = number
            best_length = len(line_keys)
    return best_line
