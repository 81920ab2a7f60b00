"""metaharness.toml: one strict model per component."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, HttpUrl, ValidationError, model_validator

from metaharness import amounts
from metaharness.errors import UserError, suggest

FILE_NAME = "metaharness.toml"
DEFAULT_CANDIDATES = 20
MEASURES = {"score": "max", "tokens": "min", "usd": "min", "seconds": "min"}

Count = Annotated[int, BeforeValidator(amounts.count)]
Dollars = Annotated[float, BeforeValidator(amounts.dollars)]
Seconds = Annotated[float, BeforeValidator(amounts.seconds), Field(gt=0)]
Size = Annotated[int, BeforeValidator(amounts.size)]
Share = Annotated[int, Field(ge=0)] | Annotated[float, Field(gt=0, lt=1)]


def _is_url(text: str) -> bool:
    try:
        return HttpUrl(text).host is not None and not re.search(r"\s", text) and "://" in text
    except ValidationError:
        return False


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Sizes(Section):
    """Episodes per split, as counts or as shares of the data."""

    train: Share | None = None
    search: Share | None = None
    heldout: Share | None = None


class TaskConfig(Section):
    kind: Literal["classification", "qa", "python"]
    description: str = ""
    data: str | None = None
    train: str | None = None
    search: str | None = None
    heldout: str | None = None
    input: str = "input"
    target: str = "target"
    group: str | None = None
    path: str | None = None
    files: list[str] = []
    score_range: list[float] = Field(default=[0.0, 1.0], min_length=2, max_length=2)
    split_seed: int = 0
    sizes: Sizes = Sizes()

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        python_only = {"path", "files", "score_range"}
        table_only = {"data", "train", "search", "heldout", "input", "target", "group"}
        if stray := self.model_fields_set & (table_only if self.kind == "python" else python_only):
            raise ValueError(f"`{min(stray)}` does not apply to a {self.kind} task; remove it")
        if self.score_range[0] >= self.score_range[1]:
            raise ValueError("`score_range` is [worst, best], and best must be the higher")
        if self.kind == "python":
            return self
        if self.data and (self.train or self.search or self.heldout):
            raise ValueError("give either `data`, or `train`, `search` and `heldout`, but not both")
        if not self.data and not (self.search and self.heldout):
            raise ValueError('no episodes are named; add data = "FILE", or both `search` and `heldout`')
        if not self.data and "sizes" in self.model_fields_set:
            raise ValueError("`sizes` splits one `data` file; remove it")
        return self


class HarnessConfig(Section):
    path: str = "harness"


class Price(Section):
    """USD per million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class ModelConfig(Section):
    provider: Literal["anthropic", "openai", "local"]
    name: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: str | None = None
    price: Price | None = None
    max_tokens: Count = Field(default=16_000, ge=1)
    retries: int = Field(default=6, ge=0, le=20)
    timeout: Seconds = 600.0

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.provider == "local" and (self.base_url or self.api_key_env):
            raise ValueError('a local model has no server or key; for a server use provider = "openai"')
        if self.base_url and not _is_url(self.base_url):
            raise ValueError("`base_url` is not an address such as http://127.0.0.1:8080/v1")
        if self.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", self.api_key_env):
            raise ValueError("`api_key_env` is the name of an environment variable, not the key itself")
        return self


class ProposerConfig(Section):
    kind: Literal["agent", "command", "tuner"] = "tuner"
    command: list[str] = []
    files: list[str] = []
    evidence: Literal["traces"] = "traces"
    guidance: str = ""
    proposals: int = Field(default=3, ge=1)
    turns: int = Field(default=60, ge=2)
    context: Count = Field(default=100_000, ge=12_000)
    timeout: Seconds = 1800.0
    model: ModelConfig | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.kind == "command" and not self.command:
            raise ValueError('a command proposer needs command = ["program", "argument", ...]')
        if self.kind != "command" and (self.command or self.files):
            raise ValueError('`command` and `files` need kind = "command"')
        if self.kind == "agent" and self.model is None:
            raise ValueError("an agent proposer needs a [proposer.model] section with `provider` and `name`")
        if self.kind == "agent" and self.model and self.model.provider == "local":
            raise ValueError('the local provider has no tool calls; serve the model and use provider = "openai"')
        return self


class SandboxConfig(Section):
    kind: Literal["auto", "docker", "bubblewrap", "process"] = "auto"
    image: str | None = None
    dockerfile: str | None = None
    packages: list[str] = []
    isolation: Literal["fork", "fresh"] = "fork"
    timeout: Seconds = 60.0
    setup_timeout: Seconds = 600.0
    memory: Size = Field(default=2 * 1024**3, ge=64 * 1024**2)
    disk: Size = Field(default=256 * 1024**2, ge=1024**2)
    processes: int = Field(default=256, ge=4)
    output: Size = Field(default=1024**2, ge=1024, le=16 * 1024**2)
    calls: Count = 200
    tokens: Count = 2_000_000

    @model_validator(mode="after")
    def _one_image(self) -> Self:
        if self.image and self.dockerfile:
            raise ValueError("give `image` or `dockerfile`, but not both")
        if (self.image or self.dockerfile) and self.kind not in ("auto", "docker"):
            raise ValueError('`image` and `dockerfile` need kind = "docker"')
        if any(package.startswith("-") for package in self.packages):
            raise ValueError('`packages` takes requirements such as "numpy>=2", not pip options')
        return self


class SearchConfig(Section):
    concurrency: int = Field(default=16, ge=1, le=1024)
    racing: bool = False
    seed: int = Field(default=0, ge=0)
    trials: int = Field(default=1, ge=1, le=100)
    finalists: int = Field(default=3, ge=1)
    objectives: list[str] = Field(default=["score", "tokens"], min_length=1)

    @model_validator(mode="after")
    def _objectives_have_directions(self) -> Self:
        for name in self.objectives:
            if name not in MEASURES and not re.fullmatch(r"(min|max):.+", name):
                raise ValueError(
                    f"the objective {name!r} is not one of {', '.join(MEASURES)}; "
                    f'for a metric of your own write "max:{name}" or "min:{name}"'
                )
        return self


class BudgetConfig(Section):
    candidates: Count | None = None
    usd: Dollars | None = None
    tokens: Count | None = None
    episodes: Count | None = None
    time: Seconds | None = None

    @property
    def only_usd(self) -> bool:
        return list(self.model_dump(exclude_none=True)) == ["usd"]

    def overridden(self, flags: dict[str, str | None]) -> "BudgetConfig":
        """This budget with the command line's values. It is never without a limit."""
        given = self.model_dump(exclude_none=True) | {name: text for name, text in flags.items() if text is not None}
        try:
            return BudgetConfig.model_validate(given or {"candidates": DEFAULT_CANDIDATES})
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(_plain(first["msg"]), where=f"--{first['loc'][0]}") from None


class Config(Section):
    task: TaskConfig
    harness: HarnessConfig = HarnessConfig()
    model: ModelConfig | None = None
    proposer: ProposerConfig = ProposerConfig()
    sandbox: SandboxConfig = SandboxConfig()
    search: SearchConfig = SearchConfig()
    budget: BudgetConfig = BudgetConfig()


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
        return Config.model_validate(tomllib.loads(text))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise UserError("is not UTF-8 text", "Save the file as UTF-8.", where=f"{path}:{line}") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        fix = next(fix for sign, fix in _TOML_FIXES if re.search(sign, text + str(error)))
        raise UserError(f"is not valid TOML: {error}", fix, where=path) from None
    except ValidationError as error:
        raise _explain(error, path, text) from None


def _plain(message: str) -> str:
    return message.removeprefix("Value error, ").replace("Input should", "should", 1)


def _explain(error: ValidationError, path: Path, text: str) -> UserError:
    # A misspelt key also shows up as a missing one; the misspelling is the cause.
    first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    section: type[BaseModel] = Config
    keys: list[str] = []
    for key in map(str, first["loc"]):
        keys.append(key)
        inner = _subsection(section, key)
        if inner is None or len(keys) == len(first["loc"]):
            break
        section = inner
    name, where = ".".join(keys), f"{path}:{_line_of(keys, text)}"
    if name == "harness.command":
        return UserError("this release runs no command as a harness", "Call it from a harness.py.", where=where)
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
        choices = get_args(section.model_fields[keys[-1]].annotation)
        problem = f"`{name}` = {first['input']!r} is not supported"
        return UserError(problem, suggest(str(first["input"]), choices), where=where)
    if first["type"] == "model_type":
        return UserError(f"`{name}` is a section", f"Write [{name}] with its keys below it.", where=where)
    return UserError(f"`{name}`: {_plain(first['msg'])}", _FORMS.get(first["type"], ""), where=where)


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
