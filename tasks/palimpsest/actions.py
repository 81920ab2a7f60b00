"""All that a body can do. Nothing here can name a place or a compass direction."""

from typing import Any

Action = dict[str, Any]

ACTIONS: list[Action] = [
    *({"do": "step", "turn": turn} for turn in (0, 1, 2, 3)),
    {"do": "rest"},
    {"do": "dig"},
    {"do": "pulse"},
    *({"do": "grow", "bud": bud} for bud in (0, 1)),
]


def checked(action: object) -> Action:
    """True and 1.0 equal 1 in Python, so types are compared too. The refusal does not repeat what was sent."""
    if not (isinstance(action, dict) and action in ACTIONS and all(type(v) in (str, int) for v in action.values())):
        raise ValueError("an action must be one of the input's `actions`, exactly")
    return dict(action)
