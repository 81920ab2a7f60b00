"""The version of each built-in grader: of all our code that turns an answer into a score.

Raise a grader's version with any change that moves a score. Studies that use the grader then get new ids, so scores
from before the change are never compared with scores from after it. The golden cases in tests/data/graders/ pin what
each version does.
"""

from metaharness.core.records import digest

VERSIONS = {
    "classification": 1,
    "exact": 1,
    "contains": 1,
    "regex": 1,
    "numeric": 1,
    "f1": 1,
    "json": 1,
    "math": 1,
    "judge": 1,  # templates/judge.md, and how evaluation/judge.py asks for the verdict and reads it
    "command": 1,  # how the command's output and exit status are read
    "python": 1,  # how the value that grade() returns is read, for a plug-in's task too
    "harbor": 1,  # how the reward files are read
}


def versioned(name: str, identity: str) -> str:
    """Return `identity` combined with the version of the grader called `name`.

    Version 1 leaves it as it is, so that studies made before graders had versions keep their ids.
    """
    version = VERSIONS[name]
    if version == 1:
        return identity
    return digest(identity, name, version)
