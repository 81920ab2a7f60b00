"""The archive as a DuckDB database.

`rows` decides what each audience may see, `builder` writes that into a database file, `database` keeps the project's
archive.duckdb up to date, and `query` runs untrusted SQL on such a file. The tables, views and saved queries are the
.sql files in the repository's top-level archive/ folder.
"""
