"""A command harness that runs inside the task's world, while a sandbox beside it lends it the gateway."""

from metaharness.core.errors import HarnessError
from metaharness.core.needs import declared, secret_values
from metaharness.core.records import Json, as_text
from metaharness.core.trees import Tree
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.recorder import Recorder
from metaharness.guest import command as guest
from metaharness.guest.link import RefusedError
from metaharness.sandboxes.base import ROOT
from metaharness.sandboxes.channel import Channel
from metaharness.tasks.base import Attempt


async def run_in_world(
    bench: Bench, source: Tree, attempt: Attempt, beside: Channel, recorder: Recorder, given: Json, seed: int
) -> Json:
    """The world needs no Python for this, and what owns the channel stays out of the harness's reach."""
    command = guest.resolved(bench.config.harness.command, f"{ROOT}/source", source)

    async def program(gateway: dict[str, Json]) -> Json:
        variables = secret_values(declared(source).secrets) | gateway | {"METAHARNESS_SEED": str(seed % 2**31)}
        ran = await attempt.host(source, command, as_text(given), variables, bench.config.sandbox.output)
        if printed := ran.err.text + (ran.out.text if ran.status else ""):
            recorder.note(printed.encode())
        try:
            return guest.answer(ran.status, ran.out.text, ran.err.text)
        except RefusedError as error:
            raise HarnessError(recorder.explained(str(error))) from None

    recorder.program = program
    return await recorder.perform(beside, "lend_gateway")
