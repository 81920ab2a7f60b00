"""One region of the world: a grid that wraps around, in five layers. Every quantity is a whole number."""

from dataclasses import dataclass

from keyed import draw

WIDTH, HEIGHT = 20, 12
FULL = 1000  # the top of every signal, and of the body's stores
# Food lies in single cells that take many ticks to eat, so it feeds only a body that notices when to stay.
DEPOSITS, LEAST_NUTRIENT, MOST_NUTRIENT = 72, 400, 900
CRADLE_NUTRIENT = 100
CACHES, CACHE_HUMUS = 20, 300
SPILLS, HOLLOWS = 4, 60
PERIODS = (11, 19, 31)  # of the bands, in ticks; each is up to 6 longer
SURGE_ABOVE, CALM_BELOW = 600, 300
_LATTICE = 4  # cells between the points that a smooth field is drawn at

Place = tuple[int, int]
PLACES = [(x, y) for y in range(HEIGHT) for x in range(WIDTH)]


@dataclass
class Cell:
    temperature: int
    solvent: int
    stone: int
    clay: int
    strain: int
    support: int
    nutrient: int = 0
    toxin: int = 0
    humus: int = 0  # nutrient that is buried
    cavity: int = 0
    load: int = 0  # the part of its strain that a body causes


def moved(place: Place, dx: int, dy: int) -> Place:
    return (place[0] + dx) % WIDTH, (place[1] + dy) % HEIGHT


def offset(start: Place, end: Place) -> Place:
    """The shortest way from one place to another."""
    dx, dy = moved(end, WIDTH // 2 - start[0], HEIGHT // 2 - start[1])
    return dx - WIDTH // 2, dy - HEIGHT // 2


class Region:
    def __init__(self, seed: str, number: int) -> None:
        self._seed, self.number, self.age = seed, number, 0
        heat, wet, stone, clay, strain = map(self._smooth, ("heat", "wet", "stone", "clay", "strain"))
        self.cells = {
            at: Cell(
                temperature=heat[at],
                solvent=min(FULL, max(0, 2 * wet[at] + clay[at] - FULL)),
                stone=stone[at],
                clay=clay[at] * (FULL - stone[at]) // FULL,
                strain=strain[at] // 2,
                support=400 + stone[at] // 2,
            )
            for at in PLACES
        }
        self._scatter()
        self.cradle = max(PLACES, key=self._comfort)  # where a body starts
        self.cells[self.cradle].nutrient = CRADLE_NUTRIENT
        self.seam = self._place("seam")
        self._waves = [
            (least + self._draw(f"period {least}", 7), self._draw(f"phase {least}", 99)) for least in PERIODS
        ]

    def _draw(self, label: str, below: int) -> int:
        return draw(self._seed, f"region {self.number} {label}", below)

    def _place(self, label: str) -> Place:
        return PLACES[self._draw(label, len(PLACES))]

    def _smooth(self, name: str) -> dict[Place, int]:
        n = _LATTICE
        points = {(x, y): self._draw(f"{name} {x} {y}", FULL + 1) for x, y in PLACES if x % n == y % n == 0}

        def between(x: int, y: int) -> int:
            u, v = x % n, y % n
            corners = [(0, 0, (n - u) * (n - v)), (n, 0, u * (n - v)), (0, n, (n - u) * v), (n, n, u * v)]
            return sum(points[moved((x - u, y - v), dx, dy)] * weight for dx, dy, weight in corners) // n**2

        return {at: between(*at) for at in PLACES}

    def _block(self, label: str, width: int, height: int) -> list[Cell]:
        corner = self._place(label)
        return [self.cells[moved(corner, dx, dy)] for dx in range(width) for dy in range(height)]

    def _scatter(self) -> None:
        for n in range(DEPOSITS):
            extra = self._draw(f"nutrient {n}", MOST_NUTRIENT - LEAST_NUTRIENT + 1)
            self.cells[self._place(f"deposit {n}")].nutrient = LEAST_NUTRIENT + extra
        for n in range(SPILLS):
            for cell in self._block(f"spill {n}", 2, 2):
                cell.nutrient, cell.toxin = 0, 700 + self._draw(f"toxin {n}", 301)
        for n in range(CACHES):
            self.cells[self._place(f"cache {n}")].humus = CACHE_HUMUS
        for n in range(HOLLOWS):
            self.cells[self._place(f"hollow {n}")].cavity = 500 + self._draw(f"cavity {n}", 501)

    def _comfort(self, at: Place) -> tuple[bool, int]:
        """Rank a cell as a place to start: firm and clean ground first, and then the mildest and wettest."""
        cell = self.cells[at]
        is_safe = not cell.cavity and not cell.toxin
        return is_safe, cell.solvent - 4 * abs(cell.temperature - 500)

    def bands(self) -> list[int]:
        """Three triangle waves."""
        return [abs(2 * FULL * ((self.age + phase) % period) // period - FULL) for period, phase in self._waves]

    def surging(self) -> bool:
        return min(self.bands()) > SURGE_ABOVE

    def seam_ready(self) -> bool:
        return self.bands()[0] < CALM_BELOW

    def food(self) -> int:
        return sum(cell.nutrient + cell.humus for cell in self.cells.values())

    def water(self) -> int:
        return sum(cell.solvent for cell in self.cells.values())
