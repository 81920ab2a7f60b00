"""Errors, typed by who must act."""

from collections.abc import Iterable
from difflib import get_close_matches


class MetaharnessError(Exception):
    """A failure that reaches the user as one message, with no traceback."""

    exit_status = 1

    def __init__(self, problem: str, fix: str = "", *, where: object = None) -> None:
        self.problem = problem if where is None else f"{where}: {problem}"
        self.fix = fix
        super().__init__(f"{self.problem}\n{fix}" if fix else self.problem)


class UserError(MetaharnessError):
    """Bad input: the user must change a file or an argument."""

    exit_status = 2


class InfrastructureError(MetaharnessError):
    """A provider, a sandbox or the machine failed. The command stops and can be resumed."""


class UnavailableError(InfrastructureError):
    """A passing fault that outlasted its retries. It costs an episode its result, never its score."""


class HarnessError(MetaharnessError):
    """A candidate or a proposer misbehaved. It costs that episode, candidate or iteration only."""


class BudgetExhaustedError(MetaharnessError):
    """The next step cannot be paid for. Unfinished work stays pending."""

    def __init__(self, limit: str, *, kept_back: bool = False) -> None:
        problem = f"the {limit} budget is used up" + ", but for what is kept back for held-out" * kept_back
        super().__init__(problem, f"Raise `{limit}` under [budget] and run the same command again.")
        self.limit = limit


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """The fix for a name that does not exist: the nearest valid one, or else the choices."""
    names = list(valid)
    folded = {name.casefold(): name for name in names}
    if near := get_close_matches(wrong.casefold(), folded, n=1):
        return f"Did you mean `{folded[near[0]]}`?"
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"Choose from: {shown}." if names else ""
