"""The forager's body and world, without a sandbox."""

import json
import runpy
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.docs import blocks

from metaharness import Episode
from metaharness.tasks.python.task_file import fresh_imports, run_task_file

pytestmark = pytest.mark.unit

ROOT = Path(__file__).parents[2]
with fresh_imports(ROOT / "tasks/forager/task.py"):
    task = run_task_file(ROOT / "tasks/forager/task.py").namespace
    import meadow
    import physiology

SEEDS = st.integers(0, 2**128 - 1)
DIRECTED = [(gait, {"direction": direction}) for gait in ("walk", "run") for direction in ("left", "right")]
ACTIONS = [*DIRECTED, ("turn", {}), ("grab", {}), ("eat", {}), ("rest", {"ticks": 3})]
# None stands for what the rules would do, as chance alone would seldom get as far as a meal.
PLANS = st.lists(st.tuples(st.none() | st.sampled_from(ACTIONS), st.integers(1, 40)), min_size=4, max_size=12)


def rules(**knobs):
    decide = runpy.run_path(str(ROOT / "baselines/forager_rules/harness.py"))["decide"]
    decide.__globals__.update(knobs)
    return decide


def new_world(seed=0):
    return task.World(Episode(None, f"{seed:032x}"))


def steps(world, plan, decide=None):
    decide, now = decide or rules(), world.sense()
    for action, times in plan:
        for _ in range(times):
            if now["ticks_left"]:
                name, arguments = action or decide(now)
                now = getattr(world, name)(**arguments)
                yield now


def graded(world):
    return {name: value for name, value in task.grade(None, None, world).items() if name != "playback"}


def with_food(world, *offsets, name="apple", expires=50):
    world.meadow.ground = [meadow.Food(f"{name}-x{dx}", name, world.meadow.x + dx, expires) for dx in offsets]
    return world


def assert_conserved(body):
    stores, ledger = [body.blood, *body.organs.values()], body.ledger
    nutrients, oxygen = sum(store.nutrients for store in stores), sum(store.oxygen for store in stores)
    gained = ledger.eaten - ledger.spilled + ledger.given.nutrients
    assert nutrients == 7000 + gained - ledger.burned.nutrients
    assert oxygen == 2100 + ledger.inhaled + ledger.given.oxygen - ledger.burned.oxygen
    assert all(store.nutrients >= 0 and store.oxygen >= 0 for store in stores)
    assert all(0 <= level <= 1 for o in body.organs.values() for level in (o.fatigue, o.health, o.stress))


@given(
    st.lists(
        st.tuples(st.just("tick"), st.sampled_from(list(physiology.RATES)), st.integers(1, 40))
        | st.tuples(st.sampled_from(["meal", "feed"]), st.integers(0, 20_000), st.integers(0, 2_000)),
        max_size=12,
    )
)
def test_the_body_conserves_nutrients_and_oxygen(events):
    body = physiology.Body()
    for kind, first, second in events:
        if kind == "meal":
            body.add_nutrients(first)
        elif kind == "feed":
            body.feed(first, second)
        for _ in range(second if kind == "tick" else 0):
            body.tick(first)
        assert_conserved(body)


@settings(max_examples=10)
@given(SEEDS, PLANS)
def test_all_food_is_accounted_for(seed, plan):
    world = new_world(seed)
    land = world.meadow
    for _ in steps(world, plan):
        assert_conserved(land.body)
        left = sum(food.nutrients for food in land.ground + land.held)
        assert sum(food.nutrients for food in land.sprouted) == left + land.rotted + land.body.ledger.eaten
        assert land.body.ledger.given.nutrients == 2000 * land.rescues


@settings(max_examples=4)
@given(SEEDS, PLANS)
def test_a_seed_and_the_actions_decide_everything_and_the_seed_alone_the_food(seed, plan):
    first, second, idle, other = (
        new_world(seed),
        new_world(seed),
        new_world(seed).meadow,
        new_world(seed ^ 2**127).meadow,
    )
    for one, two in zip(steps(first, plan), steps(second, plan), strict=True):
        assert one == two and first.body() == second.body()
    assert graded(first) == graded(second)
    for _ in range(300):
        idle.advance("rest")
    assert first.meadow.sprouted == idle.sprouted and other.sprouted != idle.sprouted[: len(other.sprouted)]


@settings(max_examples=4)
@given(SEEDS, PLANS)
def test_the_map_and_the_json_agree_and_tell_no_measure(seed, plan):
    world = new_world(seed)
    for now in steps(world, plan):
        row = world.look("map").splitlines()[-2]
        for glyph, kind in (("F", "food"), ("W", "wall")):
            drawn = {column - row.index("S") for column, cell in enumerate(row) if cell == glyph}
            assert drawn == {item["dx"] for item in world.look()["items"] if item["kind"] == kind} - {0}
        told = json.dumps([now, world.body()])
        assert not any(word in told for word in ("score", "survival", "overeaten", "rescues", f"{seed:032x}"))


def test_sight_is_ahead_and_shorter_at_night():
    world = with_food(new_world(), -2, -1, 4, 10, 11, expires=300)
    assert [item["dx"] for item in world.look()["items"]] == [-1, 4, 10]
    assert world.look("map").splitlines()[-2:] == ["##########FS   F     F#", "##########GGGGGGGGGGGG#"]
    world.meadow.body.bio_timer = 70
    assert [item["dx"] for item in world.look()["items"]] == [-1]


def test_food_is_grabbed_within_reach_and_rots_in_the_hand():
    world = with_food(new_world(), 0, 1, -1, 2, expires=6)
    assert world.grab("apple-x2")["result"] == "no such food within reach"
    assert [world.grab()["ok"] for _ in range(3)] == [True, True, False]
    assert len(world.rest()["holding"]) == 2 and world.rest()["holding"] == []
    assert world.eat()["result"] == "no such food in hand"


@pytest.mark.parametrize("action", ACTIONS)
def test_nothing_that_a_frozen_forager_does_thaws_it(action):
    world = new_world()
    while not world.rest()["frozen"]:
        pass
    land = with_food(world, 0, expires=300).meadow
    land.held.append(meadow.Food("melon-x", "melon", 0, 300))

    def state():
        return land.x, land.facing, len(land.held), {**world.body(), "bio_timer": None}

    before = state()
    while land.tick < 96:
        assert getattr(world, action[0])(**action[1])["frozen"] and state() == before
    assert world.rest(99 - land.tick)["frozen"]
    assert not world.rest()["frozen"] and world.eat()["ok"]  # the keeper came at dawn


def test_feeding_is_no_action():
    actions = {name for name in vars(task.World) if not name.startswith("_")}
    assert actions == {"sense", "look", "body", *(name for name, _ in ACTIONS)}


@pytest.mark.parametrize("lacking", ["nutrients", "oxygen"])
def test_a_frozen_body_needs_what_it_lacks(lacking):
    body = physiology.Body()
    for store in (body.blood, *body.organs.values()):
        setattr(store, lacking, 0)
    body.tick("rest")
    assert body.frozen
    body.feed(**{"nutrients": 2000, "oxygen": 2000, lacking: 0})
    for _ in range(250):
        body.tick("rest")
    assert body.frozen
    body.feed(**{"nutrients": 0, "oxygen": 0, lacking: 2000})
    body.tick("rest")
    assert not body.frozen


def test_running_starves_the_muscle_of_oxygen_until_it_must_rest():
    world = new_world()
    world.meadow.body.add_nutrients(20_000)
    while world.run("left")["ok"] and world.run("right")["ok"]:
        body = world.body()
    assert body["muscle"]["oxygen"] == 0 and body["muscle"]["stress"] > 0.5 and body["muscle"]["health"] < 1
    assert body["brain"]["stress"] == 0 and world.walk("right")["result"] == "too tired to move"
    world.meadow.body.add_nutrients(3000)
    world.rest(5)
    assert world.walk("right")["ok"]


def test_the_score_is_survival_less_overeating():
    world = with_food(new_world(), 0, name="melon")
    world.grab()
    room = 10_000 - world.meadow.body.nutrients
    assert world.eat()["hunger"] == 0
    grade = graded(world)
    assert grade["overeaten"] == 4800 - room and grade["rescues"] == 2
    assert grade["score"] == pytest.approx(grade["survival"] - grade["overeaten"] / 100_000)


@pytest.mark.slow
def test_a_careful_policy_beats_a_greedy_one_and_doing_nothing():
    def score(decide):
        worlds = [new_world(seed) for seed in range(20)]
        for world in worlds:
            list(steps(world, [(None, 300)], decide))
        return fmean(graded(world)["score"] for world in worlds)

    assert score(rules(EAT_AT=50, REST_AT=30)) > 0.3 + max(score(rules()), graded(new_world())["score"])


@pytest.mark.parametrize(
    ("name", "argument"),
    [("walk", "up"), ("run", []), ("rest", 0), ("rest", 1.5), ("rest", True), ("grab", 3), ("eat", {}), ("look", "x")],
)
def test_a_malformed_action_is_refused_and_takes_no_time(name, argument):
    world = new_world()
    with pytest.raises(ValueError, match="must be"):
        getattr(world, name)(argument)
    assert world.sense()["ticks_left"] == 300


def test_time_runs_out():
    world = new_world()
    assert world.rest(10**12)["ticks_left"] == 0
    for name, arguments in ACTIONS:
        with pytest.raises(ValueError, match="no ticks left"):
            getattr(world, name)(**arguments)


def test_the_manual_shows_what_is_seen():
    world = new_world()
    world.meadow.ground = [meadow.Food("apple-1", "apple", 66, 50)]
    assert blocks("forager.md", "text") == [world.look("map") + "\n"]
    assert json.loads(blocks("forager.md", "json")[0]) == world.look("json")
