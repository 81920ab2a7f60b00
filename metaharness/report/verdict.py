"""Where a project stands, in a plain sentence with no figures."""

from metaharness.archive.store import Archive, carry_over


def _untested(archive: Archive) -> str:
    earlier = [promoted for study in archive.studies.values() if (promoted := archive.within(study).promoted)]
    if not earlier:
        return "There is no verdict yet, as no candidate of this study has been tested on held-out episodes."
    name, command = earlier[-1].name, carry_over(earlier[-1])
    return f"There is no verdict since the set-up changed. {name} was promoted before that; {command} scores it again."


def plain_verdict(archive: Archive) -> str:
    proven, looks = archive.waiting or archive.promoted, [look for look in archive.looks if look.verdicts]
    if not looks:
        return _untested(archive)
    seed = f"the best seed, {archive.find('seed').name}" if archive.study.seeds else "the seed"
    if proven is None:
        return f"Nothing is promoted, so keep {seed}."
    for look in reversed(looks):
        other = archive.candidates[look.incumbent]
        is_former = other.origin == "seed" and other not in archive.seeds
        rival = "the seed" if other == archive.seed else "an earlier seed" if is_former else other.name
        rival = f"the best seed ({other.name})" if other == archive.seed and archive.study.seeds else rival
        for verdict in (verdict for verdict in look.verdicts if verdict.candidate == proven.id):
            if verdict.blocked:
                return f"{proven.name} is promoted by an override: it beat {rival}, but has memorised episodes."
            if verdict.verdict == "promoted":
                within = f"cheaper than {rival} on held-out episodes, with any loss within your margin"
                how = within if verdict.claim == "no worse" else f"better than {rival} on held-out episodes"
                return f"{proven.name} is {how}, and {'waits for your approval' if archive.waiting else 'is promoted'}."
    return f"{proven.name} is promoted."
