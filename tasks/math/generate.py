"""Writes problems.jsonl and corpus.jsonl beside this file. Each kind gives a problem, its working and its answer."""

import argparse
import json
import math
from fractions import Fraction
from pathlib import Path
from random import Random

Solved = tuple[str, str, int | str]
THINGS = ["apples", "bolts", "candles", "stamps", "marbles", "pencils", "tiles", "buttons", "lemons", "tickets"]
PLACES = ["shop", "school", "market", "workshop", "library", "museum", "farm", "hotel"]
HOLDERS = ["boxes", "bags", "crates", "jars", "baskets", "trays"]


def latex(number: Fraction) -> str:
    return str(number) if number.denominator == 1 else rf"\frac{{{number.numerator}}}{{{number.denominator}}}"


def stock(r: Random) -> Solved:
    had, sold, came, things = r.randint(30, 90), r.randint(2, 29), r.randint(2, 40), r.choice(THINGS)
    problem = f"A {r.choice(PLACES)} has {had} {things}, loses {sold} and gets {came}. How many {things} has it now?"
    return problem, f"{had} - {sold} = {had - sold}. {had - sold} + {came} = {had - sold + came}.", had - sold + came


def packing(r: Random) -> Solved:
    count, each, loose, things = r.randint(2, 12), r.randint(2, 12), r.randint(2, 20), r.choice(THINGS)
    problem = f"{count} {r.choice(HOLDERS)} hold {each} {things} each, and {loose} {things} are loose. How many in all?"
    full = count * each
    return problem, f"{count} * {each} = {full}. {full} + {loose} = {full + loose}.", full + loose


def sharing(r: Random) -> Solved:
    count, each, holders = r.randint(2, 12), r.randint(2, 15), r.choice(HOLDERS)
    problem = f"{count * each} {r.choice(THINGS)} go evenly into {count} {holders}. How many are in each?"
    return problem, f"{count * each} / {count} = {each}.", each


def discount(r: Random) -> Solved:
    price, share = 20 * r.randint(1, 30), 5 * r.randint(1, 15)
    cut = price * share // 100
    problem = f"A {r.choice(PLACES)} takes {share}% off {r.choice(THINGS)} that cost {price}. What is the new price?"
    return problem, f"{price} * {share} / 100 = {cut}. {price} - {cut} = {price - cut}.", price - cut


def equation(r: Random) -> Solved:
    x, a, b, name = r.randint(-9, 15), r.randint(2, 9), r.randint(1, 30), r.choice("xynt")
    working = f"{a}{name} = {a * x + b} - {b} = {a * x}. {name} = {a * x} / {a} = {x}."
    return f"Solve ${a}{name} + {b} = {a * x + b}$.", working, x


def fractions(r: Random) -> Solved:
    one, other = (Fraction(r.randint(1, under - 1), under) for under in r.sample(range(2, 13), 2))
    under = math.lcm(one.denominator, other.denominator)
    working = (
        f"Over {under}, the numerators are {one * under} and {other * under}, with the sum {(one + other) * under}."
    )
    return f"Add ${latex(one)}$ and ${latex(other)}$.", working, latex(one + other)


def mean(r: Random) -> Solved:
    values = [r.randint(1, 40) for _ in range(r.choice([3, 4, 5]))]
    working = f"The sum is {sum(values)}, and there are {len(values)} numbers."
    return f"Find the mean of {', '.join(map(str, values))}.", working, latex(Fraction(sum(values), len(values)))


def chance(r: Random) -> Solved:
    (red, blue), things = r.sample(range(2, 20), 2), r.choice(THINGS)
    problem = f"Of {red} red and {blue} blue {things}, one is drawn. How likely is red?"
    return problem, f"There are {red + blue} {things}, and {red} are red.", latex(Fraction(red, red + blue))


def divisor(r: Random) -> Solved:
    factor = r.randint(2, 14)
    a, b = (factor * n for n in r.sample(range(2, 14), 2))
    both = math.gcd(a, b)
    return f"Find $\\gcd({a}, {b})$.", f"{a} = {both} * {a // both} and {b} = {both} * {b // both}.", both


def sequence(r: Random) -> Solved:
    first, step, place = r.randint(1, 30), r.randint(2, 12), r.randint(5, 20)
    last = first + (place - 1) * step
    problem = f"What is term {place} of {first}, {first + step}, {first + 2 * step}, ...?"
    return problem, f"The step is {step}. {first} + {place - 1} * {step} = {last}.", last


def product(r: Random) -> Solved:
    a, b, x = r.randint(1, 12), r.randint(1, 12), r.choice("xynt")
    working = f"{a} + {b} = {a + b} and {a} * {b} = {a * b}."
    return f"Expand $({x} + {a})({x} + {b})$.", working, f"{x}^2 + {a + b}{x} + {a * b}"


def root(r: Random) -> Solved:
    outside, inside = r.randint(2, 15), r.choice([2, 3, 5, 6, 7, 10, 11, 13])
    whole = outside**2 * inside
    return rf"Simplify $\sqrt{{{whole}}}$.", f"{whole} = {outside}^2 * {inside}.", rf"{outside}\sqrt{{{inside}}}"


KINDS = [stock, packing, sharing, discount, equation, fractions, mean, chance, divisor, sequence, product, root]


def generate(seed: int, count: int) -> list[dict[str, str]]:
    r, rows = Random(seed), dict[str, dict[str, str]]()
    while len(rows) < count:
        problem, working, answer = r.choice(KINDS)(r)
        rows[problem] = {"problem": problem, "answer": str(answer), "solution": f"{working}\n#### {answer}"}
    return list(rows.values())


def write(name: str, rows: list[dict[str, str]], columns: list[str]) -> None:
    lines = (json.dumps({column: row[column] for column in columns}) + "\n" for row in rows)
    Path(__file__).with_name(name).write_text("".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--problems", type=int, default=160)
    parser.add_argument("--corpus", type=int, default=400)
    options = parser.parse_args()
    made = generate(options.seed, options.problems + options.corpus)
    write("problems.jsonl", made[: options.problems], ["problem", "answer"])
    write("corpus.jsonl", made[options.problems :], ["problem", "solution"])
