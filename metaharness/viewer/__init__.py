"""`metaharness view`: the report, the traces and SQL, served to a browser on this machine."""
