"""The agent's loop: ask the model, run the tools that it calls, and repeat until it calls none."""

from metaharness.core.errors import HarnessError
from metaharness.core.events import Activity
from metaharness.core.resources import template
from metaharness.models.base import Request
from metaharness.models.calls import CallRecord
from metaharness.models.errors import ContextLengthError, RefusedRequestError
from metaharness.models.transcript import Transcript
from metaharness.proposers.agent.budget import AgentBudget
from metaharness.proposers.agent.conversation import Conversation
from metaharness.proposers.agent.tools import Toolbox, tool_declarations
from metaharness.proposers.session import ProposerSession


async def run_agent(session: ProposerSession) -> None:
    """Let the agent work through one iteration. Raises HarnessError if it runs out of turns."""
    await _Agent(session).run()


class _Agent:
    def __init__(self, session: ProposerSession) -> None:
        assert session.resources.gateway is not None
        self._session = session
        self._gateway = session.resources.gateway
        self._max_turns = session.config.turns
        self._system_prompt = template("agent.md").render(turns=self._max_turns)
        self._conversation = Conversation(session.workspace.brief, session.config.context)
        self._budget = AgentBudget(session)
        self._condenser = Transcript()
        self._seen_types: set[str] = set()  # The media types that the model has taken.
        session.caller.conversation.use_prompt_cache = True

    async def run(self) -> None:
        session = self._session
        conversation = self._conversation
        was_reminded = False
        toolbox = Toolbox(session, conversation.page_size)
        for turn in range(1, self._max_turns + 1):
            session.context.emit(Activity(f"iteration {session.workspace.iteration}: the agent's turn {turn}"))
            record = await self._ask_model(turn, toolbox)
            reply = record.reply
            if reply.tool_calls:
                results = await toolbox.run_calls(reply)
                conversation.add(reply, results, self._budget.warning(turn, record), toolbox.files)
            elif reply.stop_reason == "length":
                conversation.add(reply, [], "Your reply was cut off at its length limit. Go on in smaller steps.")
            elif was_reminded or await session.proposal_names():
                return
            else:
                was_reminded = True
                conversation.add(reply, [], "proposals/ is empty. Write a proposal there before you finish.")
        raise HarnessError(f"the agent was stopped after its {self._max_turns} turns")

    async def _ask_model(self, turn: int, toolbox: Toolbox) -> CallRecord:
        """Make one turn's call.

        Replies are cached by the number of their turn. So after a kill, each turn that was paid for gets its reply
        again, and its tool calls rebuild the workspace.
        """
        caller = self._session.caller
        while True:
            request = Request(
                system=self._system_prompt,
                messages=self._conversation.messages,
                tools=tool_declarations(),
                max_tokens=min(self._gateway.config.max_tokens, self._conversation.max_reply_tokens),
            )
            request = await self._budget.fit(request)
            try:
                record = await self._gateway.call(request, caller, cache_identity=["turn", turn])
            except ContextLengthError:
                if self._conversation.drop_files() or self._conversation.shrink():
                    continue
                raise
            except RefusedRequestError:
                refused = self._conversation.drop_files()
                if not refused:
                    raise
                toolbox.refused_types |= {file.media_type for file in refused} - self._seen_types
                continue
            self._seen_types.update(file.media_type for file in request.files)
            self._session.transcript.write(self._condenser.condensed(record.event()))
            return record
