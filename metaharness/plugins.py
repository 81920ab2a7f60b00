"""All that a third party's task, model, sandbox or proposer needs. This module is public."""

from metaharness.core.registry import Context
from metaharness.models.plugin_adapter import Model, RefusedError, Reply, Request
from metaharness.proposers.plugin_adapter import Proposal, Proposer, Workspace
from metaharness.sandboxes.plugin_adapter import Launch, Sandbox
from metaharness.tasks.plugin_adapter import Task

__all__ = [
    "Context",
    "Launch",
    "Model",
    "Proposal",
    "Proposer",
    "RefusedError",
    "Reply",
    "Request",
    "Sandbox",
    "Task",
    "Workspace",
]
