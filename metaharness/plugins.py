"""All that a third party's task, model, sandbox or proposer needs. This module is public."""

from metaharness.models.plugged import Model, RefusedError, Reply, Request
from metaharness.proposers.plugged import Proposal, Proposer, Workspace
from metaharness.registry import Context
from metaharness.sandboxes.plugged import Launch, Sandbox
from metaharness.tasks.plugged import Task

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
