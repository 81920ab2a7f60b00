"""Calls a model through the gateway, in the test's own process."""

import asyncio
import fcntl
from functools import cache
from pathlib import Path

from conftest import unavailable

from metaharness.archive.store import Archive
from metaharness.core.config import BudgetConfig, ModelConfig
from metaharness.core.errors import MetaharnessError
from metaharness.models import open_model
from metaharness.models.base import Message, Request
from metaharness.models.budget import Budget
from metaharness.models.caller import Caller
from metaharness.models.gateway import Gateway

PRICE = {"input": 2, "output": 10}
HELLO = Request(messages=[Message(role="user", content="hello " * 100)], max_tokens=50)
LOCAL_MODEL = {"provider": "local", "name": "HuggingFaceTB/SmolLM2-135M-Instruct"}


def say_hello(gateway):
    return gateway.call(HELLO, Caller("search"))


def run_with_gateway(folder, settings, work=say_hello, emit=lambda event: None, **limits):
    """Open the model, await `work(gateway)` and return its result. The budget's journal is kept in `folder`."""

    async def run():
        config = ModelConfig.parse(**{"price": PRICE} | settings)
        model = await open_model(config, folder, print)
        try:
            return await work(Gateway(config, model, Budget(BudgetConfig(**limits), Archive(folder)), emit))
        finally:
            await model.close()

    return asyncio.run(run())


def charges_in(folder):
    """Return what the journal in `folder` says of each call, in order."""
    return sorted(Archive(folder).charges(), key=lambda charge: charge.id)


@cache
def open_local_model(pytestconfig):
    """Return the real local model, which one test process at a time may download and convert."""
    with (pytestconfig.cache.mkdir("locks") / "model").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            return asyncio.run(open_model(ModelConfig.parse(**LOCAL_MODEL), Path(), print))
        except MetaharnessError as error:
            unavailable(str(error))
