from pathlib import Path

expected = {
    "meeting_notes.txt": "meeting\n",
    "todo.txt": "todo\n",
    "sam's_list.md": "list\n",
    "Old Drafts/plan_b_(final).txt": "plan\n",
    "Old Drafts/-_first__try.txt": "try\n",
}
got = {str(path.relative_to("inbox")): path.read_text() for path in Path("inbox").rglob("*") if path.is_file()}
assert got.keys() == expected.keys(), f"inbox has the wrong names: {sorted(got)}"
assert got == expected, "a file's contents changed"
