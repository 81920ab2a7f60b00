"""What writes new harnesses: our agent, any command, or the tuner. All read the same workspace."""

BUILT_IN = {
    "agent": "metaharness.core.config.proposer:ProposerConfig",
    "claude-code": "metaharness.core.config.proposer:ProposerConfig",
    "codex": "metaharness.core.config.proposer:ProposerConfig",
    "command": "metaharness.core.config.proposer:ProposerConfig",
    "tuner": "metaharness.core.config.proposer:ProposerConfig",
}
PLUGIN = "metaharness.core.config.proposer:ProposerConfig"
