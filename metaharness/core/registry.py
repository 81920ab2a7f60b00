"""The registry of kinds: the providers, sandboxes, tasks and proposers that a project file can name.

A kind is registered as a name and a "module:attribute". A built-in kind has that line in the `BUILT_IN` table of its
seam's package, such as `metaharness.models`. A plug-in has it in the entry-point group of the same name. Nothing is
imported until a project names it.
"""

import hashlib
import inspect
import json
import pkgutil
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from metaharness.core.errors import UserError, suggest
from metaharness.core.records import digest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from pydantic import BaseModel

Seam = Literal["task", "model", "sandbox", "proposer"]
GROUPS: dict[Seam, str] = {
    "task": "metaharness.tasks",
    "model": "metaharness.models",
    "sandbox": "metaharness.sandboxes",
    "proposer": "metaharness.proposers",
}
_RESERVED = {("proposer", "seed"), ("proposer", "submit")}  # as a candidate's origin, these say that a user wrote it


@dataclass(frozen=True)
class Context:
    """What a plug-in is made with.

    `folder` is the project's. `settings` is the section of the project file that names the plug-in, with its defaults.
    `notify` shows the user a line.
    """

    folder: Path
    settings: Mapping[str, Any]
    notify: Callable[[str], None]


@dataclass(frozen=True)
class Plugin:
    """`made` is the third party's object. `identity` changes with its release, its code, its options and its word."""

    title: str
    made: Any
    identity: str
    path: Path
    files: list[Path]

    def require(self, method: str, *parameters: str, waits: bool = False) -> None:
        function = getattr(self.made, method, None)
        with suppress(TypeError, ValueError):
            inspect.signature(function).bind(*parameters)  # type: ignore[arg-type]
            if inspect.iscoroutinefunction(function) == waits:
                return
        wanted = f"{'async ' * waits}def {method}({', '.join(['self', *parameters])})"
        raise UserError(f"{self.title} has no suitable method `{method}`", f"Its author must define: {wanted}")

    def fault(self, error: BaseException) -> str:
        return f"{self.title} raised {_described(error, self.files)}"


def _described(error: BaseException, files: list[Path]) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in files]
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}: {error}"[:1000]


def built_in(seam: Seam) -> Mapping[str, str]:
    """Return the seam's built-in kinds, as a "module:attribute" for each name."""
    kinds: Mapping[str, str] = import_module(GROUPS[seam]).BUILT_IN
    return kinds


def exists(seam: Seam, name: object) -> bool:
    """Say whether a built-in kind or an installed plug-in has this name."""
    return isinstance(name, str) and (name in built_in(seam) or name in choices(seam))


def find(seam: Seam, name: str | None) -> type["BaseModel"]:
    """Return the class of a built-in kind. Any other name gets the seam's `PLUGIN` class, which loads plug-ins."""
    target = built_in(seam).get(name or "", import_module(GROUPS[seam]).PLUGIN)
    kind: type[BaseModel] = pkgutil.resolve_name(target)
    return kind


def is_taken(seam: Seam, name: str) -> bool:
    return name in built_in(seam) or (seam, name) in _RESERVED


def installed(seam: Seam) -> dict[str, list["EntryPoint"]]:
    from importlib.metadata import entry_points

    found: dict[str, list[EntryPoint]] = {}
    for entry in sorted(entry_points(group=GROUPS[seam]), key=lambda entry: (entry.name, release(entry))):
        found.setdefault(entry.name, []).append(entry)
    return found


def choices(seam: Seam) -> list[str]:
    return [*built_in(seam), *(name for name in installed(seam) if not is_taken(seam, name))]


def release(entry: "EntryPoint") -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module


def make(seam: Seam, name: str, context: Context) -> Plugin:
    entries = installed(seam).get(name, [])
    if not entries:
        raise UserError(f"no {seam} plug-in {name!r} is installed", suggest(name, choices(seam)))
    if len(entries) > 1:
        makers = " and ".join(map(release, entries))
        raise UserError(f"{makers} each have a {seam} plug-in {name!r}", "Uninstall all but one of them.")
    title = f"the {seam} plug-in {name!r} ({release(entries[0])})"
    try:
        factory = entries[0].load()
        path, files, code = _source(entries[0].module, factory)
    except (Exception, SystemExit) as error:  # noqa: BLE001 - a third party's code, told with its name
        fix = "Install it again, with what it depends on, or tell its author."
        raise UserError(f"{title} cannot be loaded: {_described(error, [])}", fix) from None
    stated = dict(context.settings.get("options", {}))
    options = _checked(factory, stated, title)
    try:
        made = factory(context, **options)
        own = str(getattr(made, "identity", ""))
    except (Exception, SystemExit) as error:  # noqa: BLE001 - as above
        raise UserError(f"{title} cannot start: {_described(error, files)}", "Check its options.") from None
    identity = f"{name} from {release(entries[0])}, {digest(entries[0].value, code, stated, own)}"
    return Plugin(title, made, identity, path, files)


@cache
def _source(module: str, factory: object) -> tuple[Path, list[Path], str]:
    """A module's file, those of its package, and their hash as they were when `factory` was defined.

    An editable install changes with no new version.
    """
    parts = module.split(".")
    chain = (sys.modules[".".join(parts[:length])] for length in range(1, len(parts) + 1))
    paths = [Path(file) for inner in chain if (file := getattr(inner, "__file__", None))]  # a namespace has none
    files = sorted(paths[0].parent.rglob("*.py")) if paths[0].name == "__init__.py" else paths[:1]
    files = [file for file in files if file.is_file()]
    return paths[-1], files, digest([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])


def _checked(factory: Any, options: dict[str, Any], title: str) -> dict[str, Any]:
    """The options are the factory's parameters after the first, and are held to their annotations."""
    try:
        signature = inspect.signature(factory)
        signature.bind_partial(None)
    except (TypeError, ValueError):
        raise UserError(f"{title} is not a class or a function that takes a context", "Tell its author.") from None
    with suppress(NameError, AttributeError, SyntaxError, TypeError):  # an annotation that only a type checker reads
        signature = inspect.signature(factory, eval_str=True)
    rest = list(signature.parameters.values())[1:]
    known = {p.name: p for p in rest if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    if not any(p.kind == p.VAR_KEYWORD for p in rest) and (unknown := sorted(options.keys() - known.keys())):
        raise UserError(f"{title} has no option `{unknown[0]}`", suggest(unknown[0], known) or "It takes none.")
    checked = dict(options)
    for name, parameter in known.items():
        if name not in options and parameter.default is parameter.empty:
            raise UserError(f"{title} needs the option `{name}`", f"Add options = {{ {name} = ... }} to its section.")
        if name in options and parameter.annotation is not parameter.empty:
            try:
                with suppress(PydanticUserError):  # a type that it cannot check
                    checked[name] = TypeAdapter(parameter.annotation).validate_json(
                        json.dumps(options[name]), strict=True
                    )
            except ValidationError as error:
                problem = error.errors()[0]["msg"].removeprefix("Input ")
                raise UserError(f"the option `{name}` of {title} {problem}", "Correct it.") from None
    return checked
