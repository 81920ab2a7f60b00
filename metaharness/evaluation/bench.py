"""Everything that an evaluation runs against, and the study that it defines."""

import json
from dataclasses import dataclass, field
from functools import cached_property

from metaharness.archive import imports
from metaharness.archive.store import Archive, carry_over
from metaharness.config import Config
from metaharness.evaluation.setup import describe_setup
from metaharness.events import Listener, Notice
from metaharness.models.budget import Budget
from metaharness.models.gateway import Gateway
from metaharness.records import Json, Split, Standing, Study, digest
from metaharness.sandboxes.base import Sandbox
from metaharness.tasks.base import Task
from metaharness.tasks.splits import Item, Splits
from metaharness.trees import make_folder, open_to_all, write_atomically

Run = tuple[Item, int]  # an episode and a trial


@dataclass(frozen=True)
class Setting:
    """What is known of a project without starting a sandbox or a model."""

    config: Config
    task: Task
    splits: Splits
    archive: Archive
    budget: Budget

    def runs(self, split: Split) -> list[Run]:
        return [(item, trial) for trial in range(self.config.search.trials) for item in self.splits.items[split]]

    @cached_property
    def train(self) -> list[dict[str, Json]]:
        return [{"input": item.episode.input, "target": item.episode.target} for item in self.splits.items["train"]]

    @cached_property
    def labels(self) -> list[str]:
        return self.task.labels([item.episode for item in self.splits.items["train"] + self.splits.items["search"]])


@dataclass(frozen=True)
class Bench(Setting):
    sandbox: Sandbox
    gateway: Gateway | None
    emit: Listener
    links: dict[str, str] = field(default_factory=dict)  # in the seed's folder, with their targets

    @property
    def unconfined(self) -> bool:
        """No isolation was to be had, and the user did not ask to go without."""
        return self.config.sandbox.kind == "auto" and self.sandbox.name == "process"

    def study(self) -> Study:
        gateway = self.gateway
        limits = self.config.sandbox.model_copy(update={"isolation": "fresh" if self.config.isolated else "fork"})
        parts = {
            "grader": digest(self.task.grader, self.task.score_range),
            "train data": digest(self.train, self.labels),
            "model": digest(gateway and [gateway.model.identity, gateway.config.max_tokens]),
            "sandbox": digest(self.sandbox.name, self.sandbox.identity),
            "limits": digest(limits.model_dump(exclude={"kind", "image", "dockerfile", "packages", "output"})),
        }
        # A part is there only where it applies, so that a study which does without it keeps its id.
        harness, allowed = self.config.harness, sorted(set(gateway.config.allow)) if gateway else []
        if harness.command:
            parts["harness's command"] = digest(harness.command, harness.placement)
        if allowed:
            parts["provider's tools"] = digest(allowed)
        known = self.archive.studies.get(digest(parts))
        return Study(
            id=digest(parts),
            parts=parts,
            model=gateway.config.name if gateway else None,
            sandbox=self.sandbox.name,
            enforces=list(self.sandbox.enforces),
            score_range=self.task.score_range,
            trials=self.config.search.trials,
            search_episodes=[item.id for item in self.splits.items["search"]],
            seed=known.seed if known else None,
            caveats=list(dict.fromkeys([*(known.caveats if known else []), *self._caveats()])),
        )

    def _caveats(self) -> list[str]:
        models = {"harness": self.config.model, "proposer": self.config.proposer.model}
        return [*self.task.caveats] + [
            f"The {who} was allowed {', '.join(model.allow)} at the provider, which the seal does not cover."
            for who, model in models.items()
            if model and model.allow
        ]

    def enter_study(self) -> None:
        """Put the splits and the study on record, before anything can be exposed or scored."""
        archive, study = self.archive, self.study()
        archive.splits.append(*self.splits.placements)
        before = archive.study if archive.studies else None
        if before and before.id != study.id:
            changed = " and the ".join(
                name for name in study.parts | before.parts if study.parts.get(name) != before.parts.get(name)
            )
            kept = archive.promoted or archive.best
            self.emit(Notice(f"The {changed} changed, so earlier scores are set aside. They stay in the all_ views."))
            if kept and kept != archive.seed:
                self.emit(Notice(f"To score {kept.name} again: {carry_over(kept)}"))
        if before != study:
            archive.record(study)
        evidence = archive.layout.evidence(study.id)
        if not (evidence / "train.jsonl").exists():
            make_folder(evidence / "candidates")
            lines = "".join(json.dumps(example, ensure_ascii=False) + "\n" for example in self.train)
            write_atomically(evidence / "train.jsonl", lines.encode())
        for candidate in archive.enrolled():
            unfinished = len(archive.results(candidate, "search")) < len(self.runs("search"))
            if archive.status(candidate) == "evaluated" and unfinished:  # episodes or trials were added
                archive.record(Standing(study=study.id, candidate=candidate.id, status="pending"))
            archive.publish_evidence(candidate)
        imports.publish(archive.layout, archive.imports, study.id)
        open_to_all(evidence)
        setup = describe_setup(self.config, archive.layout.root.parent, self.labels)
        write_atomically(archive.layout.setup(study.id), json.dumps(setup).encode())
        archive.update_promoted_branch()
