"""Prints `diff`: behaviour first, then source."""

from metaharness.core.amounts import show_score
from metaharness.core.text import safe
from metaharness.report import phrases
from metaharness.report.conversation import Turn, as_lines, parting, turns
from metaharness.report.printing import console, print_table, say
from metaharness.report.terminal import print_review
from metaharness.report.views import Row

_COLOURS = {"+": 32, "-": 31, "@": 36}
_LISTED = 10


def _print_patch(patch: str) -> None:
    """Not through rich, which would take minutes over a large file."""
    coloured = console().color_system is not None and not console().no_color
    for line in safe(patch).removesuffix("\n").split("\n"):
        colour = _COLOURS.get(line[:1]) if coloured else None
        print(f"\x1b[{colour}m{line}\x1b[0m" if colour else line)


def _print_episodes(behaviour: Row, a: str, b: str) -> None:
    for word in ("fixed", "broken"):
        if moved := behaviour[word]:
            more = f" (the first {_LISTED}; --format json has all)" * (len(moved) > _LISTED)
            say(f"\n{phrases.counted(len(moved), 'episode')} {word}{more}:", "bold")
            print_table(*phrases.moved_grid(moved[:_LISTED], a, b))
    if moved := behaviour["broken"] or behaviour["fixed"]:
        say(f"\nTo see why: metaharness diff {a} {b} --episode {phrases.moved_grid(moved, a, b)[1][0][0]}")


def print_difference(difference: Row, *, short: bool) -> None:
    a, b, behaviour = difference["a"], difference["b"], difference["behaviour"]
    for side, row in (("a", a), ("b", b)):
        say(f"{side}: {row['id']} {row['name']}: {phrases.measures(row)}", "bold")
    say(phrases.outcome(behaviour, a["id"]) if behaviour else "They have no scored search run in common.")
    for entry in difference["heldout"]:
        say(phrases.between(entry))
    if behaviour and not difference["heldout"] and phrases.finding(behaviour) == "better":
        say(phrases.SELECTED)
    if behaviour:
        say()
        print_table(*phrases.measures_grid(behaviour, a["id"], b["id"]))
    if behaviour and not short:
        _print_episodes(behaviour, a["id"], b["id"])
    say()
    print_review(difference["review"], a["name"])
    say("" if difference["files"] else "The files are the same.")
    for change in difference["files"]:
        if short:
            marks = [line[:1] for line in change["patch"].split("\n")[2:]]
            say(f"{change['change']:9} {change['path']}  +{marks.count('+')} -{marks.count('-')}", verbatim=True)
        else:
            _print_patch(change["patch"])


def _print_turns(heading: str, shown: list[Turn]) -> None:
    if shown:
        say(f"\n{heading}", "bold")
        print(safe(as_lines(shown)), end="")


def print_alignment(difference: Row, *, short: bool) -> None:
    traces = difference["traces"]
    names = {side: f"{difference[side]['id']} {difference[side]['name']}" for side in "ab"}
    for side, name in names.items():
        say(f"{side}: {name}: score {show_score(traces[f'score_{side}']) or 'none'} on {traces['episode']}", "bold")
    _print_turns("Both:", [] if short else turns(traces["shared"]))
    if traces["step"] is None:
        say("\nThey take the same steps.")
        return
    say(f"\nThey part at step {traces['step']}:", "bold")
    _print_patch(parting(traces))
    for side in "" if short else "ab":
        _print_turns(f"Then {side}, {names[side]}:", turns(traces[side][1:], [*traces["shared"], *traces[side][:1]]))
