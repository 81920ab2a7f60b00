"""Draws plots with Matplotlib, as inline SVG that needs no script and takes its text colour from the page.

A plot is an immutable description, so that its SVG can be cached. A live page asks for the same plots again and again.
"""

import io
import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullFormatter
from matplotlib.transforms import Bbox

from metaharness.core.amounts import show_change

DotKind = Literal["no score", "other", "frontier", "seed", "promoted"]
_Point = tuple[float, float]
_Edge = tuple[_Point, _Point]

_TEXT_COLOUR = "#010101"  # a placeholder, which the SVG replaces with the page's text colour
_GREY = "#8a93a0"
_BLUE = "#3b7dd8"
_ORANGE = "#d9822b"
_GREEN = "#1f9d55"
_RED = "#d64545"
_STYLE = {
    "text.color": _TEXT_COLOUR,
    "axes.labelcolor": _TEXT_COLOUR,
    "xtick.labelcolor": _TEXT_COLOUR,
    "ytick.labelcolor": _TEXT_COLOUR,
    "axes.edgecolor": _GREY,
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "grid.color": _GREY,
    "grid.alpha": 0.18,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 10.5,
    "svg.fonttype": "none",
    "text.parse_math": False,
}
_DOT_STYLES: dict[DotKind, dict[str, Any]] = {  # from the least important, which is drawn first, to the most
    "no score": {"color": _GREY, "marker": "x", "s": 18, "linewidths": 1},
    "other": {"color": _GREY, "s": 22, "alpha": 0.7, "linewidths": 0},
    "frontier": {"color": _BLUE, "s": 38, "linewidths": 0},
    "seed": {"color": _ORANGE, "marker": "s", "s": 46, "linewidths": 0},
    "promoted": {"color": _GREEN, "marker": "*", "s": 190, "linewidths": 0},
}
_VERDICT_COLOURS = {"promoted": _GREEN, "rejected": _RED, "inconclusive": _GREY}
_WIDTH = 5  # inches
_HEIGHT = 3.3
_CROWDED = 150  # more dots or edges than this are drawn smaller or fainter
_MAX_LABELS = 8  # dots that are named in one plot
_LABEL_CHARACTER_WIDTH = 0.017  # roughly, as a fraction of the axes
_LABEL_HEIGHT = 0.07


class Dot(NamedTuple):
    """A candidate in a plot."""

    x: float
    y: float
    kind: DotKind
    label: str  # written beside the dot if there is room
    tooltip: str
    link: str  # may be empty


class Interval(NamedTuple):
    """A finalist's difference from the incumbent."""

    label: str
    delta: float
    low: float
    high: float
    verdict: str


@dataclass(frozen=True)
class IntervalPlot:
    """Intervals one below the other, with a vertical line at zero."""

    title: str
    intervals: tuple[Interval, ...]
    x_label: str

    def draw(self, figure: Figure) -> None:
        count = len(self.intervals)
        figure.set_figheight(0.85 + 0.45 * count)
        axes = figure.subplots()
        for row, interval in enumerate(self.intervals):
            colour = _VERDICT_COLOURS[interval.verdict]
            axes.plot([interval.low, interval.high], [row, row], color=colour, linewidth=3, solid_capstyle="round")
            axes.plot(interval.delta, row, "o", color=colour, markersize=9)
            text = show_change(interval.delta)
            axes.annotate(text, (interval.delta, row), (0, 8), textcoords="offset points", ha="center")
        axes.axvline(0, color=_TEXT_COLOUR, linewidth=1)
        axes.set_yticks(range(count), [interval.label for interval in self.intervals])
        axes.set(ylim=(count - 0.5, -0.8), xmargin=0.1)
        figure.supxlabel(self.x_label, fontsize="medium")  # long names can leave the axes too narrow for it
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)
        axes.grid(False, axis="y")


@dataclass(frozen=True)
class StepPlot:
    """Dots against a cost, with a stepped line through the best so far."""

    title: str
    dots: tuple[Dot, ...]
    line: tuple[_Point, ...]
    x_label: str
    y_label: str
    allow_log_scale: bool = False

    def draw(self, figure: Figure) -> None:
        axes = figure.subplots()
        axes.step([x for x, _ in self.line], [y for _, y in self.line], where="post", color=_BLUE, linewidth=1.5)
        axes.set(xlabel=self.x_label, ylabel=self.y_label)
        lowest = min(dot.x for dot in self.dots)
        highest = max(dot.x for dot in self.dots)
        if self.allow_log_scale and lowest > 0 and highest > 50 * lowest:
            axes.set_xscale("log")
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if highest >= 5000 else FuncFormatter(_plain_decimal))
        _draw_dots(axes, self.dots)


@dataclass(frozen=True)
class LineagePlot:
    """Dots joined to their parents. Those without a score lie along the bottom, at `unscored_y`."""

    title: str
    dots: tuple[Dot, ...]
    featured_edges: tuple[_Edge, ...]
    other_edges: tuple[_Edge, ...]
    unscored_y: float | None
    y_label: str

    def draw(self, figure: Figure) -> None:
        axes = figure.subplots()
        opacity = 0.45 if len(self.other_edges) < _CROWDED else 0.08
        axes.add_collection(LineCollection(self.other_edges, colors=_GREY, linewidths=0.8, alpha=opacity))
        axes.add_collection(LineCollection(self.featured_edges, colors=_BLUE, linewidths=2))
        _draw_dots(axes, self.dots)
        axes.set(xlabel="Candidates, in the order they were made", ylabel=self.y_label)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if self.unscored_y is not None:
            bottom, top = axes.get_ylim()
            clear_of_unscored = self.unscored_y + (top - bottom) / 14
            ticks = [tick for tick in axes.get_yticks() if clear_of_unscored < tick <= top]
            labels = [f"{round(tick, 10):g}" for tick in ticks]
            axes.set_yticks([self.unscored_y, *ticks], ["none", *labels])


def _plain_decimal(value: float, _position: object) -> str:
    return f"{value:.10f}".rstrip("0").rstrip(".")


def _draw_dots(axes: Axes, dots: Sequence[Dot]) -> None:
    by_kind = {kind: [dot for dot in dots if dot.kind == kind] for kind in _DOT_STYLES}
    for kind, group in by_kind.items():
        if not group:
            continue
        style = dict(_DOT_STYLES[kind])
        if len(group) > _CROWDED:
            style["s"] = 7
        markers = axes.scatter([dot.x for dot in group], [dot.y for dot in group], label=kind, zorder=3, **style)
        # Matplotlib has no tooltips, but it does wrap a marker in a link. `_make_inline` unpacks this address.
        markers.set_urls([json.dumps([dot.tooltip, dot.link]) for dot in group])
    axes.margins(0.06, 0.12)
    axes.figure.legend(loc="outside upper center", ncols=5, fontsize=10, handletextpad=0, columnspacing=0.5)
    by_importance = [dot for group in reversed(by_kind.values()) for dot in group]
    _label_dots(axes, by_importance[:_MAX_LABELS])


def _label_dots(axes: Axes, dots: Sequence[Dot]) -> None:
    """Write each dot's name above it, towards the middle of the plot, unless that would cover an earlier name."""
    axes.autoscale_view()
    to_fraction = axes.transScale + axes.transLimits
    taken: list[Bbox] = []
    for dot in dots:
        x, y = to_fraction.transform((dot.x, dot.y))
        width = _LABEL_CHARACTER_WIDTH * len(dot.label)
        is_on_right = x > 0.5
        box = Bbox.from_bounds(x - width if is_on_right else x, y, width, _LABEL_HEIGHT)
        if box.count_overlaps(taken):
            continue
        taken.append(box)
        label = axes.annotate(
            dot.label,
            (dot.x, dot.y),
            (0, 7),
            textcoords="offset points",
            ha="right" if is_on_right else "left",
            fontsize=8.5,
            zorder=2.5,  # below the dots, so that it hides no tooltip
        )
        label.set_in_layout(False)


@lru_cache(maxsize=8)
def to_svg(plot: IntervalPlot | StepPlot | LineagePlot) -> str:
    """Return a plot as an <svg> element for an HTML page."""
    output = io.BytesIO()
    style = _STYLE | {"svg.hashsalt": plot.title}  # gives stable ids that differ between the plots of one page
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Matplotlib warns of glyphs that it lacks, but the browser draws the text
        figure = Figure((_WIDTH, _HEIGHT), layout="constrained")
        plot.draw(figure)
        figure.savefig(output, format="svg", transparent=True)
    root = ElementTree.fromstring(output.getvalue())
    _make_inline(root, plot.title)
    return ElementTree.tostring(root, encoding="unicode")


def _make_inline(root: ElementTree.Element, title: str) -> None:
    """Turn an SVG document into an element that can share a page with others, and give its dots their tooltips."""
    for element in root.iter():
        element.tag = _without_namespace(element.tag)
        element.attrib = {_without_namespace(name): value for name, value in element.items()}
        if "style" in element.attrib:
            element.set("style", element.attrib["style"].replace(_TEXT_COLOUR, "currentColor"))
        if element.tag == "g":
            element.attrib.pop("id", None)  # every plot has the same group ids
    for element in list(root.iter()):
        element[:] = [child for child in element if child.tag not in ("metadata", "style")]
        if element.tag == "a":
            tooltip, link = json.loads(element.attrib["href"])
            element.attrib = {"href": link} if link else {}
            ElementTree.SubElement(element, "title").text = tooltip
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": title, "class": "chart"}


def _without_namespace(name: str) -> str:
    return name.rpartition("}")[2]
