"""The report's charts, as SVG that needs no script and takes its ink from the page."""

import io
import json
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple
from xml.etree import ElementTree

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullFormatter

from metaharness.core.amounts import show_change
from metaharness.core.records import Json

_INK, _FAINT = "#010101", "#8a93a0"  # the first becomes the page's text colour
_KINDS = {  # in the order in which they are drawn
    "no score": {"color": _FAINT, "marker": "x", "s": 18, "linewidths": 1},
    "other": {"color": _FAINT, "s": 22, "alpha": 0.7, "linewidths": 0},
    "frontier": {"color": "#3b7dd8", "s": 38, "linewidths": 0},
    "seed": {"color": "#d9822b", "marker": "s", "s": 46, "linewidths": 0},
    "promoted": {"color": "#1f9d55", "marker": "*", "s": 190, "linewidths": 0},
}
_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), _INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), _FAINT),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "text.parse_math", "legend.frameon"), False),
    **{"svg.fonttype": "none", "font.size": 10.5, "axes.grid": True, "grid.alpha": 0.18, "axes.axisbelow": True},
}
_BLUE = _KINDS["frontier"]["color"]


class Dot(NamedTuple):
    """`kind` is one of `_KINDS`. `tip` shows under the pointer, and `link` may be empty."""

    x: float
    y: float
    kind: str
    tip: str
    link: str


def _dots(axes: Axes, given: Json) -> None:
    dots = [Dot(*dot) for dot in given]
    for kind, style in _KINDS.items():
        if own := [dot for dot in dots if dot.kind == kind]:
            crowded = {"s": 7} if len(own) > 150 else {}
            drawn = axes.scatter([d.x for d in own], [d.y for d in own], label=kind, zorder=3, **style | crowded)  # type: ignore[arg-type]
            drawn.set_urls([json.dumps([dot.tip, dot.link]) for dot in own])
    axes.margins(0.06, 0.09)
    axes.figure.legend(loc="outside upper center", ncols=5, fontsize=10, handletextpad=0, columnspacing=0.5)


def _decimal(value: float, _: object) -> str:
    return f"{value:.10f}".rstrip("0").rstrip(".")


def _amounts(axes: Axes, label: str, values: Sequence[float], *, may_be_log: bool) -> None:
    axes.set_xlabel(label)
    if may_be_log and min(values) > 0 and max(values) > 50 * min(values):
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if max(values) >= 5000 else FuncFormatter(_decimal))


def _intervals(axes: Axes, data: Json) -> None:
    for place, (_, delta, low, high, verdict) in enumerate(data["rows"]):
        colour = {"promoted": _KINDS["promoted"]["color"], "rejected": "#d64545"}.get(verdict, _FAINT)
        axes.plot([low, high], [place, place], color=colour, linewidth=3, solid_capstyle="round")
        axes.plot(delta, place, "o", color=colour, markersize=9)
        axes.annotate(show_change(delta), (delta, place), (0, 8), textcoords="offset points", ha="center")
    axes.axvline(0, color=_INK, linewidth=1)
    axes.set_yticks(range(len(data["rows"])), [row[0] for row in data["rows"]])
    axes.set(ylim=(len(data["rows"]) - 0.5, -0.8), xlabel=data["label"], xmargin=0.1)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")


def _steps(axes: Axes, data: Json) -> None:
    axes.step(*zip(*data["line"], strict=True), where="post", color=_BLUE, linewidth=1.5)
    _amounts(axes, data["label"], [dot[0] for dot in data["dots"]], may_be_log="may_be_log" in data)
    _dots(axes, data["dots"])
    axes.set_ylabel(data["score"])


def _lineage(axes: Axes, data: Json) -> None:
    faint = 0.45 if len(data["edges"]) < 150 else 0.08
    axes.add_collection(LineCollection(data["edges"], colors=_FAINT, linewidths=0.8, alpha=faint))
    axes.add_collection(LineCollection(data["descent"], colors=_BLUE, linewidths=2))
    _dots(axes, data["dots"])
    axes.set(xlabel="Candidates, in the order they were made", ylabel=data["score"])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if (floor := data["floor"]) is not None:
        low, high = axes.get_ylim()
        ticks = [tick for tick in axes.get_yticks() if floor + (high - low) / 14 < tick <= high]
        axes.set_yticks([floor, *ticks], ["none", *(f"{round(tick, 10):g}" for tick in ticks)])


_CHARTS: dict[str, Callable[[Axes, Json], None]] = {"intervals": _intervals, "steps": _steps, "lineage": _lineage}


def draw(chart: str, title: str, data: Json, height: float = 3.3) -> str:
    return _drawn(chart, title, json.dumps(data), height)


@lru_cache(maxsize=8)  # a live page asks for the same ones again and again
def _drawn(chart: str, title: str, data: str, height: float) -> str:
    with matplotlib.style.context(["default", _STYLE | {"svg.hashsalt": title}]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs, which the browser draws
        figure, output = Figure((5, height), layout="constrained"), io.BytesIO()
        _CHARTS[chart](figure.subplots(), json.loads(data))
        figure.savefig(output, format="svg", transparent=True)
    return _inline(ElementTree.fromstring(output.getvalue()), title)


def _inline(root: ElementTree.Element, title: str) -> str:
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
        if "style" in element.attrib:
            element.set("style", element.attrib["style"].replace(_INK, "currentColor"))
        if element.tag == "g":
            element.attrib.pop("id", None)  # the same in every chart
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
        if parent.tag == "a":
            tip, link = json.loads(parent.attrib["href"])
            parent.attrib = {"href": link} if link else {}
            ElementTree.SubElement(parent, "title").text = tip
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": title, "class": "chart"}
    return ElementTree.tostring(root, encoding="unicode")
