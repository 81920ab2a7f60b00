"""Reads where a project stands as typed values, so that a test need not match the sentences that report it."""

import re

import metaharness


def api(project):
    """Return the project as Python users see it, with no progress display."""
    return metaharness.Project(project.root, progress=False, lazy=True)


def heldout_report(project):
    """Return the report that `metaharness report` prints."""
    return api(project).heldout_report()


def promoted_name(project):
    """Return the name of the promoted candidate, or None. `list` and the git branch `promoted` must agree on it."""
    names = [candidate.name for candidate in api(project).list_candidates() if candidate.promoted]
    assert project.git("for-each-ref", "--format=%(subject)", "refs/heads/promoted").split()[1:] == names
    return names[0] if names else None


def latest_verdict(project):
    """Return the verdict and its cause for the only finalist of the latest look."""
    (finalist,) = heldout_report(project).looks[0].finalists
    return finalist.verdict, finalist.cause


def has_line_with(text, *facts):
    """Say whether one line of the text has all of these names, numbers, settings or commands.

    An integer must stand alone, so that 4 is not found in 40, c004 or 0.4.
    """

    def has(line, fact):
        if isinstance(fact, int):
            return re.search(rf"(?<![\w.,]){fact}(?!\w|[.,]\d)", line)
        return fact in line

    return any(all(has(line, fact) for fact in facts) for line in text.splitlines())


def has_caveat_with(project, *facts):
    """Say whether one of the report's caveats has all of these facts."""
    return any(has_line_with(caveat, *facts) for caveat in heldout_report(project).caveats)
