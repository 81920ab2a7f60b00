"""Append-only files and git are the truth; DuckDB is a query layer built from them."""
