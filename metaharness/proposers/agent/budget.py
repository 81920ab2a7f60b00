"""Keeps the agent within its turns and its budget, so that it hands in a proposal before either runs out."""

from metaharness.models.base import Request
from metaharness.models.budget import Amounts
from metaharness.models.gateway import CallRecord
from metaharness.proposers.session import ProposerSession

_WARNING_TURNS = 5  # The agent is warned when it has about this many turns left.
_RESERVED_PER_TOKEN_USED = 4  # A call reserves about this many times the input tokens that it comes to.


class AgentBudget:
    """One iteration's turns and money."""

    def __init__(self, session: ProposerSession) -> None:
        assert session.resources.gateway is not None
        self._session = session
        self._gateway = session.resources.gateway

    async def fit(self, request: Request) -> Request:
        """Return the next turn's request in a form that the budget can pay for."""
        return self._gateway.fit_to_budget(request, self._session.caller)

    def warning(self, turn: int, last_call: CallRecord) -> str | None:
        """Return a warning for the agent if its turns or the budget are about to run out."""
        turns_left = self._session.config.turns - turn
        if turns_left <= _WARNING_TURNS:
            return f"Turns left: {turns_left}. Make sure that proposals/ and notes/ are complete."
        reserved_tokens = last_call.cost.input_tokens * _RESERVED_PER_TOKEN_USED
        one_reservation = Amounts.of(self._gateway.prices.worst(reserved_tokens, last_call.request.max_tokens))
        one_turn = Amounts.of(last_call.cost) + Amounts(time=last_call.seconds)
        if self._session.resources.budget.short_of(one_reservation + one_turn * _WARNING_TURNS, "proposer"):
            return "The budget is nearly used up. Write your proposals now."
        return None
