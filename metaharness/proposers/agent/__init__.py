"""The `agent` proposer: our own coding agent. The loop runs on the host, and its tools in a sandbox."""

from functools import partial

from metaharness.core.errors import HarnessError
from metaharness.core.events import Activity
from metaharness.core.resources import template
from metaharness.evaluation.bench import Bench
from metaharness.models.base import RefusedRequestError, Request, Thread
from metaharness.models.budget import Amounts
from metaharness.models.gateway import CallRecord, Gateway
from metaharness.proposers.agent.conversation import Conversation
from metaharness.proposers.agent.tools import Toolbox
from metaharness.proposers.base import ProposerResult, Workspace
from metaharness.proposers.session import ProposerSession, work_in_room

_WARNING_TURNS = 5


class Agent:
    def __init__(self, bench: Bench, gateway: Gateway) -> None:
        self._bench = bench
        self._gateway = gateway
        self._config = bench.config.proposer
        self._system = template("agent.md").render(turns=self._config.turns)

    async def propose(self, workspace: Workspace) -> ProposerResult:
        return await work_in_room(self._bench, workspace, partial(self._work, workspace))

    async def _work(self, workspace: Workspace, room: ProposerSession) -> None:
        conversation = Conversation(workspace.brief, self._config.context)
        room.caller.thread, reminded = Thread(cache=True), False
        with Toolbox(self._bench, room, conversation.page) as tools:
            for turn in range(1, self._config.turns + 1):
                self._bench.emit(Activity(f"iteration {workspace.iteration}: the agent's turn {turn}"))
                exchange = await self._ask(conversation, room, turn)
                reply = exchange.reply
                if reply.tool_calls:
                    results = await tools.use_all(reply)
                    conversation.add(reply, results, self._warning(turn, exchange))
                elif reply.stop_reason == "length":
                    conversation.add(reply, [], "Your reply was cut off at its length limit. Go on in smaller steps.")
                elif reminded or await room.proposal_names():
                    return
                else:
                    reminded = True
                    conversation.add(reply, [], "proposals/ is empty. Write a proposal there before you finish.")
        raise HarnessError(f"the agent was stopped after its {self._config.turns} turns")

    async def _ask(self, conversation: Conversation, room: ProposerSession, turn: int) -> CallRecord:
        """After a kill, each turn that was paid for gets its reply again, and its tools rebuild the workspace."""
        while True:
            request = Request(
                system=self._system,
                messages=conversation.messages,
                tools=Toolbox.declarations(),
                max_tokens=min(self._gateway.config.max_tokens, conversation.reply_room),
            )
            bound = self._gateway.model.input_bound(request, room.caller.thread)
            limit = self._gateway.affordable(bound, request.max_tokens, "proposer")
            request = request.model_copy(update={"max_tokens": limit})
            try:
                exchange = await self._gateway.call(request, room.caller, gist=["turn", turn])
            except RefusedRequestError:
                # Providers word "too long" in many ways, and a shorter request is the only remedy we have.
                if conversation.shrink():
                    continue
                raise
            room.record(room.transcript.condensed(exchange.event()))
            return exchange

    def _warning(self, turn: int, last: CallRecord) -> str:
        turns = self._config.turns - turn
        if turns <= _WARNING_TURNS:
            return f"Turns left: {turns}. Make sure that proposals/ and notes/ are complete."
        # A call reserves about four times the tokens that it comes to, at the uncached price.
        worst = self._gateway.prices.worst(last.cost.input_tokens * 4, last.request.max_tokens)
        need = Amounts.of(worst) + Amounts.of(last.cost) * _WARNING_TURNS + Amounts(time=last.seconds * _WARNING_TURNS)
        if self._bench.budget.short_of(need, "proposer"):
            return "The budget is nearly used up. Write your proposals now."
        return ""
