"""`metaharness.Project`, which both Python programs and the command line call, and the jobs behind its methods.

`project` has the class, with a method for each command, and `results` has what those methods return. Each method
reads the project's files (`files`) and passes them to the module for its job. A job that runs episodes opens a
`session` for the models, the sandbox and the archive's lock. Nothing here prints, except for `progress`.
"""
