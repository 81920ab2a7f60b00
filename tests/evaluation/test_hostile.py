"""Broken and hostile candidates: each fault costs its own episode or candidate, and nothing else."""

import base64
import bz2
import re
import subprocess

import pytest
from conftest import slow
from support.processes import running, unique_sleep_seconds
from support.project import PERFECT, eventually, harness, proposing

import metaharness
from metaharness.archive.findings import findings_of
from metaharness.archive.lookup import find_candidate
from metaharness.archive.ranking import best_candidate
from metaharness.core.errors import HarnessError
from metaharness.core.files.trees import File
from metaharness.core.harness.needs import NEEDS_FILE, declared_needs
from metaharness.evaluation.data import TaskData
from metaharness.project.files import ProjectFiles
from metaharness.proposers.base import read_proposal
from metaharness.proposers.manifest import MANIFEST
from metaharness.proposers.tuner.knobs import find_knobs, set_knobs
from metaharness.report.builders.diff import diff_candidates

real_sandboxes = pytest.mark.parametrize("sandbox", ["bubblewrap", slow("docker")], indirect=True)
LIMITS = {"memory": "200MB", "disk": "8MB", "processes": 16}
# The functions that the harnesses in this file can call.
TOOLS = """
import contextlib, mmap, os, re, signal, subprocess, sys, time

def bomb():
    while True:
        try:
            os.fork() or os.setsid()
        except OSError:
            time.sleep(0.05)

def fill(path):
    with contextlib.suppress(OSError), open(path, "wb", 0) as file:
        while True:
            file.write(bytes(1 << 20))

def hoard():
    shared = mmap.mmap(-1, 400 << 20)
    while True:
        shared.write(bytes(1 << 20))

def daemon():
    subprocess.run(["sh", "-c", "sleep 99 &"], start_new_session=True)

def sleepers():
    count = 0
    for pid in os.listdir("/proc"):
        with contextlib.suppress(OSError):
            count += bool(re.search(r"[(]sleep[)] [RSD]", open(f"/proc/{pid}/stat").read()))
    return count

def behave(seconds):
    # Like much generated code, it swallows its errors, so nothing tells the host that it was starved.
    try:
        time.sleep(seconds)
        for path in ("file", f"/dev/shm/{os.getpid()}"):
            with open(path, "wb") as file:
                file.write(bytes(100_000))
        return subprocess.run(["sh", "-c", "echo fine"], capture_output=True, text=True).stdout.strip()
    except OSError:
        return "starved"
"""


def search(project, candidates=0):
    metaharness.Project(project.root, progress=False).search(candidates=candidates, heldout=False)
    return ProjectFiles(project.root).archive()


def run_episodes(project, sandbox, episodes, init="pass", concurrency=16, **limits):
    """Run each expression as an episode, in order, and return each one's result and trace."""
    project.write(
        "task.py",
        f"""
        def episodes():
            yield from ({{"input": n, "split": "search" if n >= 0 else "heldout"}} for n in range(-2, {len(episodes)}))

        def grade(episode, answer):
            return 1
        """,
    )
    project.sections = {}
    project.configure(task={"kind": "python"}, sandbox=sandbox | LIMITS | limits, search={"concurrency": concurrency})
    files = ProjectFiles(project.root)
    data = TaskData.load(files.task(), files.config, files.archive())
    order = [item.episode.input for item, _ in data.runs("search")]
    code = dict(zip(order, episodes, strict=True))
    project.write("harness/harness.py", harness(f"return eval({code!r}[episode.input])", top=TOOLS, init=init))
    archive = search(project)
    found = [(result, archive.trace(result)) for result in archive.results(archive.seed, "search").values()]
    return sorted(found, key=lambda pair: order.index(pair[1][0]["input"]))


def was_run_again(trace):
    return any("run_again_alone_because" in event.get("fields", {}) for event in trace)


@real_sandboxes
@pytest.mark.parametrize(
    "hog",
    [
        "bomb()",
        "fill('/tmp/left') or time.sleep(9)",
        slow("fill('/dev/shm/left') or time.sleep(9)"),
        slow("hoard()"),
        slow("os.kill(-1, signal.SIGSTOP) or time.sleep(9)"),
        slow("[open(str(n), 'w').close() for n in range(20_000)] and time.sleep(9)"),
    ],
)
def test_a_hog_costs_neither_its_neighbours_nor_later_episodes(project, sandbox, hog):
    episodes = [f"time.sleep(0.2) or {hog}", "behave(0.8)", *["behave(0)"] * 5]
    (hogs, _), *others = run_episodes(project, sandbox, episodes, concurrency=2, timeout="3s")
    assert hogs.score == 0
    assert [result.answer for result, _ in others] == ["fine"] * 6
    assert not was_run_again(others[-1][1])


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["bubblewrap", "docker"], indirect=True)
def test_a_crowd_of_busy_processes_leaves_the_neighbours_their_share(project, sandbox):
    crowd = "[subprocess.Popen(['sh', '-c', 'while :; do :; done']) for _ in range(60)] and time.sleep(99)"
    work = "time.sleep(1) or next('fine' for _ in iter(int, 1) if time.process_time() > 0.6)"
    found = run_episodes(project, sandbox, [crowd, work, work], processes=100, timeout="8s")
    assert [result.status for result, _ in found] == ["timeout", "ok", "ok"]


@real_sandboxes
def test_what_an_episode_leaves_is_cleared_and_what_the_build_started_is_not(project, sandbox):
    leave = "[daemon(), open('big', 'wb').write(bytes(3 << 20))]"
    look = "time.sleep(0.2) or [sleepers(), sum(name.startswith('episode-') for name in os.listdir('/tmp'))]"
    episodes = [leave, f"{leave} and time.sleep(9)", f"{leave} and 1 / 0", look]
    found = run_episodes(project, sandbox, episodes, init="daemon()", concurrency=1, timeout="2s")
    assert [result.status for result, _ in found] == ["ok", "timeout", "error", "ok"]
    assert found[-1][0].answer == [1, 1] and not any(was_run_again(trace) for _, trace in found)


def test_a_daemon_does_not_outlive_a_killed_search_without_a_sandbox(project):
    seconds = unique_sleep_seconds()
    start = f"subprocess.run(['sh', '-c', 'sleep {seconds} &'], start_new_session=True), time.sleep(60)"
    project.write("harness/harness.py", harness(start, top="import subprocess, time"))
    with project.configure(search={"concurrency": 1}).start("search", "--candidates", 0) as searching:
        assert eventually(lambda: [process for process in running(seconds) if process.name() == "sleep"])
        searching.kill()
    assert eventually(lambda: not running(seconds))


DEEP = "eval('[' * 90 + ']' * 90)"
# Each expression, with the status that its episode must get.
ODD_VALUES = {
    "10**400": "ok",
    "-(10**4299)": "ok",
    "10**5000": "error",
    "{'\\ud800\\0': ['\\0\\udfff', 1e308, -10**308]}": "ok",
    "eval('[' * 60 + ']' * 60)": "ok",
    "[[]] * 2_000_000": "error",
    "self.ctx.log(a=10**400, b=-(10**4299), c=10**5000, d={'\\ud800\\0': float('nan')})": "ok",
    f"self.ctx.log(deep={DEEP}, many=[0] * 300_000)": "ok",
    "self.ctx.log(odd=type('Odd', (), {'__repr__': lambda self: 1 / 0})())": "ok",
    "(_ for _ in ()).throw(ValueError(10**5000))": "error",
    "(_ for _ in ()).throw(ValueError('\\0\\ud800\\x1b[2J'))": "error",
    "os.write(1, b'\\0\\xed\\xa0\\x80\\xc2\\x85')": "ok",
    "self.ctx.model('\\0\\ud800', max_tokens=10**400).text": "ok",
    "self.ctx.model('x', temperature=10**400)": "error",
}


def test_odd_values_break_no_reader(project, bubblewrap, serve):
    model = serve(lambda asked: "\0", strict=False).settings()
    configure = project.configure
    project.configure = lambda **sections: configure(model=model, **sections)
    found = run_episodes(project, bubblewrap, list(ODD_VALUES))
    assert dict(zip(ODD_VALUES, (result.status for result, _ in found), strict=True)) == ODD_VALUES
    assert found[0][0].answer == 10**400 and not any(was_run_again(trace) for _, trace in found)
    assert project.value("SELECT count(data) FROM events") == sum(len(trace) for _, trace in found)
    assert project.value("SELECT count(*) FROM episodes WHERE answer = '1' || repeat('0', 400)") == 1
    assert len(project.rows("FROM events WHERE kind = 'answer'")) == list(ODD_VALUES.values()).count("ok")
    assert "\0" not in project.run("show", "seed", "--episodes").stdout
    project.run("verify")


# For each proposal: the code that spoils its folder `p`, and a pattern for what its refusal must name.
PROPOSALS = {
    "unreadable": ("(p / 'x').touch(0)", "Permission denied"),
    "fifo": ("os.mkfifo(p / 'x')", r"fifo/x\b.*special"),
    "not-utf-8": ("open(os.fsencode(p) + b'/\\xff', 'w')", "UTF-8"),
    "deep": ("subprocess.run(['mkdir', '-p', str(p) + '/d' * 1500])", r"(?s)proposals/deep.*RecursionError"),
    "linked": ("os.rename(p, 'moved'), os.symlink('../moved', p)", r"\blink\b"),
    "sparse": ("open(p / 'x', 'w').truncate(1 << 40)", "20 MB"),
    "case": ("(p / 'data').mkdir(), (p / 'data/x').touch(), (p / 'DATA').touch()", "(?=.*'DATA')(?=.*'data')"),
    "accent": ("(p / '\\xe9').touch(), (p / 'e\\u0301').touch()", "Unicode"),
    "short-git": ("(p / 'GIT~1').touch()", r"\.git"),
    "stream-git": ("(p / '.git:x').touch()", r"\.git"),
    "modules": ("(p / '.gitmodules').write_text('[submodule \"../x\"]\\nurl = -x')", r"\.gitmodules"),
    "modules-folder": ("(p / '.gitmodules').mkdir(), (p / '.gitmodules/x').touch()", r"\.gitmodules"),
    "attributes": ("(p / 'gitatt~1').write_text('x' * 3000)", "gitatt~1"),
    "manifest": ("(p / 'proposal.toml').write_text('parents = [0x' + 'f' * 5000 + ']')", r"proposal\.toml.*parents"),
}


@real_sandboxes
def test_odd_proposals_cost_only_themselves(project, sandbox, tmp_path):
    lines = [f"p = propose({name!r}, {PERFECT!r}); {code}" for name, (code, _) in PROPOSALS.items()]
    lines.append(f"p = propose('usable', {PERFECT!r}); (p / '.gitattributes').write_text('* text')")
    lines.append("[(p / name).touch() for name in ('metaharness-bundle', 'metaharness.toml', 'A', 'a')]")
    # A proposal may keep clashing names that the seed already has.
    project.write("harness/A", "")
    project.write("harness/a", "")
    project.configure(sandbox=sandbox, proposer=proposing("\n".join(lines)), task={"sizes": {"search": 4}})
    archive = search(project, len(PROPOSALS) + 1)
    for name, (_, pattern) in PROPOSALS.items():
        record = archive.status_record(find_candidate(archive, name))
        assert record.status == "invalid", name
        assert re.search(pattern, record.reason), (name, record.reason)
    best = best_candidate(archive)
    assert best.name == "usable"
    assert set(archive.source(best)) == {"harness.py", ".gitattributes", "A", "a"}
    project.git("fsck", "--strict")
    clone = ["git", "clone", "--no-local", "-c", "transfer.fsckObjects=true", project.state / "candidates.git"]
    subprocess.run([*clone, tmp_path / "clone"], check=True, capture_output=True)


# For each stage before the episodes, a function that makes a harness with a fault at that stage.
STAGES = {
    "import": lambda fault: harness("return 1", top=f"{TOOLS}\n{fault}"),
    "init": lambda fault: harness("return 1", top=TOOLS, init=fault),
    "learn": lambda fault: harness("return 1", top=TOOLS) + f"\n    def learn(self, *_):\n        {fault}\n",
}
# Each sandbox has its own means against these. The other faults meet only code that all sandboxes share.
EXHAUSTING = ["bomb()", "hoard()", "fill('/tmp/left') or open('/tmp/more', 'wb', 0).write(b'x')"]
FAULTS = [
    ("bubblewrap", "os._exit(0)"),
    slow("docker", "os._exit(0)"),
    slow("bubblewrap", "sys.modules['_metaharness_guest.link'].current().send({'type': 'grade'})"),
    slow("bubblewrap", "re.match('(a+)+$', 'a' * 99 + 'b')"),
    slow("bubblewrap", "[os.write(1, b'\\xff' * (1 << 20)) for _ in iter(int, 1)]"),
    *(slow(sandbox, fault) for sandbox in ("bubblewrap", "docker") for fault in EXHAUSTING),
]


@pytest.mark.parametrize(("sandbox", "fault"), FAULTS, indirect=["sandbox"])
def test_a_fault_before_the_episodes_costs_only_that_candidate(project, sandbox, fault):
    marks = "['/tmp/mark', '/dev/shm/mark']"
    sources = {stage: source(f"[open(m, 'w') for m in {marks}], daemon(); {fault}") for stage, source in STAGES.items()}
    untouched = f"assert not sleepers() and not any(map(os.path.exists, {marks}))"
    sources["usable"] = harness(untouched, "return episode.input.split()[-1]", top=TOOLS)
    proposer = proposing("\n".join(f"propose({name!r}, {source!r})" for name, source in sources.items()))
    limits = LIMITS | {"timeout": "3s", "setup_timeout": "5s"}
    project.configure(sandbox=sandbox | limits, proposer=proposer, task={"sizes": {"search": 4}})
    archive = search(project, len(sources))
    assert [archive.status(find_candidate(archive, name)) for name in sources] == ["invalid"] * 3 + ["evaluated"]
    assert archive.totals(find_candidate(archive, "usable")).score == 1


def awkward_files(size):
    """Return files on which a careless reader would take quadratic time, use all memory, or fail."""
    bomb = base64.b64encode(bz2.compress(b"\xff" * (21 << 20)))
    return {
        "blank.sh": b"\n" * size,
        "words.sh": b";a=" * (size // 3),
        "fetch.txt": b"curl " * 16 + b"a" * size,
        "marks.txt": ("a" + "\u0301\u0316" * (size // 2)).encode(),
        "entity.txt": b"&#" + b"1" * 5000,
        "nested.py": b"[" * 5000,
        "chain.py": b"x = " + b"1+" * 5000 + b"1",
        "complex.py": b"A: bool = 1" + b"0" * 400 + b" + 1j",
        "fields.py": b'f"' + b"{a}" * 100_000 + b'"',
        "knobs.py": b"A = True\n" * 1000,
        "lines.txt": b"".join(b"%d\n" % (n % 150) for n in range(size // 4)),
        **{f"bomb{n}.txt": bomb for n in range(500)},
    }


@pytest.mark.parametrize("size", [40_000, slow(1_500_000)])
def test_awkward_source_is_read_to_its_end(project, size):
    project.write("harness/lines.txt", awkward_files(size)["lines.txt"].decode().replace("7\n", "x\n"))
    folder = project.write("by-hand/harness.py", PERFECT).parent
    for name, data in awkward_files(size).items():
        (folder / name).write_bytes(data)
    project.configure(task={"sizes": {"search": 4}})
    metaharness.Project(project.root, progress=False).submit(folder, name="awkward")
    archive = ProjectFiles(project.root).archive()
    candidate = find_candidate(archive, "awkward")
    source = archive.source(candidate)
    changes = diff_candidates(archive, archive.seed, candidate).files
    knobs = find_knobs(source)
    assert set_knobs(source, knobs, [0] * len(knobs))["knobs.py"].data.startswith(b"A = False\n")
    assert archive.totals(candidate).score == 1
    assert "partly_audited" in [finding.kind for finding in findings_of(archive, candidate, sealed=False)]
    patch = next(change.patch for change in changes if change.path == "lines.txt")
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=project.root / "harness", check=True)
    assert (project.root / "harness/lines.txt").read_bytes() == source["lines.txt"].data


@pytest.mark.unit
@pytest.mark.parametrize("text", ["a." * 30_000 + "a = 1", "a = " + "[" * 5000, "# x\n" * 100_000], ids=len)
def test_awkward_toml_is_refused(text):
    files = dict.fromkeys(("harness.py", MANIFEST, NEEDS_FILE), File(text.encode()))
    assert re.search(f"{MANIFEST}.*TOML", read_proposal("x", files, needs_class=True).problem)
    with pytest.raises(HarnessError, match=f"{NEEDS_FILE}.*TOML"):
        declared_needs(files)
