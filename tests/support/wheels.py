"""A tiny wheel, for testing `packages` without a package index."""

import zipfile

TINY_WHEEL = "tiny-1.0-py3-none-any.whl"


def write_tiny_wheel(folder, value):
    """Write TINY_WHEEL to the folder. It installs a module `tiny` whose VALUE is `value`."""
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / TINY_WHEEL, "w") as wheel:
        wheel.writestr("tiny.py", f"VALUE = {value}")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
