"""What the report's charts and its grid show."""

from collections.abc import Sequence
from itertools import accumulate

from metaharness.core import amounts
from metaharness.core.amounts import show_score
from metaharness.report.charts import Dot, draw
from metaharness.report.views import Row

_COSTS = {"usd": "Dollars", "tokens": "Tokens", "seconds": "Seconds"}


def _shown(measure: str, value: float) -> str:
    return amounts.show_dollars(value) if measure == "usd" else f"{value:,.{2 * (value < 10)}f} {measure}"


class Figures:
    """Each is SVG, or empty if there is nothing to draw. With `links`, a dot leads to its candidate's page."""

    def __init__(self, report: Row, *, links: bool) -> None:
        self._report, self._links = report, links
        self._rows = {row["id"]: row for row in report["candidates"]}
        self._scored = [row for row in report["candidates"] if row["score"] is not None]
        self._sign = 1 if report["direction"] == "max" else -1
        self._score = "Search score" + ", lower is better" * (self._sign < 0)

    def _dot(self, row: Row, x: float, y: float, more: str = "") -> Dot:
        kinds = {
            "no score": row["score"] is None,
            "promoted": row["promoted"],
            "seed": row["id"] == self._report["seed"],
            "frontier": row["frontier"],
        }
        tip = f"{row['id']} {row['name']}: {show_score(row['score']) or row['status']}{more}"
        return Dot(x, y, next(filter(kinds.get, kinds), "other"), tip, f"/candidates/{row['id']}" * self._links)

    def intervals(self, look: Row) -> str:
        rows = [[f["id"], f["delta"], f["low"], f["high"], f["verdict"]] for f in look["finalists"]]
        label = f"Difference in score from {look['incumbent']['id']}"
        title = f"Held-out differences with intervals, look {look['look']}"
        return draw("intervals", title, {"rows": rows, "label": label}, 0.85 + 0.45 * len(rows))

    def against_cost(self) -> str:
        if not self._scored:
            return ""
        costs = sorted(_COSTS, key=lambda name: name not in self._report["objectives"])
        measure = next((name for name in costs if any(row[name] for row in self._scored)), "seconds")
        dots = [self._dot(r, (x := r[measure] or 0), r["score"], f", {_shown(measure, x)}") for r in self._scored]
        dots.sort(key=lambda dot: (dot.x, -self._sign * dot.y))
        bests = accumulate((dot.y for dot in dots), max if self._sign > 0 else min)
        line = [(dot.x, best) for dot, best in zip(dots, bests, strict=True)]
        data = {"dots": dots, "line": line, "label": f"{_COSTS[measure]} per episode", "score": self._score}
        return draw("steps", "Score against cost", data | {"may_be_log": True})

    def against_spend(self) -> str:
        if not (curve := self._report["curve"]):
            return ""
        measure = next(name for name in ("usd", "tokens", "evaluations") if curve[-1][name])
        rows = ((point[measure], self._rows[point["candidate"]]) for point in curve)
        data = {
            "dots": [self._dot(row, x, row["score"]) for x, row in rows if row["score"] is not None],
            "line": [(point[measure], point["best"]) for point in curve],
            "label": f"{_COSTS.get(measure, 'Evaluations')} so far",
            "score": self._score,
        }
        return draw("steps", "Best score against spend", data)

    def lineage(self) -> str:
        if not (scores := [row["score"] for row in self._scored]):
            return ""
        floor = min(scores) - ((max(scores) - min(scores)) or 1) * 0.18
        rows, ancestry = self._report["candidates"], set(self._report["ancestry"])
        places = {row["id"]: (x, floor if row["score"] is None else row["score"]) for x, row in enumerate(rows)}
        links = [(parent, row["id"]) for row in rows for parent in row["parents"] if parent in places]
        data = {
            "dots": [self._dot(row, *places[row["id"]]) for row in rows],
            "edges": [(places[parent], places[child]) for parent, child in links if child not in ancestry],
            "descent": [(places[parent], places[child]) for parent, child in links if child in ancestry],
            "floor": floor if len(scores) < len(rows) else None,
            "score": self._score,
        }
        return draw("lineage", "Lineage", data)

    def grid(self) -> list[tuple[Row, Sequence[tuple[str, float | None, int | None]]]]:
        """Each cell has its episode, its score, and a shade from 0 for the worst to 4 for the best."""
        grid = self._report["grid"]
        seen = [self._sign * score for scores in grid["scores"].values() for score in scores if score is not None]
        low, high = min(seen, default=0), max(seen, default=0)

        def shade(score: float | None) -> int | None:
            if score is None:
                return None
            return round(4 * (self._sign * score - low) / (high - low)) if high > low else 4 * (self._sign * score > 0)

        return [
            (self._rows[name], [(e, score, shade(score)) for e, score in zip(grid["episodes"], scores, strict=True)])
            for name, scores in grid["scores"].items()
        ]
