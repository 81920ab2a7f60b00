"""The values that pass between folders and are stored in a project's archive. Import them from this package.

Field names and values are the archive's format. A change to one needs a new format version and a migration.
"""

from metaharness.core.names import SEALED, Json, Split
from metaharness.core.records.base import Record, Stamped, as_text, digest, storable
from metaharness.core.records.data import Episode, KnownRow, Placement, Retirement, Revision
from metaharness.core.records.evaluation import (
    Audit,
    EpisodeStatus,
    Finding,
    Limit,
    Result,
    Study,
    Totals,
    Trace,
    Trouble,
    TroubleKind,
    UnlistedModel,
    Unreadable,
    UnreadFile,
)
from metaharness.core.records.observations import Miss, Observations
from metaharness.core.records.promotion import Activation, Basis, Control, Look, Rule, Unsealing, Verdict, VerdictCause
from metaharness.core.records.scale import Scale
from metaharness.core.records.search import (
    Candidate,
    CandidateState,
    CandidateStatus,
    Draft,
    Evidence,
    Import,
    Iteration,
    Origin,
    Rebase,
    StatusCause,
)
from metaharness.core.records.spending import Charge, Cost, Role, SmokeEpisodes, Tick
from metaharness.core.records.trimming import TRIM, ChangeEffect, KeptChange, Trim

__all__ = [
    "SEALED",
    "TRIM",
    "Activation",
    "Audit",
    "Basis",
    "Candidate",
    "CandidateState",
    "CandidateStatus",
    "ChangeEffect",
    "Charge",
    "Control",
    "Cost",
    "Draft",
    "Episode",
    "EpisodeStatus",
    "Evidence",
    "Finding",
    "Import",
    "Iteration",
    "Json",
    "KeptChange",
    "KnownRow",
    "Limit",
    "Look",
    "Miss",
    "Observations",
    "Origin",
    "Placement",
    "Rebase",
    "Record",
    "Result",
    "Retirement",
    "Revision",
    "Role",
    "Rule",
    "Scale",
    "SmokeEpisodes",
    "Split",
    "Stamped",
    "StatusCause",
    "Study",
    "Tick",
    "Totals",
    "Trace",
    "Trim",
    "Trouble",
    "TroubleKind",
    "UnlistedModel",
    "UnreadFile",
    "Unreadable",
    "Unsealing",
    "Verdict",
    "VerdictCause",
    "as_text",
    "digest",
    "storable",
]
