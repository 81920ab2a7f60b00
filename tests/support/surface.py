"""Describes the public surface of whichever metaharness is imported, and finds what breaks an earlier description.

An entry is one line: `subject: property value`, where the value is JSON. A test compares the entries with
tests/data/released_surface.txt. docs/contributing/compatibility.md says how to run this module at a release.
"""

import collections.abc
import dataclasses
import enum
import inspect
import itertools
import json
import re
import sys
import tempfile
import types
import typing
from pathlib import Path

import pandas as pd
import typer
from pydantic import BaseModel, TypeAdapter, ValidationError

import metaharness
import metaharness.plugins
from metaharness.archive.sql.query import saved_queries
from metaharness.cli import app
from metaharness.core.config import Config
from metaharness.guest import context
from metaharness.report import types as reports
from metaharness.viewer.server import Viewer
from support.project import Project, tickets
from support.server import ModelServer, Say

# The value of each of these properties is a list, which may grow.
MAY_GROW = ("accepts", "spelled", "passed by", "takes values such as", "takes keys", "has fields", "is a")
# These properties are demands on the user. They may go or be eased, and may not be added to what was released.
DEMANDS = ("required", "at least", "at most")
# Only kinds that came after the release require these keys, so no released project file lacks one.
REQUIRED_BY_NEW_KINDS = ("region", "project")
PROTOCOL_METHODS = ("__bytes__", "__call__", "__enter__", "__exit__", "__iter__", "__len__")
# `Project` does not import these at run time, because they are slow to load.
IMPORTED_ONLY_FOR_TYPING = {"pd": pd, "Episode": metaharness.Episode, "reports": reports}
AMOUNTS = ["30s", "5m", "2GB", "100k", "$5", "5%", "1.5x"]
# What a [task] key is tried with, where neither its default nor a name would be valid.
TASK_EXAMPLES = {
    "pattern": {"grader": "regex", "pattern": "a"},
    "tolerance": {"grader": "numeric", "tolerance": 1},
    "judge": {"grader": "judge", "judge": {"provider": "openai", "name": "a"}},
    "rubric": {"grader": "judge", "judge": {"provider": "openai", "name": "a"}, "rubric": "a"},
    "datasets": {"datasets": [{"name": "a", "data": "a"}]},
    "failure_score": {"score_range": [float("-inf"), 1.0], "failure_score": 0.0},
    "command": {"command": "true"},
}
OBSERVING_HARNESS = """
class Harness:
    def __init__(self, ctx):
        self.ctx = ctx

    def learn(self, episode, answer, feedback):
        self.feedback = feedback

    def run(self, episode):
        reply = self.ctx.model("Call it.", tools=[{"name": "tool", "description": "", "parameters": {}}])
        given = {"example": self.ctx.train[0], "reply": reply, "tool_call": reply.tool_calls[0]}
        given["feedback"] = getattr(self, "feedback", {})
        return {name: sorted(fields) for name, fields in given.items()}
"""


def alternatives(annotation):
    """List the types and literal values that an annotation allows. A type's module is internal, and is left out."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return alternatives(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return sorted({name for argument in arguments for name in alternatives(argument)})
    if origin is typing.Literal:
        return [repr(argument) for argument in arguments]
    if origin is collections.abc.Callable:
        return ["Callable"]
    if origin is not None:
        # Each combination is an alternative of its own, so that the choices inside a list may grow too.
        combinations = itertools.product(*map(alternatives, arguments))
        return [f"{origin.__name__}[{', '.join(combination)}]" for combination in combinations]
    if annotation in (None, types.NoneType):
        return ["None"]
    if isinstance(annotation, enum.EnumType):
        return [repr(member.value) for member in annotation]
    if section_in(annotation):
        return ["table"]
    return [getattr(annotation, "__name__", str(annotation))]


def section_in(annotation):
    """Return the model of the TOML table that an annotation holds, if it holds one."""
    if typing.get_origin(annotation) is None and inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_in, typing.get_args(annotation))), None)


def command_entries(subject, command):
    yield subject, "exists", True
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            place = f"{subject} {(parameter.metavar or parameter.name.upper()).strip('[].')}"
            yield place, "position", arguments.index(parameter) + 1
        else:
            place = f"{subject} {parameter.opts[0]}"
            yield place, "spelled", parameter.opts + parameter.secondary_opts
        repeats = parameter.multiple or parameter.nargs == -1
        annotation = parameter.type_descriptor.annotation
        if getattr(parameter, "is_flag", False):
            yield place, "is a flag", True
        else:
            yield place, "accepts", alternatives(typing.get_args(annotation)[0] if repeats else annotation)
        if repeats:
            yield place, "repeats", True
        if parameter.required:
            yield place, "required", True
        else:
            yield place, "default", parameter.default
        for bound, name in (("min", "at least"), ("max", "at most")):
            if getattr(parameter, bound, None) is not None:
                yield place, name, getattr(parameter, bound)
    for name, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from command_entries(f"{subject} {name}", subcommand)


def errors_of(validate, value):
    try:
        validate(value)
    except ValidationError as error:
        return error.errors()
    return []


def accepted_by(field, validate):
    """List a key's types. A key that names a kind is a `str`, and tells its choices only when it refuses a value."""
    for error in errors_of(validate, "no such choice"):
        if error["type"] == "literal_error":
            return re.findall(r"'[^']*'", error["ctx"]["expected"])
    return alternatives(field.annotation)


def config_entries(subject, model):
    for key, field in model.all_keys().items():
        place, section = f"{subject}.{field.alias or key}", section_in(field.annotation)
        validate = TypeAdapter(field.rebuild_annotation()).validate_python
        accepted = accepted_by(field, validate)
        yield place, "accepts", accepted
        default = field.get_default(call_default_factory=True)
        if field.is_required():
            if key not in REQUIRED_BY_NEW_KINDS:
                yield place, "required", True
        elif not isinstance(default, BaseModel):
            yield place, "default", default
        if {"int", "float"} & set(accepted):
            amounts = [amount for amount in AMOUNTS if not errors_of(validate, amount)]
            if amounts:
                yield place, "takes values such as", amounts
        for constraint in field.metadata:
            for bound, name in (("ge", "at least"), ("gt", "at least"), ("le", "at most"), ("lt", "at most")):
                if hasattr(constraint, bound):
                    yield place, name, getattr(constraint, bound)
        if section:
            yield from config_entries(place, section)


def task_kind_entries():
    """A kind takes a key if a [task] with that key is valid, for some way of naming the episodes."""
    fields = section_in(Config.model_fields["task"].annotation).all_keys()
    sources = [{"data": "a"}, {"search": "a", "heldout": "b"}, {}]
    kinds = accepted_by(fields["kind"], TypeAdapter(fields["kind"].rebuild_annotation()).validate_python)
    for kind in (quoted.strip("'") for quoted in kinds):
        base = {"kind": kind, "command": "true"} if kind == "command" else {"kind": kind}
        keys = []
        for key in sorted(set(fields) - {"kind"}):
            default = fields[key].get_default(call_default_factory=True)
            example = TASK_EXAMPLES.get(key, {key: "a" if default is None else default})
            if any(not errors_of(Config.model_validate, {"task": base | source | example}) for source in sources):
                keys.append(key)
        yield f"task kind {kind}", "takes keys", keys


def function_entries(subject, function, *, bound=False, implemented=False):
    """`implemented` means that users write the function and we call it, so even an optional parameter is a demand."""
    hints = typing.get_type_hints(function, localns=IMPORTED_ONLY_FOR_TYPING)
    yield subject, "is async", inspect.iscoroutinefunction(function)
    if "return" in hints:
        yield subject, "returns", alternatives(hints["return"])
    parameters = list(inspect.signature(function).parameters.values())
    for position, parameter in enumerate(parameters[1:] if bound else parameters, 1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield subject, "takes *args" if parameter.kind == parameter.VAR_POSITIONAL else "takes **kwargs", True
            continue
        place, ways = f"{subject} {parameter.name}", []
        if parameter.kind != parameter.KEYWORD_ONLY:
            ways.append(f"position {position}")
        if parameter.kind != parameter.POSITIONAL_ONLY:
            ways.append("name")
        yield place, "passed by", ways
        yield place, "accepts", alternatives(hints.get(parameter.name, typing.Any))
        if implemented or parameter.default is parameter.empty:
            yield place, "required", True
        else:
            yield place, "default", repr(parameter.default)


def attributes_of(kind):
    """List the attributes that a class annotates, or that its constructor sets."""
    names = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
    if inspect.isfunction(kind.__init__) and not dataclasses.is_dataclass(kind):
        names.update(re.findall(r"\bself\.(\w+)", inspect.getsource(kind.__init__)))
    return names


def class_entries(subject, kind, *, constructed=True):
    is_protocol = typing.Protocol in kind.__bases__
    yield subject, "exists", True
    if issubclass(kind, BaseException):
        yield subject, "is a", [base.__name__ for base in kind.__mro__ if base.__module__ == "builtins"]
    if constructed and not is_protocol and inspect.isfunction(kind.__init__):
        yield from function_entries(f"{subject}.__init__", kind.__init__, bound=True)
    inherited = set(dir(BaseException))
    for name in sorted((set(dir(kind)) | attributes_of(kind)) - inherited):
        if name.startswith("_") and name not in PROTOCOL_METHODS:
            continue
        place, member = f"{subject}.{name}", getattr(kind, name, None)
        if is_protocol:
            yield place, "required", True
        if inspect.isfunction(member) or inspect.ismethod(member):
            takes_self = inspect.isfunction(inspect.getattr_static(kind, name))
            yield place, "is an instance method", takes_self
            yield from function_entries(place, member, bound=takes_self, implemented=is_protocol)
        else:
            yield place, "is an attribute", True


def python_entries():
    for module in (metaharness, metaharness.plugins):
        for name in module.__all__:
            describe = class_entries if inspect.isclass(getattr(module, name)) else function_entries
            yield from describe(f"python {module.__name__}.{name}", getattr(module, name))
    loaded = typing.get_type_hints(metaharness.load)["return"]
    yield from class_entries("python metaharness.load()", loaded, constructed=False)
    yield from class_entries("harness ctx", context.Context, constructed=False)
    yield from class_entries("harness episode", context.Episode, constructed=False)
    yield from class_entries("harness episode.world", context.World, constructed=False)


def column_entries(subject, project, query):
    described = project.sql(f"DESCRIBE {query}")
    for position, column in enumerate(described.itertuples(), 1):
        yield f"{subject}.{column.column_name}", "column", [position, column.column_type]


def archive_entries(folder):
    """Evaluate a seed, and describe what the harness was given and what can be read afterwards."""
    files = Project(folder)
    files.write_rows("tickets.csv", tickets(8))
    files.write("harness/harness.py", OBSERVING_HARNESS)
    task = {"kind": "classification", "data": "tickets.csv", "input": "text", "target": "label"}
    task["sizes"] = {"train": 2, "search": 2, "heldout": 4}
    server = ModelServer(lambda asked: Say(calls=[("tool", {})]))
    try:
        files.configure(task=task, model=server.settings(), sandbox={"kind": "process"})
        project = metaharness.Project(folder, progress=False)
        project.search(candidates=0, heldout=False)
    finally:
        server.shutdown()
        server.server_close()

    observed = json.loads(project.sql("SELECT answer FROM episodes WHERE split = 'search'").answer[0])
    for name, fields in observed.items():
        yield f"harness {name}", "has fields", fields
    yield "python metaharness.Project.candidates()", "has fields", list(project.candidates().columns)
    yield "python metaharness.Project.show()", "has fields", sorted(project.show("seed"))
    yield "python metaharness.Project.report()", "has fields", sorted(project.report())
    for view in project.sql("SELECT view_name FROM duckdb_views() WHERE NOT internal ORDER BY 1").view_name:
        yield from column_entries(f"view {view}", project, view)
    for name, query in saved_queries().items():
        yield from column_entries(f"saved query {name}", project, query)
    for route in Viewer(folder, folder / "scratch").application().router.routes():
        if route.method == "GET":
            yield f"viewer {route.resource.canonical}", "exists", True


def describe(folder):
    """Return the surface as lines of text. `folder` is for a scratch project."""
    entries = [
        *command_entries("command metaharness", typer.main.get_command(app)),
        *config_entries("config", Config),
        *task_kind_entries(),
        *python_entries(),
        *archive_entries(folder),
    ]
    return [f"{subject}: {name} {json.dumps(value, default=str)}" for subject, name, value in entries]


def parse(lines):
    entries = {}
    for line in lines:
        if not line.startswith("#"):
            subject, name, value = re.fullmatch(r'(.+?): (.+?) ([\["{\d-].*|true|false|null)', line).groups()
            entries[subject, name] = json.loads(value)
    return entries


def still_holds(name, before, now):
    if name == "accepts" and "Any" in now:
        return True
    if name == "accepts" and "str" in now:
        before = [item for item in before if not item.startswith("'")]  # any text includes each choice
    if name in MAY_GROW:
        return set(before) <= set(now)
    return before == now


def is_stricter(name, before, now):
    if before is None:
        return True
    return (name == "at least" and now > before) or (name == "at most" and now < before)


def breaks(released_lines, current_lines):
    """List the ways in which the current surface would break a user of the released one."""
    released, current = parse(released_lines), parse(current_lines)
    found = []
    for (subject, name), before in released.items():
        if name in DEMANDS:
            continue
        if (subject, name) not in current:
            found.append(f"{subject}: {name} {json.dumps(before)} is gone")
        elif not still_holds(name, before, current[subject, name]):
            found.append(f"{subject}: {name} {json.dumps(before)} is now {json.dumps(current[subject, name])}")

    known = {subject for subject, _ in released} | {"config"}
    for (subject, name), now in current.items():
        if name not in DEMANDS or not is_stricter(name, released.get((subject, name)), now):
            continue
        # A new command, table or method may demand what it likes, and a new optional key may have bounds.
        owner = re.sub(r"[ .][^ .]+$", "", subject)
        if subject in known or (name == "required" and owner in known):
            found.append(f"{subject}: {name} {json.dumps(now)} is a new demand")
    return found


if __name__ == "__main__":
    print(f"Describing {Path(metaharness.__file__).parent}", file=sys.stderr)
    print("# Made by tests/support/surface.py from the last release. Remake it at a release, and do not edit it.")
    with tempfile.TemporaryDirectory() as scratch:
        print("\n".join(describe(Path(scratch))))
