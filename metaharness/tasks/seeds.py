"""DEPRECATED: use metaharness.tasks.python.seeds."""

from metaharness.tasks.python.seeds import fresh_seeds as fresh_seeds
from metaharness.tasks.python.seeds import read_seeds as read_seeds
