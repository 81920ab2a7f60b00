"""DEPRECATED: use metaharness.tasks.python.task_file."""

from metaharness.tasks.python.task_file import fresh_imports as fresh_imports
from metaharness.tasks.python.task_file import run_task_file as run_task_file

own_modules = fresh_imports
