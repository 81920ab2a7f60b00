# DEPRECATED: use metaharness.archive.evidence, metaharness.archive.sql.rows
from metaharness.archive.evidence import reason_without_details as without_details
from metaharness.archive.sql.rows import Audience as Audience

__all__ = ["Audience", "without_details"]
