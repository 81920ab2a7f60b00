"""What a reader of a study's report must know before trusting its scores.

These sentences are stored with the study, and a study keeps every caveat that it has ever had. Rewording one would
therefore show it twice in existing projects.
"""

from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.evaluation.data import TaskData


def study_caveats(config: Config, data: TaskData, archive: Archive) -> list[str]:
    """Return the caveats that the task declares, and those that follow from the project's settings."""
    caveats = list(data.task.caveats)

    if config.harness.allow.network:
        caveats.append("Harnesses could ask for the network, which neither the seal nor the budget covers.")
    if config.harness.allow.state:
        caveats.append("Harnesses could keep state between episodes, and the tests take episodes as independent.")
    if not config.proposer.is_confined:
        caveats.append(
            f"The proposer {config.proposer.kind} is a plug-in. It ran on the host, where the seal is not enforced."
        )
    if config.sandbox.is_plugin:
        caveats.append(f"The sandbox {config.sandbox.kind} is a plug-in, and what it confines is by its own word.")

    for dataset in _transfer_datasets_searched_before(data, archive):
        caveats.append(f"{dataset} was searched on before it was held back, so its result is no transfer.")

    for user, model in (("harness", config.model), ("proposer", config.proposer.model)):
        if model and model.allow:
            tools = ", ".join(model.allow)
            caveats.append(f"The {user} was allowed {tools} at the provider, which the seal does not cover.")
    return list(dict.fromkeys(caveats))


def _transfer_datasets_searched_before(data: TaskData, archive: Archive) -> list[str]:
    """Return the datasets that are held back now, but were searched on in some study."""
    if not data.splits.transfer:
        return []
    searched: set[str] = set()
    for study in archive.studies.values():
        view = archive.within(study)
        if view.seed:  # the seed's search results show which datasets the study had
            searched.update(result.dataset for result in view.results(view.seed, "search").values())
    return [name for name in data.splits.transfer if name in searched]
