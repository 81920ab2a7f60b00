# DEPRECATED: use metaharness.proposers.tuner.knobs
from metaharness.proposers.tuner.knobs import find_knobs as find_knobs
from metaharness.proposers.tuner.knobs import set_knobs

turn = set_knobs
