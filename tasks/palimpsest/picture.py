"""A frame for a person to watch: the layers side by side, and what the harness got of them."""

from body import LAYER_SENSES
from channels import Observation
from region import FULL, HEIGHT, WIDTH, Cell
from senses import SIGNALS
from simulation import Simulation

LEGEND = {
    "@": "the body",
    "*": "nutrient",
    "%": "buried humus",
    "!": "toxin",
    "#": "the seam",
    "~": "solvent",
    "○": "a cavity",
    "^": "stone",
}
_LEVELS = "▁▂▃▄▅▆▇█"
_GAP = "   "


def _contact(cell: Cell) -> str:
    return "!" if cell.toxin else "*" if cell.nutrient else "~" if cell.solvent > 600 else "."


def _material(cell: Cell) -> str:
    return "%" if cell.humus else "^" if cell.stone > 700 else "."


def _hidden(cell: Cell) -> str:
    return "○" if cell.cavity else "."


def _maps(simulation: Simulation) -> list[str]:
    region, panels = simulation.region, []
    for glyph in (_contact, _material, _hidden):
        glyphs = [glyph(cell) for cell in region.cells.values()]
        for (x, y), mark in ((region.seam, "#"), (simulation.body.place, "@")):
            glyphs[y * WIDTH + x] = mark
        panels.append("".join(glyphs))
    return [_GAP.join(panel[y * WIDTH : (y + 1) * WIDTH] for panel in panels) for y in range(HEIGHT)]


def _level(share: float) -> str:
    return _LEVELS[min(len(_LEVELS) - 1, int(share * len(_LEVELS)))]


def screen(simulation: Simulation, observation: Observation) -> str:
    region, names = simulation.region, ("Contact", "Material", "Hidden", "Spectral", "Seam")
    titles = [
        f"L{n} {name}{'' if sense in simulation.body.senses else ' (unseen)'}".ljust(WIDTH)
        for n, (name, sense) in enumerate(zip(names, LAYER_SENSES, strict=True))
    ]
    bands = " ".join(_level(band / FULL) for band in region.bands())
    channels = [_level(observation[key]) if key in observation else "." for key in map(str, range(len(SIGNALS)))]
    return "\n".join(
        [
            _GAP.join(titles[:3]),
            *_maps(simulation),
            "",
            f"{titles[3]:{WIDTH + 3}}{bands}{'  SURGE' * region.surging()}",
            f"{titles[4]:{WIDTH + 3}}region {region.number + 1}, {'ready' if region.seam_ready() else 'shut'}",
            "",
            f"What the harness gets: {len(observation)} of {len(SIGNALS)} channels",
            " ".join(channels),
        ]
    )
