"""Proposers, which read the archive and write new harnesses.

    base.py         the proposer seam: its contract, and the types that cross it
    setup.py        checks the project's proposer, opens its model, and starts it
    workspace/      what every proposer reads: the brief, the search side of the archive, and its own notes
    session/        a workspace inside a sandbox, where untrusted proposers work
    manifest.py     reads proposal.toml
    tools/          smoke runs and SQL, which run on the host for any proposer
    parents.py      finds a proposal's parents, and gives it the fixed part of a large repository
    filenames.py    the file names that a proposal may not use
    transcript.py   the file that records an iteration

    agent/                      our own coding agent
    claude_code.py, codex.py    their makers' coding agents, which packaged.py finds and starts
    command.py                  any program
    tuner/                      a search over the knobs that a harness declares
    plugin_adapter.py           a third party's proposer

This module is imported whenever a project file is loaded, so it imports nothing.
"""

BUILT_IN = {
    "agent": "metaharness.proposers.agent:AgentKind",
    "claude-code": "metaharness.proposers.claude_code:ClaudeCodeKind",
    "codex": "metaharness.proposers.codex:CodexKind",
    "command": "metaharness.proposers.command:CommandKind",
    "tuner": "metaharness.proposers.tuner:TunerKind",
}
PLUGIN = "metaharness.proposers.plugin_adapter:PluginKind"
