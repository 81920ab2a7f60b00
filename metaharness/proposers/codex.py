"""The `codex` proposer: OpenAI's Codex."""

from typing import ClassVar

from metaharness.core.config.model import DialectName
from metaharness.proposers.packaged import PackagedAgentKind


class CodexKind(PackagedAgentKind):
    """The settings and capabilities of kind = "codex"."""

    distribution: ClassVar[str] = "openai-codex-cli-bin"
    package: ClassVar[str] = "codex_cli_bin"
    dialect: ClassVar[DialectName] = "responses"
    # Codex makes its helper programs in its home folder, and refuses to if that is inside $TMPDIR.
    script: ClassVar[str] = """
        export CODEX_HOME="$HOME/codex" TMPDIR="$HOME/tmp" PATH="$PATH:$1/codex-path"
        mkdir "$CODEX_HOME" "$TMPDIR"
        exec "$1/bin/codex" exec --model "$2" \
            --dangerously-bypass-approvals-and-sandbox --skip-git-repo-check --ephemeral --color never \
            -c web_search=disabled -c analytics.enabled=false -c allow_login_shell=false \
            --disable apps --disable plugins --disable image_generation \
            -c model_provider=gateway \
            -c model_providers.gateway.name=metaharness \
            -c model_providers.gateway.env_key=OPENAI_API_KEY \
            -c "model_providers.gateway.base_url=$OPENAI_BASE_URL" \
            "$3"
    """
