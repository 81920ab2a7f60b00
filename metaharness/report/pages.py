"""DEPRECATED: use report.renderers.documents."""

from pathlib import Path

from metaharness.report.renderers import documents
from metaharness.report.renderers.documents import fenced as fenced
from metaharness.report.renderers.documents import render as render
from metaharness.report.types import FullReport
from metaharness.report.views import Row


def write_report(report: Row, path: Path, data: list[Path]) -> None:
    documents.write_report(FullReport.model_validate(report), path, data)


def render_report(report: Row, suffix: str) -> str:
    return documents.render_report(FullReport.model_validate(report), suffix)
