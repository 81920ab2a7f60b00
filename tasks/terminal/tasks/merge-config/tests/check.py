import json
import subprocess
import tempfile
from pathlib import Path

cases = [
    ([{"a": {"b": {"c": 1, "d": 2}}}, {"a": {"b": {"c": None}, "e": 3}}], {"a": {"b": {"d": 2}, "e": 3}}),
    ([{"a": [1, 2], "b": 5, "c": "x"}, {"a": [None], "b": 0}, {"c": ""}], {"a": [None], "b": 0, "c": ""}),
    ([{"a": 1, "b": {"c": 1}}, {"a": {"x": None, "y": 2}, "b": False}], {"a": {"y": 2}, "b": False}),
    ([{"a": None, "b": {"c": None}}], {"b": {}}),
    ([{"a": {"x": 1}, "b": {"z": 3}}, {"a": None, "b": {}}, {"a": {"y": 2}}], {"a": {"y": 2}, "b": {"z": 3}}),
]
for layers, expected in cases:
    folder = Path(tempfile.mkdtemp())
    paths = [folder / f"{9 - index}.json" for index in range(len(layers))]
    for index, path in enumerate(paths):
        path.write_text(json.dumps(layers[index]))
    done = subprocess.run(["python3", "merge.py", *paths], capture_output=True, text=True, timeout=10)
    assert done.stdout, f"merge.py printed nothing, with errors {done.stderr[-200:]!r}"
    assert json.loads(done.stdout) == expected, f"for {json.dumps(layers)} it printed {done.stdout!r}"
