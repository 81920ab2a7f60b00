"""The cache of model replies, in whole searches."""

import json
from itertools import count

import pytest
from support.outcomes import api
from support.project import ECHO, harness, proposing


@pytest.mark.slow
def test_candidates_share_replies_but_trials_samples_and_the_seal_do_not(project, serve):
    numbers = count()
    server = serve(lambda asked: str(next(numbers)), delay=0.05, strict=False)
    calls = "episode.input, 0", "episode.input, 0", "'same', 0", "'same', None", "'same', 1"
    source = harness(
        f"return [{', '.join(f'ask({call})' for call in calls)}]",
        init="global ask; ask = lambda text, temperature: ctx.model(text, temperature=temperature).text",
    )
    project.write("harness/harness.py", source)
    project.configure(model=server.settings(), search={"trials": 2}, task={"sizes": {"search": 6, "heldout": 4}})
    project.submit("copy", f"{source}# The same calls.")
    project.run("heldout", "copy")

    def answers(candidate, split):
        query = (
            f"SELECT answer FROM episodes WHERE candidate = '{candidate}' AND split = '{split}' ORDER BY episode, trial"
        )
        return [json.loads(answer) for (answer,) in project.rows(query, "--unseal")]

    search, heldout = answers("c000", "search"), answers("c000", "heldout")
    assert (answers("c001", "search"), answers("c001", "heldout")) == (search, heldout)
    assert [len(set(column)) for column in zip(*search, strict=True)] == [12, 12, 2, 2, 12]
    assert [len(set(column)) for column in zip(*heldout, strict=True)] == [8, 8, 2, 8, 8]
    assert len({reply for answer in search + heldout for reply in answer}) == len(server.asked) == 40 + 34
    assert project.value("SELECT sum(input_tokens) FROM spend") == server.input_tokens
    costs = project.rows("SELECT sum(input_tokens) FROM episodes GROUP BY candidate")
    assert costs[0] == costs[1]

    project.configure(search={"cache": False}).submit("unshared", f"{source}# Once more.")
    assert len(server.asked) == 74 + 12 * 5


@pytest.mark.slow
def test_reused_replies_take_time_as_they_are_asked_for_and_cause_no_timeout(project, serve):
    server = serve(lambda asked: "red", delay=0.5, strict=False)
    top, calls = "from concurrent.futures import ThreadPoolExecutor as Pool", "map(self.ctx.model, 'abcd')"
    project.write("harness/harness.py", harness(f"return list(Pool(4).{calls})[0].text", top=top))
    project.configure(model=server.settings(price={"input": 1, "output": 1}), search={"concurrency": 1})
    project.configure(task={"sizes": {"search": 2, "heldout": 2}}, sandbox={"timeout": "4s"})
    project.submit("serial", harness(f"return list({calls})[0].text"))
    assert len(server.asked) == 4 and project.value("SELECT min(seconds) FROM episodes WHERE candidate = 'c001'") >= 2

    server.delay = 0
    project.configure(model={"price": {"input": 2, "output": 2}})
    project.submit("slow", harness(f"list({calls}); time.sleep(2.05); return 'red'", top="import time"))
    assert project.rows("SELECT DISTINCT status FROM episodes") == [("ok",)] and len(server.asked) == 8
    assert project.value("SELECT max(usd) / min(usd) FROM episodes") == pytest.approx(2)


@pytest.mark.slow
def test_a_search_whose_replies_are_all_cached_still_ends(project, serve):
    server = serve(lambda asked: "red", strict=False)
    project.write("harness/harness.py", ECHO)
    proposer = proposing(f"[propose(f'p{{n}}', {ECHO!r} + f'# {{len(seen)}} {{n}}') for n in range(30)]")
    project.configure(model=server.settings(), proposer=proposer, task={"sizes": {"search": 2, "heldout": 2}})
    assert api(project).search(tokens="1M", heldout=False).stop_reason == "nothing_spent"
    assert len(server.asked) == 2
