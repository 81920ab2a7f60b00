"""Scripts a model for the real Claude Code and Codex, whose tools have different names."""

from support.project import PERFECT
from support.server import Say

PRICE = {"input": 10, "output": 50}
PROVIDERS = {"claude-code": "anthropic", "codex": "openai"}
WRITE_PROPOSAL = f"""mkdir proposals/last-word && cat > proposals/last-word/harness.py <<'END'
{PERFECT}END
echo 'hypothesis = "The label is the last word."' > proposals/last-word/proposal.toml; echo seen > notes/memo"""


def run_shell(kind, command):
    """Return the reply that makes this kind of agent run a shell command."""
    if kind == "claude-code":
        return Say("Next.", [("Bash", {"command": command})])
    return Say("Next.", [("exec_command", {"cmd": command})])


def all_tool_results(asked):
    return [text for role, text in asked.turns if role == "tool"]
