"""The steps of Secret and Traffic Junction, over many copies at once.

Each copy draws from a generator of its own, so an episode does not depend on the batch it is in.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])
Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Generators = NDArray[np.uint64]

GAS, BRAKE = 0, 1
COLLISION_COST = 10.0
WAITING_COST = 0.01
ROUTE, PLACE, AGE, BRAKED = range(4)
"""The fields of a car."""
COLLISIONS, ARRIVED, THROUGH = range(3)
"""The fields of a junction's counts."""


def _compiled(function: F) -> F:
    return cast(F, numba.njit(cache=True, nogil=True)(function))


@_compiled
def draw(generators: Generators, copy: int) -> float:
    """SplitMix64 (Steele et al. 2014), as a number from 0 to below 1."""
    generators[copy] += np.uint64(0x9E3779B97F4A7C15)
    bits = generators[copy]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@_compiled
def deal_secrets(generators: Generators, knowers: Ints, secrets: Ints, seen: Floats) -> None:
    seen[:] = 0
    for copy in range(len(seen)):
        knowers[copy] = int(draw(generators, copy) * seen.shape[1])
        secrets[copy] = int(draw(generators, copy) * seen.shape[2])
        seen[copy, knowers[copy], secrets[copy]] = 1


@_compiled
def mark_guesses(
    actions: Ints, knowers: Ints, secrets: Ints, rewards: Floats, right: Ints, earned: Ints
) -> None:
    for copy in range(len(actions)):
        for agent in range(actions.shape[1]):
            is_right = actions[copy, agent] == secrets[copy]
            rewards[copy, agent] = is_right
            earned[copy] += is_right
            right[copy] += is_right and agent != knowers[copy]


@_compiled
def move_cars(actions: Ints, routes: Ints, cars: Ints, present: Flags, counts: Ints) -> None:
    """`routes[r]` lists cells, and ends in -1."""
    for copy in range(len(cars)):
        for car in range(cars.shape[1]):
            if present[copy, car]:
                brakes = actions[copy, car] == BRAKE
                cars[copy, car, AGE] += 1
                cars[copy, car, BRAKED] = brakes
                cars[copy, car, PLACE] += not brakes
                if routes[cars[copy, car, ROUTE], cars[copy, car, PLACE]] < 0:
                    present[copy, car] = False
                    counts[copy, THROUGH] += 1


@_compiled
def admit_cars(
    generators: Generators,
    rate: float,
    entries: int,
    turns: int,
    cars: Ints,
    present: Flags,
    first: Flags,
    counts: Ints,
) -> None:
    """A car arrives whether or not its entry is clear, if one of the agents is free to drive it."""
    first[:] = False
    for copy in range(len(cars)):
        for entry in range(entries):
            chance = draw(generators, copy)
            if chance >= rate:
                continue
            for car in range(cars.shape[1]):
                if not present[copy, car]:
                    present[copy, car] = first[copy, car] = True
                    cars[copy, car] = 0
                    cars[copy, car, ROUTE] = entry * turns + int(chance / rate * turns)
                    counts[copy, ARRIVED] += 1
                    break


@_compiled
def judge_cars(
    routes: Ints,
    cars: Ints,
    present: Flags,
    counts: Ints,
    seen: Floats,
    rewards: Floats,
    earned: NDArray[np.float64],
) -> None:
    """A car sees whether it braked, how many others share its cell, its route and its cell."""
    cells = np.empty(cars.shape[1], np.int64)
    seen[:] = 0
    rewards[:] = 0
    for copy in range(len(cars)):
        for car in range(len(cells)):
            cell = routes[cars[copy, car, ROUTE], cars[copy, car, PLACE]]
            cells[car] = cell if present[copy, car] else -1
        for car in range(len(cells)):
            if present[copy, car]:
                others = -1
                for cell in cells:
                    others += cell == cells[car]
                counts[copy, COLLISIONS] += others > 0
                cost = WAITING_COST * cars[copy, car, AGE] + COLLISION_COST * (others > 0)
                rewards[copy, car] = -cost
                earned[copy] -= cost
                seen[copy, car, 0] = cars[copy, car, BRAKED]
                seen[copy, car, 1] = others
                seen[copy, car, 2 + cars[copy, car, ROUTE]] = 1
                seen[copy, car, 2 + len(routes) + cells[car]] = 1
