"""What each sense reads, as whole numbers from 0 to 1,000. A sense that is not grown is not read."""

from collections.abc import Callable

from body import Body
from region import FULL, Region, moved, offset

_SCENT = (0, 160, 40, 12, 5, 2, 1, 1)  # of 100 nutrient, by its distance
_CONE = [(far, side, _SCENT[far + abs(side)]) for far in range(1, 5) for side in range(1 - far, far)]


def _interoception(body: Body, region: Region) -> list[int]:
    return [body.energy, body.hydration, body.integrity, 40 * body.effort]


def _contact(body: Body, region: Region) -> list[int]:
    cell = region.cells[body.place]
    return [25 * cell.nutrient, cell.temperature, 4 * cell.solvent, cell.toxin]


def _chemotactile(body: Body, region: Region) -> list[int]:
    cell = region.cells[body.place]
    return [3 * cell.humus, cell.stone, cell.clay]


def _plume(body: Body, region: Region) -> list[int]:
    def scent(dx: int, dy: int) -> int:
        cone = ((moved(body.place, dx * far - dy * side, dy * far + dx * side), part) for far, side, part in _CONE)
        return sum(region.cells[at].nutrient * part for at, part in cone) // 100

    return [scent(*body.facing(turn)) for turn in range(4)]


def _proprioception(body: Body, region: Region) -> list[int]:
    return [FULL * body.turn // 3, FULL * body.stepped]


def _tomography(body: Body, region: Region) -> list[int]:
    cells = (region.cells[body.place], region.cells[moved(body.place, *body.facing())])
    return [amount for cell in cells for amount in (cell.cavity, cell.strain, cell.support)]


def _spectral(body: Body, region: Region) -> list[int]:
    return region.bands()


def _seam_coherence(body: Body, region: Region) -> list[int]:
    dx, dy = offset(body.place, region.seam)
    ahead, right = (500 + 50 * (dx * x + dy * y) for x, y in (body.facing(), body.facing(1)))
    return [FULL * region.seam_ready() // (1 + abs(dx) + abs(dy)), ahead, right]


_SENSES: dict[str, tuple[Callable[[Body, Region], list[int]], str]] = {
    "interoception": (_interoception, "energy hydration integrity effort"),
    "contact": (_contact, "nutrient temperature solvent toxin"),
    "chemotactile": (_chemotactile, "humus stone clay"),
    "plume": (_plume, "scent_ahead scent_right scent_behind scent_left"),
    "proprioception": (_proprioception, "turned stepped"),
    "tomography": (_tomography, "cavity strain support cavity_ahead strain_ahead support_ahead"),
    "spectral": (_spectral, "band_fast band_middle band_slow"),
    "seam_coherence": (_seam_coherence, "readiness seam_ahead seam_right"),
}
SIGNALS = [name for _, names in _SENSES.values() for name in names.split()]


def read_signals(body: Body, region: Region) -> dict[str, int]:
    return {
        name: min(FULL, amount)
        for read, names in map(_SENSES.__getitem__, body.senses)
        for name, amount in zip(names.split(), read(body, region), strict=True)
    }
