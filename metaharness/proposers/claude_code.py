"""The `claude-code` proposer: Anthropic's Claude Code."""

from typing import ClassVar

from metaharness.core.config.model import DialectName
from metaharness.proposers.packaged import PackagedAgentKind


class ClaudeCodeKind(PackagedAgentKind):
    """The settings and capabilities of kind = "claude-code"."""

    distribution: ClassVar[str] = "claude-agent-sdk"
    package: ClassVar[str] = "claude_agent_sdk"
    dialect: ClassVar[DialectName] = "messages"
    script: ClassVar[str] = """
        exec "$1/_bundled/claude" --print --model "$2" \
            --dangerously-skip-permissions --no-session-persistence --disallowed-tools=WebSearch,WebFetch "$3"
    """
    variables: ClassVar[dict[str, str]] = {
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
        "IS_SANDBOX": "1",
    }
