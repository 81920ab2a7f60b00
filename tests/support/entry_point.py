"""Installs one plug-in for the length of a test."""

import sys
import textwrap


def install_entry_point(monkeypatch, folder, group, name, source):
    """Make `name` an entry point of `group` in this process. `source` must define the class `Plugin`."""
    module = f"{name}_plugin"
    metadata = folder / f"{module}-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\n{name} = {module}:Plugin\n")
    (folder / f"{module}.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(folder)
    sys.modules.pop(module, None)  # An earlier test may have imported it from another folder.
