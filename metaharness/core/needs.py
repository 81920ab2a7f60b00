"""What a harness declares that it needs, and whether the project's ceiling allows it."""

import os
import re

from pydantic import ValidationError

from metaharness.core.config import Config, Needs, plain_message
from metaharness.core.errors import HarnessError, UserError
from metaharness.core.keys import key_source
from metaharness.core.parsing import parse_toml
from metaharness.core.trees import Tree

NEEDS_FILE = "harness-needs.toml"


def declared(source: Tree) -> Needs:
    try:
        return Needs.model_validate(parse_toml(source[NEEDS_FILE].data) if NEEDS_FILE in source else {})
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"`{first['loc'][0]}`: {plain_message(first['msg'])}. Its keys are {', '.join(Needs.model_fields)}"
        raise HarnessError(f"{NEEDS_FILE}: {problem}") from None
    except ValueError as error:
        raise HarnessError(f"{NEEDS_FILE} is not valid TOML: {error}") from None


def listed(needs: Needs) -> list[str]:
    return [
        *(f"the package {package}" for package in needs.packages),
        *["the network"] * needs.network,
        *(f"the secret {name}" for name in needs.secrets),
        *["persistent state"] * needs.state,
    ]


def _package(requirement: str) -> str:
    """A requirement's name, or a wheel's."""
    name = requirement.rpartition("/")[2].partition("-")[0] if requirement.endswith(".whl") else requirement
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", name.strip())[0]).lower()


def granted(source: Tree, config: Config) -> Needs:
    """A harness gets what it declares, and only that. Raises HarnessError if that is above the ceiling."""
    needs, ceiling = declared(source), config.harness.allow
    present = set(map(_package, [*config.sandbox.packages, *ceiling.packages]))
    excess = Needs(
        packages=[package for package in needs.packages if _package(package) not in present],
        network=needs.network and not ceiling.network,
        secrets=[name for name in needs.secrets if name not in ceiling.secrets],
        state=needs.state and not ceiling.state,
    )
    if over := listed(excess):
        raise HarnessError(f"needs {' and '.join(over)}, which the project does not allow under [harness.allow]")
    return needs


def secret_values(names: list[str]) -> dict[str, str]:
    if unset := [name for name in names if not os.environ.get(name)]:
        raise UserError(f"the secret {unset[0]} is not set", "Export it, or remove it from [harness.allow].")
    return {name: os.environ[name] for name in names}


def check_secrets(config: Config) -> None:
    """Raises UserError if a secret under [harness.allow] is not set, or would hand a model's key to a harness."""
    for name, value in secret_values(config.harness.allow.secrets).items():
        if source := key_source(value, config):
            problem = f"the secret {name} holds a model's key, from {source}, and no harness may have that"
            raise UserError(
                problem, "Remove it from `secrets` under [harness.allow]. A harness calls the model with no key."
            )
