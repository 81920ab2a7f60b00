from metaharness.project.scaffold.create import to_toml

_toml = to_toml  # DEPRECATED: use metaharness.project.scaffold.create.to_toml
