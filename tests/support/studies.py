"""A study whose candidates are given their results directly, so that the search's logic can be tested in-process."""

from types import SimpleNamespace

from metaharness.core.records import Audit, Candidate, CandidateStatus, Cost, Finding, Look, Result
from metaharness.evaluation.runtime import Runtime
from metaharness.evaluation.study import define_study
from metaharness.models.budget import Budget
from metaharness.project.files import ProjectFiles, override_limits
from metaharness.promotion.decision import decide


class ScriptedStudy:
    """A real archive for a project's settings and data. Nothing is run, and the candidates have no files.

    It starts with a seed that scores 0.25 on the search split, for 100 tokens an episode.
    """

    def __init__(self, project):
        files = ProjectFiles(project.root)
        for side in ("search", "sealed"):
            (project.state / side).mkdir(parents=True)
        self.config = files.config
        self.archive = files.archive()
        self.data = files.task_data(files.task(), self.archive)
        sandbox = SimpleNamespace(name="process", identity="", enforces=())
        study = define_study(self.data, Runtime(self.config, sandbox, self.budget(), print), self.archive)
        self.archive.record(study.model_copy(update={"seed": "c000"}))
        self.seed = self.add("seed", score=0.25)

    def budget(self, **limits):
        """Return a budget with these limits, as a new command would open it. The results so far count as spent."""
        return Budget(override_limits(self.config.budget, limits), self.archive)

    def add(self, name, score=None, *, status="evaluated", memorised=False, parent=None, iteration=None, **fields):
        """Add a proposer's candidate, with results on the search split if it has a `score`."""
        number = len(self.archive.candidates)
        candidate = Candidate(
            id=f"c{number:03}",
            name=name,
            tree=f"tree-{number}",
            commit_sha="",
            origin="command" if number else "seed",
            parents=[parent.id if parent else "c000"] if number else [],
            hypothesis="",
            iteration=iteration or number or None,
        )
        study_id = self.archive.study.id
        self.archive.record(CandidateStatus(study=study_id, candidate=candidate.id, status=status), candidate)
        if score is not None:
            self.give_results(candidate, "search", score, **fields)
        if memorised:
            findings = [Finding(kind="memorised_inputs", detail="3 inputs")]
            self.archive.record(Audit(study=study_id, candidate=candidate.id, basis="", findings=findings, sealed=[]))
        return candidate

    def give_results(self, candidate, split, score, *, tokens=100, **fields):
        """Store results and return them. `fields` go into each result.

        `score` is the score of every run, or a list with the scores of the first runs. In a list, None is a run that
        was unavailable, and "error" is one in which the harness failed.
        """
        runs = self.data.runs(split)
        scores = score if isinstance(score, list) else [score] * len(runs)
        results = []
        for (item, trial), run_score in zip(runs, scores, strict=False):
            if run_score == "error":
                outcome = fields | {"status": "error", "score": 0, "metrics": {}}
            else:
                outcome = fields | {"status": "unavailable" if run_score is None else "ok", "score": run_score}
            place = {"split": split, "dataset": "", "episode": item.id, "group_id": item.unit, "trial": trial}
            owner = {"study": self.archive.study.id, "candidate": candidate.id, "tree": candidate.tree}
            results.append(Result(**owner, **place, **outcome, cost=Cost(input_tokens=tokens)))
        self.archive.all_results.add(results)
        return results

    def open_look(self, finalist, **fields):
        """Record an unfinished look at one finalist against the seed."""
        look = Look(
            number=len(self.archive.all_looks) + 1,
            study=self.archive.study.id,
            incumbent=self.seed.id,
            finalists=[finalist.id],
            episodes=self.data.heldout_digest,
            rule=self.config.promotion.rule,
            units={item.id: item.unit for item in self.data.splits.items["heldout"]},
            **fields,
        )
        self.archive.record(look)
        return look

    def take_look(self, finalist, heldout_score, **fields):
        """Record a finished look, in which the seed scores 0.25. Return the finalist's verdict."""
        results = {
            self.seed.id: self.give_results(self.seed, "heldout", 0.25),
            finalist.id: self.give_results(finalist, "heldout", heldout_score),
        }
        look = decide(self.open_look(finalist, **fields), results, self.archive.scale, {})
        self.archive.record(look)
        return look.verdicts[0].verdict


def names(candidates):
    return [candidate.name for candidate in candidates]
