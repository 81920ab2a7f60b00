"""The archive: everything that a project has tried, scored and promoted, kept in its `.metaharness/` folder.

Append-only journals, trace files and a git repository are the source of truth. The DuckDB database is built from
them, and can be deleted at any time. Anyone may read the archive. Only the holder of `lock.locked` may write to it.

Start with `store.Archive`, which opens the folder and indexes its records. The other modules are functions over it:

    lookup         finds a candidate by the name that a user typed
    ranking        orders candidates by their search scores (`totals` computes the scores, after `trials`
                   has combined each episode's trials)
    stall          counts the iterations since the last gain
    pairs          pairs two candidates' runs of the same episodes
    lineage        follows a candidate's ancestors and rebases
    promotions     says which candidate is promoted, and which verdict proves it
    heldout        says how the held-out episodes have been used
    findings       collects the warnings about a candidate
    unread         finds the files that a candidate changed and never opened
    candidates     adds and names candidates
    result_writer  saves the results of episodes

`layout` says where each file is. `traces`, `evidence`, `notes`, `imports` and `runs` each own one kind of file.
`compact` describes how a trace has each message once, and `compact_writer` finds what a request repeats.
`storage/` has the file formats under all of this, and `sql/` has the query database.

This module imports nothing, so that `layout`, `lock` and `sql.query` load without pydantic.
"""
