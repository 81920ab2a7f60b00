"""The errors that metaharness raises on purpose. The class of an error says who must act, and what the error costs."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_CHOICES_SHOWN = 20


class MetaharnessError(Exception):
    """A failure that reaches the user as one message, with no traceback.

    `problem` says what happened and `fix` says what to do. `where` is a place, such as a path and a line, that is put
    before the problem.
    """

    exit_status = 1

    def __init__(self, problem: str, fix: str = "", *, where: object = None) -> None:
        self.problem = problem if where is None else f"{where}: {problem}"
        self.fix = fix
        super().__init__(f"{self.problem}\n{fix}" if fix else self.problem)


class UserError(MetaharnessError):
    """The input is wrong, and the user must change a file or an argument."""

    exit_status = 2


class InfrastructureError(MetaharnessError):
    """A provider, a sandbox or the machine failed. The command stops, and can be resumed."""


class UnavailableError(InfrastructureError):
    """A temporary fault outlasted its retries. The episode is left with no score, and never given a low one."""


class HarnessError(MetaharnessError):
    """A candidate or a proposer misbehaved. Only that episode, candidate or iteration fails."""


class CallLimitError(HarnessError):
    """A harness made more model calls than `calls` under [sandbox] allows."""


class TokenLimitError(HarnessError):
    """An episode used more tokens than `tokens` under [sandbox] allows."""


class OutputLimitError(HarnessError):
    """An answer is larger than `output` under [sandbox] allows."""


class BudgetExhaustedError(MetaharnessError):
    """The budget cannot pay for the next step. Unfinished work stays pending.

    `limit` is the key under [budget] that was reached. `kept_back` means that only the held-out reserve is left.
    """

    def __init__(self, limit: str, *, kept_back: bool = False) -> None:
        problem = f"the {limit} budget is used up"
        if kept_back:
            problem += ", except for the part that is reserved for the held-out episodes"
        super().__init__(problem, f"Raise `{limit}` under [budget] and run the same command again.")
        self.limit = limit


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """Return the fix for a name that does not exist: the nearest valid name, or else a list of the choices."""
    names = list(valid)
    if not names:
        return ""
    by_folded_name = {name.casefold(): name for name in names}
    if matches := get_close_matches(wrong.casefold(), by_folded_name, n=1):
        return f"Did you mean `{by_folded_name[matches[0]]}`?"
    shown = ", ".join(names[:_MAX_CHOICES_SHOWN])
    if len(names) > _MAX_CHOICES_SHOWN:
        shown += ", ..."
    return f"Choose from: {shown}."
