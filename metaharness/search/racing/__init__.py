"""Racing stops a proposal early when it is unlikely to become a finalist.

`race` has the rule, `rivals` says whom a proposal must beat, `order` puts the telling episodes first, and `prediction`
has the statistics. docs/guides/efficiency.md explains them to users, and evals/racing.py measures them.
"""

from metaharness.search.racing.race import Race

__all__ = ["Race"]
