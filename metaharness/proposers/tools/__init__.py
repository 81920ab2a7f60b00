"""The two tools that run on the host. Every kind of proposer reaches the same code, with the same limits.

    smoke.py          tries a harness on search or train episodes, or on cached replies, without making a candidate
    smoke_report.py   says what came of that, as far as `evidence` allows
    sql.py            queries the search side of the archive
    arguments.py      checks what a proposer passes to a tool
    for_plugins.py    gives both tools to a plug-in

`session.tools` gives them to a proposer in a sandbox.
"""
