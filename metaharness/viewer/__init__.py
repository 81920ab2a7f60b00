"""`metaharness view`: the report, the traces and a SQL box, served to a browser on this machine.

    server.py     the routes, and the checks on every request
    snapshot.py   the archive as the pages see it, read again when it changes
    mirror.py     the SQL box's own database, for when the project's is out of date
    pages/        what each page shows; their templates are in templates/pages/

The viewer writes nothing to the project, and no page shows a held-out episode.
"""
