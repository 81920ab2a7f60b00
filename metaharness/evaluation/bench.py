"""Everything that an evaluation runs against, and the study that it defines."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from metaharness.archive import imports
from metaharness.archive.evidence import publish_evidence
from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.core.events import Listener, Notice
from metaharness.core.records import Candidate, Json, Result, Split, Study, digest
from metaharness.core.registry import built_in
from metaharness.core.trees import make_folder, open_to_all, write_atomically
from metaharness.evaluation.audit.auditor import Auditor
from metaharness.evaluation.audit.seal import SealCheck
from metaharness.evaluation.changes import changes
from metaharness.evaluation.concurrency import EpisodeSlots
from metaharness.evaluation.setup import describe_setup
from metaharness.evaluation.splitting import record_splits
from metaharness.evaluation.study import study_parts
from metaharness.models.budget import Budget
from metaharness.models.gateway import Gateway
from metaharness.sandboxes.base import Sandbox
from metaharness.tasks.base import Task
from metaharness.tasks.corpus import cleaned, cleaning_notes, exposure
from metaharness.tasks.splits import Item, Splits, near_duplicate_notes

Run = tuple[Item, int]  # an episode and a trial


def _lines(examples: list[dict[str, Json]]) -> bytes:
    return "".join(json.dumps(example, ensure_ascii=False) + "\n" for example in examples).encode()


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

    @property
    def heldout_runs(self) -> str:
        return digest([(item.id, trial) for item, trial in self.runs("heldout")])

    @cached_property
    def parts(self) -> dict[str, Self]:
        """This for each dataset that is searched. A task's only dataset has no name here."""
        found = self.splits.parts.items()
        return {name: replace(self, task=self.task.datasets[name], splits=part) for name, part in found} or {"": self}

    @property
    def dataset_labels(self) -> dict[str, list[str]]:
        return {name: part.labels for name, part in self.parts.items() if name}

    @cached_property
    def train(self) -> list[dict[str, Json]]:
        if self.splits.parts:
            return [example | {"dataset": name} for name, part in self.parts.items() for example in part.train]
        return [{"input": item.episode.input, "target": item.episode.target} for item in self.splits.items["train"]]

    @cached_property
    def corpus(self) -> list[dict[str, Json]]:
        return [{"input": entry.input, "target": entry.target} for entry in cleaned(self.task, self.splits)]

    @cached_property
    def labels(self) -> list[str]:
        return self.task.labels([item.episode for item in self.splits.items["train"] + self.splits.items["search"]])

    @property
    def heldout_marks(self) -> set[str]:
        return {mark for item in self.splits.items["heldout"] for mark in item.marks}

    @cached_property
    def seal_check(self) -> SealCheck:
        return SealCheck(self.task, self.splits)

    @cached_property
    def auditor(self) -> Auditor:
        return Auditor(self.config, self.task, self.splits, self.labels, self.archive)


@dataclass(frozen=True)
class Bench(Setting):
    sandbox: Sandbox
    gateway: Gateway | None
    emit: Listener
    judge: Gateway | None = None
    links: dict[str, dict[str, str]] = field(default_factory=dict)  # by seed's folder, with their targets
    slots: EpisodeSlots = field(default_factory=EpisodeSlots)

    def links_of(self, candidate: Candidate) -> dict[str, str]:
        """In the folder of the seed that it grew from."""
        folder = next((c.folder for c in self.archive.lineage(candidate) if c.origin == "seed"), "")
        return self.links.get(folder, next(iter(self.links.values()), {}))

    @property
    def unconfined(self) -> bool:
        """No isolation was to be had, and the user did not ask to go without."""
        return self.config.sandbox.kind == "auto" and self.sandbox.name == "process"

    def study(self) -> Study:
        gateway, parts = self.gateway, study_parts(self)
        known = self.archive.studies.get(digest(parts))
        return Study(
            id=digest(parts),
            parts=parts,
            model=gateway.config.name if gateway else None,
            sandbox=self.sandbox.name,
            enforces=list(self.sandbox.enforces),
            scale=self.task.scale,
            trials=self.config.search.trials,
            search_episodes=[item.id for item in self.splits.items["search"]],
            selection_episodes=[item.id for item in self.splits.items["selection"]],
            heldout_runs=self.heldout_runs,
            near_duplicates=known.near_duplicates if known and not self.splits.placements else None,
            seed=known.seed if known else None,
            seeds=known.seeds if known else [],
            caveats=list(dict.fromkeys([*(known.caveats if known else []), *self._caveats()])),
        )

    def _caveats(self) -> list[str]:
        models = {"harness": self.config.model, "proposer": self.config.proposer.model}
        ceiling, proposer, sandbox = self.config.harness.allow, self.config.proposer.kind, self.config.sandbox.kind
        allowed = {
            "A model judged the answers, and a search can find ways to please it. Read some of the winner's.": bool(
                self.judge
            ),
            "Harnesses could ask for the network, which neither the seal nor the budget covers.": ceiling.network,
            "Harnesses could keep state between episodes, and the tests take episodes as independent.": ceiling.state,
            f"The proposer {proposer} is a plug-in. It ran on the host, where the seal is not enforced.": (
                proposer not in built_in("proposer")
            ),
            f"The sandbox {sandbox} is a plug-in, and what it confines is by its own word.": (
                sandbox not in built_in("sandbox")
            ),
        }
        seen = {result.dataset for result in self._first_results()} & self.splits.transfer.keys()
        allowed |= {
            f"{name} was searched on before it was held back, so its result is no transfer.": True for name in seen
        }
        return [*self.task.caveats, *filter(allowed.get, allowed)] + [
            f"The {who} was allowed {', '.join(model.allow)} at the provider, which the seal does not cover."
            for who, model in models.items()
            if model and model.allow
        ]

    def _first_results(self) -> Iterator[Result]:
        """The search runs of each study's seed, which say what its datasets were."""
        for study in self.archive.studies.values() if self.splits.transfer else ():
            if seed := (view := self.archive.within(study)).seed:
                yield from view.results(seed, "search").values()

    def enter_study(self) -> None:
        """Put the splits and the study on record, before anything can be exposed or scored."""
        archive, study = self.archive, self.study()
        record_splits(archive, self.splits)
        before = archive.study if archive.studies else None
        for notice in changes(archive, study) if before else ():
            self.emit(Notice(notice))
        if study.near_duplicates is None:
            from metaharness.tasks.duplicates import near_duplicates  # NumPy is slow to load

            study = study.model_copy(update={"near_duplicates": near_duplicates(self.splits)})
            for notice in near_duplicate_notes(study.near_duplicates or {}):
                self.emit(Notice(notice))
        archive.carry_promotions(study.id)
        if before != study:
            archive.record(study)
        evidence = archive.layout.evidence(study.id)
        if not (evidence / "train.jsonl").exists():
            make_folder(evidence / "candidates")
            for notice in cleaning_notes(self.task, len(self.corpus)):
                self.emit(Notice(notice))
            if self.corpus:
                archive.splits.append(*exposure((entry["input"] for entry in self.corpus), archive.splits.read()))
                write_atomically(evidence / "corpus.jsonl", _lines(self.corpus))
            write_atomically(evidence / "train.jsonl", _lines(self.train))
        for candidate in archive.in_study():
            unfinished = len(archive.results(candidate, "search")) < len(self.runs("search"))
            if archive.status(candidate) == "evaluated" and unfinished:  # episodes or trials were added
                archive.catch_up(candidate)
            self.auditor.audit(candidate)
            publish_evidence(archive, candidate)
        imports.publish(archive.layout, archive.imports, study.id)
        open_to_all(evidence)
        setup = describe_setup(self.config, archive.layout.root.parent, self.labels)
        setup |= {"datasets": self.dataset_labels} if self.splits.parts else {}
        write_atomically(archive.layout.setup(study.id), json.dumps(setup).encode())
        archive.update_promoted_branch()
