"""The public names for writing a plug-in: a task, a model provider, a sandbox or a proposer."""

from metaharness.core.plugin_loader import Context
from metaharness.models.plugin_adapter import Model, RefusedError, Reply, Request
from metaharness.proposers.plugin_adapter import Proposal, Proposer, Workspace
from metaharness.sandboxes.launch import Launch
from metaharness.sandboxes.plugin_adapter import Sandbox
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
