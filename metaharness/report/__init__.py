"""Reports: what the archive says about candidates, searches and held-out results.

    types.py     the report types, which are all that passes from a builder to a renderer or to a caller
    base.py      their base class, which those in the other `_types` modules share
    builders/    read the archive and return those types
    renderers/   turn those types into terminal text, Markdown, HTML and charts
    integrity/   `verify` and `replay`, which check the archive itself

A report holds a held-out episode only if its builder is called with `unseal=True`. Totals are not secret.
"""
