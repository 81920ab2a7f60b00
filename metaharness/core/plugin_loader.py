"""Loads a third party's plug-in: imports it, checks its options, creates its object and works out its identity."""

import hashlib
import inspect
import json
import logging
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from metaharness.core import registry
from metaharness.core.errors import UserError, suggest
from metaharness.core.records import digest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

logger = logging.getLogger(__name__)

_MAX_ERROR_LENGTH = 1000


@dataclass(frozen=True)
class Context:
    """The first argument of a plug-in's class or factory function.

    `folder` is the project's folder. `settings` is the section of the project file that names the plug-in, with its
    defaults filled in. `notify` shows the user a line of text.
    """

    folder: Path
    settings: Mapping[str, Any]
    notify: Callable[[str], None]


@dataclass(frozen=True)
class Plugin:
    """A loaded plug-in."""

    title: str  # Names the plug-in and its release in messages.
    instance: Any  # The third party's object.
    identity: str  # Changes with its release, its code, its options and the object's own `identity` attribute.
    path: Path  # The file of the module that its entry point names.
    files: list[Path]  # All the Python files of its package.

    def require_method(self, method: str, *parameters: str, is_async: bool = False) -> None:
        """Raise UserError unless the object has a method that can be called with these positional parameters."""
        function = getattr(self.instance, method, None)
        if _accepts(function, parameters) and inspect.iscoroutinefunction(function) == is_async:
            return
        keyword = "async def" if is_async else "def"
        definition = f"{keyword} {method}({', '.join(['self', *parameters])})"
        raise UserError(f"{self.title} has no suitable method `{method}`", f"Its author must define: {definition}")

    def describe_error(self, error: BaseException) -> str:
        """Describe an exception from the plug-in, with the line of its own code that raised it."""
        return f"{self.title} raised {_describe_error(error, self.files)}"


def load_plugin(seam: registry.Seam, name: str, context: Context) -> Plugin:
    """Import the installed plug-in of this name and create its object. Raises UserError if any step fails."""
    entry_point = _find_entry_point(seam, name)
    release = registry.release(entry_point)
    title = f"the {seam} plug-in {name!r} ({release})"
    try:
        factory = entry_point.load()
        path, files, code_hash = _source_files(entry_point.module, factory)
    except (Exception, SystemExit) as error:  # noqa: BLE001 - a third party's code can raise anything
        fix = "Install it again, with its dependencies, or tell its author."
        raise UserError(f"{title} cannot be loaded: {_describe_error(error, [])}", fix) from None

    options = dict(context.settings.get("options", {}))
    arguments = _validate_options(factory, options, title)
    try:
        instance = factory(context, **arguments)
        own_identity = str(getattr(instance, "identity", ""))
    except (Exception, SystemExit) as error:  # noqa: BLE001 - a third party's code can raise anything
        raise UserError(f"{title} cannot start: {_describe_error(error, files)}", "Check its options.") from None

    identity = f"{name} from {release}, {digest(entry_point.value, code_hash, options, own_identity)}"
    logger.info("Loaded the %s plug-in %s from %s", seam, name, release)
    return Plugin(title, instance, identity, path, files)


def _find_entry_point(seam: registry.Seam, name: str) -> "EntryPoint":
    entry_points = registry.installed(seam).get(name, [])
    if not entry_points:
        raise UserError(f"no {seam} plug-in {name!r} is installed", suggest(name, registry.choices(seam)))
    if len(entry_points) > 1:
        releases = " and ".join(registry.release(entry_point) for entry_point in entry_points)
        raise UserError(f"{releases} each have a {seam} plug-in {name!r}", "Uninstall all but one of them.")
    return entry_points[0]


def _accepts(function: Any, arguments: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except (TypeError, ValueError):
        return False
    return True


def _describe_error(error: BaseException, files: list[Path]) -> str:
    """Return an exception's type and message, with the last line of its traceback that is in one of `files`."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in files]
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}: {error}"[:_MAX_ERROR_LENGTH]


@cache
def _source_files(module: str, factory: object) -> tuple[Path, list[Path], str]:
    """Return a module's file, all the files of its top-level package, and a hash of those files.

    The code is hashed because an editable install changes with no new version. `factory` is only a key for the cache,
    so that the hash stays that of the code which is loaded.
    """
    parts = module.split(".")
    module_files = []  # From the outermost package to the module itself.
    for length in range(1, len(parts) + 1):
        file = getattr(sys.modules[".".join(parts[:length])], "__file__", None)
        if file:  # A namespace package has no file.
            module_files.append(Path(file))
    outermost = module_files[0]
    files = sorted(outermost.parent.rglob("*.py")) if outermost.name == "__init__.py" else [outermost]
    files = [path for path in files if path.is_file()]
    code_hash = digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in files])
    return module_files[-1], files, code_hash


def _validate_options(factory: Any, options: dict[str, Any], title: str) -> dict[str, Any]:
    """Check `options` against the factory's parameters after the first, and return them as keyword arguments."""
    parameters = _option_parameters(factory, title)
    named = {
        parameter.name: parameter
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    takes_any_option = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
    unknown = sorted(options.keys() - named.keys())
    if unknown and not takes_any_option:
        raise UserError(f"{title} has no option `{unknown[0]}`", suggest(unknown[0], named) or "It takes none.")

    arguments = dict(options)
    for name, parameter in named.items():
        if name in options:
            arguments[name] = _convert_option(options[name], parameter, title)
        elif parameter.default is parameter.empty:
            raise UserError(f"{title} needs the option `{name}`", f"Add options = {{ {name} = ... }} to its section.")
    return arguments


def _option_parameters(factory: Any, title: str) -> list[inspect.Parameter]:
    try:
        signature = inspect.signature(factory)
        signature.bind_partial(None)
    except (TypeError, ValueError):
        raise UserError(f"{title} is not a class or a function that takes a context", "Tell its author.") from None
    # An annotation that is meant only for a type checker may be impossible to evaluate.
    with suppress(NameError, AttributeError, SyntaxError, TypeError):
        signature = inspect.signature(factory, eval_str=True)
    return list(signature.parameters.values())[1:]


def _convert_option(value: Any, parameter: inspect.Parameter, title: str) -> Any:
    """Return an option's value as the type in its parameter's annotation."""
    if parameter.annotation is parameter.empty:
        return value
    try:
        return TypeAdapter(parameter.annotation).validate_json(json.dumps(value), strict=True)
    except PydanticUserError:  # pydantic cannot check this type.
        return value
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Input ")
        raise UserError(f"the option `{parameter.name}` of {title} {problem}", "Correct it.") from None
