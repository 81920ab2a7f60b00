"""The `claude-code` and `codex` proposers: the makers' own programs, in the sandbox, behind the gateway."""

import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from metaharness.core.errors import UserError
from metaharness.core.resources import template
from metaharness.evaluation.bench import Bench
from metaharness.models.gateway import Gateway
from metaharness.proposers.base import ProposerResult, Workspace
from metaharness.proposers.command import run_program
from metaharness.proposers.session import ProposerSession, work_in_room


@dataclass(frozen=True)
class Program:
    """`script` starts it. Its arguments are the package's folder, the model's name and the prompt."""

    distribution: str
    package: str
    script: str
    variables: dict[str, str]


# Their own permission prompts and sandboxes are off: nobody could answer, and they run inside ours.
PROGRAMS = {
    "claude-code": Program(
        "claude-agent-sdk",
        "claude_agent_sdk",
        'exec "$1/_bundled/claude" --print --model "$2" --dangerously-skip-permissions --no-session-persistence '
        '--disallowed-tools=WebSearch,WebFetch "$3"',
        {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_ATTRIBUTION_HEADER": "0", "IS_SANDBOX": "1"},
    ),
    "codex": Program(
        "openai-codex-cli-bin",
        "codex_cli_bin",
        # Codex makes its helper programs in its home, and refuses to if that is inside $TMPDIR.
        'export CODEX_HOME="$HOME/codex" TMPDIR="$HOME/tmp" PATH="$PATH:$1/codex-path"; mkdir "$CODEX_HOME" "$TMPDIR"; '
        'exec "$1/bin/codex" exec --model "$2" --dangerously-bypass-approvals-and-sandbox --skip-git-repo-check '
        "--ephemeral --color never -c web_search=disabled -c analytics.enabled=false -c allow_login_shell=false "
        "--disable apps --disable plugins --disable image_generation -c model_provider=gateway "
        "-c model_providers.gateway.name=metaharness -c model_providers.gateway.env_key=OPENAI_API_KEY "
        '-c "model_providers.gateway.base_url=$OPENAI_BASE_URL" "$3"',
        {},
    ),
}


def installed(kind: str, *, in_sandbox: bool, docker: bool) -> Path | None:
    """The folder of the program's package beside metaharness. No program on PATH is ever used."""
    spec = find_spec(PROGRAMS[kind].package)
    if spec and spec.origin and (sys.platform == "linux" or not docker):
        return Path(spec.origin).resolve().parent
    if not in_sandbox:
        raise _not_installed(kind)
    return None


def _not_installed(kind: str) -> UserError:
    name = PROGRAMS[kind].distribution
    fix = f'On Linux, run: pip install {name}. Anywhere, you can add packages = ["{name}"] under [sandbox] instead.'
    return UserError(f"the {kind} proposer needs the package {name}", fix)


class ProgramProposer:
    def __init__(self, bench: Bench, gateway: Gateway, lent: Path | None) -> None:
        self._bench = bench
        self._gateway = gateway
        self._lent = lent

    async def propose(self, workspace: Workspace) -> ProposerResult:
        kind = self._bench.config.proposer.kind
        program, prompt = PROGRAMS[kind], f"{template('program.md').render()}\n{workspace.brief}"

        async def work(room: ProposerSession) -> None:
            folder = await room.ask(str, "locate", {"package": program.package})
            if not folder:
                raise _not_installed(kind)
            command = ["sh", "-c", program.script, kind, folder, self._gateway.config.name, prompt]
            await run_program(self._bench, room, kind, command, self._gateway, program.variables)

        return await work_in_room(self._bench, workspace, work, program=self._lent)
