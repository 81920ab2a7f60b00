"""The playback: a side view that scrolls with the forager, for a person to watch. No harness gets it."""

from meadow import DUSK, WIDTH, Meadow
from physiology import DAY, Activity

from metaharness import Playback

COLUMNS = 61
GLYPHS = {"berry": "•", "apple": "●", "melon": "◉"}
LEGEND = {  # the order picks the viewer's colours
    "@": "the forager",
    GLYPHS["melon"]: "melon",
    "☼": "the sun",
    GLYPHS["apple"]: "apple",
    GLYPHS["berry"]: "berry",
    "*": "frost, and stars",
    "█": "wall",
    "▓": "ground in sight",
}
HILLS = "   _.-^-._      _.--._  _.-^^-._        __     _.^._     "
STARS = "   *          *      *            *    *         *         * "


def _figure(meadow: Meadow, activity: Activity) -> list[str]:
    """Three rows, with the head in the third column. What it carries is at the ends of its arms."""
    if meadow.body.frozen:
        return [" *@* ", " *|* ", " *** "]
    front, back = [*(GLYPHS[food.name] for food in meadow.held), " ", " "][:2]
    if activity == "rest":
        rows = ["   z ", "  @  ", f"{back}/_\\{front}"]
    else:
        legs = " / \\ " if activity == "stand" or meadow.tick % 2 else "  |\\ "
        rows = [f"{'=' if activity == 'run' else ' '} @> ", f"{back}/|\\{front}", legs]
    return rows if meadow.facing > 0 else [row[::-1].translate(str.maketrans("/\\>", "\\/<")) for row in rows]


def _sky(meadow: Meadow) -> list[str]:
    sun = " " * (meadow.body.bio_timer * COLUMNS // DUSK) + "☼"
    return [STARS if meadow.is_night else sun, (HILLS * 4)[meadow.x // 2 :][:COLUMNS]]


def _scene(meadow: Meadow, activity: Activity) -> list[str]:
    left = max(-1, min(WIDTH + 1 - COLUMNS, meadow.x - COLUMNS // 2))
    rows = [[" "] * COLUMNS for _ in range(3)]

    def draw(row: int, x: int, text: str) -> None:
        for column, glyph in enumerate(text, x - left):
            if glyph != " " and 0 <= column < COLUMNS:
                rows[row][column] = glyph

    for row, text in enumerate(_figure(meadow, activity)):
        draw(row, meadow.x - 2, text)
        draw(row, -1, "█")
        draw(row, WIDTH, "█")
    for food in meadow.ground:
        draw(2, food.x, GLYPHS[food.name])
    ground = "".join("▓" if meadow.sees(x) else "░" for x in range(left, left + COLUMNS))
    return [*map("".join, rows), ground]


def _overview(meadow: Meadow) -> str:
    cells = ["_"] * (WIDTH // 2)
    for food in meadow.ground:
        cells[food.x // 2] = GLYPHS[food.name]
    cells[meadow.x // 2] = "@"
    return "".join(cells)


def _organs(meadow: Meadow) -> list[str]:
    return [
        "          nutrients   oxygen    rate  fatigue  health  stress",
        *(
            f"{name:8}{organ.nutrients:11}{organ.oxygen:9}{organ.metabolic_rate:8}"
            f"{organ.fatigue:9.2f}{organ.health:8.2f}{organ.stress:8.2f}"
            for name, organ in meadow.body.organs.items()
        ),
    ]


class Film:
    """One frame at birth, and one after each tick."""

    def __init__(self, meadow: Meadow) -> None:
        self.playback = Playback(legend=LEGEND)
        self._meadow = meadow
        self._rescues = self._overeaten = 0
        self.shoot("stand", "the start")

    def shoot(self, activity: Activity, deed: str) -> None:
        meadow, body = self._meadow, self._meadow.body
        if meadow.overeaten > self._overeaten:
            deed += f", {meadow.overeaten - self._overeaten:,} nutrients too many"
        elif meadow.rescues > self._rescues:
            deed = "the keeper fed it, and it thawed"
        elif body.frozen:
            deed = "frozen"
        self._rescues, self._overeaten = meadow.rescues, meadow.overeaten
        rows = [*_sky(meadow), *_scene(meadow, activity), "", "The whole meadow", _overview(meadow), ""]
        self.playback.add(
            "\n".join(row.rstrip() for row in [*rows, *_organs(meadow)]),
            caption=f"{'Night' if meadow.is_night else 'Day'} {meadow.tick // DAY + 1}, tick {meadow.tick}: {deed}",
            gauges={
                "hunger": round(body.hunger, 3),
                "fatigue": round(body.fatigue, 3),
                "ticks frozen": meadow.frozen_ticks,
                "overeaten": meadow.overeaten,
            },
        )
