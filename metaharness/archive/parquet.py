# DEPRECATED: use metaharness.archive.sql.parquet
from metaharness.archive.sql.parquet import write_parquet as write_parquet

__all__ = ["write_parquet"]
