"""How `trim` divides a patch into changes, any set of which can be applied."""

import ast
import json
import random

import pytest

from metaharness.core.files.trees import File, FixedPart, LargeTree
from metaharness.search.trimming.changes import Changes

pytestmark = pytest.mark.unit

HELPER = '''def clean(text):
    """Tidy it. Be kind."""
    if not text:
        raise ValueError("No text.")
    return text
'''
# Each case is a file's name, its text in the seed and in the winner, and its text with each change alone.
CASES = {
    "neighbouring statements": ("a.py", "a = 0\nb = 0\n", "a = 1\nb = 1\n", ["a = 1\nb = 0\n", "a = 0\nb = 1\n"]),
    "an edit beside an addition": (
        "a.py",
        "size = 1\n",
        "import re\nsize = 2\n",
        ["import re\nsize = 1\n", "size = 2\n"],
    ),
    "a function stays whole": ("a.py", "x = 1\n", f"x = 1\n{HELPER}y = 2\n", [f"x = 1\n{HELPER}", "x = 1\ny = 2\n"]),
    "code that moved into a block": ("a.py", "f()\ng()\n", "if x:\n  f()\n  g()\n", ["if x:\n  f()\n  g()\n"]),
    "appended sentences": ("a.py", 'P = "Go."\n', 'P = "Go. One. Two."\n', ['P = "Go. One."\n', 'P = "Go. Two."\n']),
    "prepended sentences": ("a.js", "f('Go.')", "f('One. Two. Go.')", ["f('One. Go.')", "f('Two. Go.')"]),
    "removed sentences": ("a.txt", "Go. One. Two.\n", "Go.\n", ["Go. Two.\n", "Go. One.\n"]),
    "escaped lines": ("a.py", r'P = "a b\n"', r'P = "a b\nc d\ne f\n"', [r'P = "a b\nc d\n"', r'P = "a b\ne f\n"']),
    "lines before the closing quotes": (
        "a.py",
        'P = """Go.\nNow."""\n',
        'P = """Go.\nNow.\n- one\n- two"""\n',
        ['P = """Go.\nNow.\n- one"""\n', 'P = """Go.\nNow.\n- two"""\n'],
    ),
    "a line keeps its end": ("a.md", "# A\n", "One. Two.\n# A\n", ["One.\n# A\n", "Two.\n# A\n"]),
    "a new list of rules": (
        "a.py",
        "R = []\n",
        'R = [\n    "Rule one.",\n    "Rule two.",\n]\n',
        ["R = [\n]\n", 'R = [\n    "Rule one.",\n]\n', 'R = [\n    "Rule two.",\n]\n'],
    ),
    "a new dict": (
        "a.py",
        "D = {}\n",
        'D = {\n    "a": 1,\n    "b": (\n        2\n    ),\n}\n',
        ["D = {\n}\n", 'D = {\n    "a": 1,\n}\n', 'D = {\n    "b": (\n        2\n    ),\n}\n'],
    ),
    "no string is left empty": ("a.py", 'W = ["a"]\n', 'W = ["a", "b", "c"]\n', ['W = ["a", "b", "c"]\n']),
    "new branches": (
        "a.py",
        "if a:\n  f()\n",
        "if a:\n  f()\nelif b:\n  g()\nelif c:\n  h()\n",
        ["if a:\n  f()\nelif b:\n  g()\n", "if a:\n  f()\nelif c:\n  h()\n"],
    ),
    "Windows line ends": ("a.txt", "A\r\n", "A\r\nB\r\nC\r\n", ["A\r\nB\r\n", "A\r\nC\r\n"]),
}


def texts(**files):
    return {name.replace("_", "."): File(text.encode()) for name, text in files.items()}


def alone(changes):
    return [changes.apply({number}) for number in range(changes.count)]


@pytest.mark.parametrize(("name", "old", "new", "each"), CASES.values(), ids=CASES)
def test_a_text_is_divided_into_statements_and_sentences(name, old, new, each):
    changes = Changes({name: File(old.encode())}, {name: File(new.encode())}, {})
    assert [tree[name].data.decode() for tree in alone(changes)] == each
    assert changes.apply(range(changes.count))[name].data.decode() == new
    if name.endswith(".py"):
        assert all(ast.parse(text) for text in each)


@pytest.mark.parametrize("place", [0, 1, 2])
def test_each_new_entry_of_a_json_file_is_a_change_that_leaves_it_valid(place):
    def with_entries(*names):
        names = ["one", "two"][:place] + list(names) + ["one", "two"][place:]
        return texts(a_json=json.dumps([{"question": name, "answer": "yes"} for name in names], indent=2))

    assert alone(Changes(with_entries(), with_entries("a", "b", "c"), {})) == [with_entries(name) for name in "abc"]


def test_files_are_added_deleted_renamed_and_replaced_one_by_one():
    story = " ".join(f"word{number}" for number in range(30))
    seed = texts(gone_py="x = 1\n", old_txt=f"{story}\n", run_sh="go\n") | {"z.bin": File(b"\0\xff")}
    winner = texts(helper_py=HELPER, new_txt=f"{story}\nMore.\n")
    winner |= {"run.sh": File(b"go\n", executable=True), "z.bin": File(b"\0\xfe")}
    without_old = {name: file for name, file in seed.items() if name != "old.txt"}
    assert alone(Changes(seed, winner, {})) == [
        {name: file for name, file in seed.items() if name != "gone.py"},
        seed | texts(helper_py=HELPER),
        without_old | {"new.txt": seed["old.txt"]},
        seed | {"old.txt": winner["new.txt"]},
        seed | {"run.sh": winner["run.sh"]},
        seed | {"z.bin": winner["z.bin"]},
    ]


def test_a_file_cannot_stay_where_a_folder_comes():
    changes = Changes({"tools": File(b"one")}, {"tools/a.py": File(b"two")}, {})
    assert alone(changes) == [{}, None]


def test_a_links_copy_follows_its_target():
    seed = texts(AGENTS_md="A\n", CLAUDE_md="A\n")
    changes = Changes(seed, texts(AGENTS_md="A\nB\nC\n", CLAUDE_md="A\nB\nC\n"), {"CLAUDE.md": "AGENTS.md"})
    assert alone(changes) == [texts(AGENTS_md=text, CLAUDE_md=text) for text in ("A\nB\n", "A\nC\n")]


def test_a_variant_of_a_large_repository_shares_its_fixed_part():
    fixed = FixedPart(texts(library_py="pass\n"))
    changes = Changes(LargeTree(fixed, texts(p_txt="A\n")), LargeTree(fixed, texts(p_txt="A\nB\nC\n")), {})
    variant = changes.apply({1})
    assert variant.fixed is fixed
    assert variant.own == texts(p_txt="A\nC\n")


def test_no_changes_give_the_seed_and_all_give_the_winner():
    draw = random.Random(0)
    bits = [
        "One. ",
        "Two words",
        "\n",
        "\n",
        "    ",
        '"',
        '"""',
        "\\n",
        "\\",
        "x = (",
        ")",
        ",",
        "é。",
        "#",
        "\r\n",
        "1. ",
        "x = [\n",
        ",\n",
        "\n]",
    ]
    for _ in range(600):
        name = draw.choice(["a.py", "a.txt", "a.json"])
        old = draw.choices(bits, k=draw.randrange(25))
        new = [part for bit in [*old, ""] for part in draw.choice([[bit], [bit], [], [bit, *draw.choices(bits, k=3)]])]
        seed, winner = ({name: File("".join(parts).encode())} for parts in (old, new))
        changes = Changes(seed, winner, {})
        assert changes.apply(()) == seed
        assert changes.apply(range(changes.count)) == winner
