"""Driving in traffic, after Wu, Braverman and Yang's motivation. Its parameters are invented."""

from functools import cached_property

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs.envs.building import Labels, generator, model_of_grid, require_room
from morl_envs.envs.drawing import CAR, DASH, FLAG, Board, Picture
from morl_envs.envs.suite_env import SuiteEnv
from morl_envs.model.momdp import MOMDP

_ROADS = ("street", "avenue", "highway")
_SPEED_LIMIT = np.array([50.0, 70.0, 110.0])
_PACES = ("gentle", "normal", "brisk")
_SHARE_OF_LIMIT = np.array([0.6, 0.8, 1.0])
_TRAFFIC = ("light", "heavy")
_SHARE_IN_TRAFFIC = np.array([1.0, 0.6])
_NEAR_MISS_CHANCE = np.array([[0.005, 0.015, 0.05], [0.02, 0.08, 0.25]])
"""By traffic and pace."""
_TRAFFIC_PERSISTS = 0.6

_SEGMENT_KM = 2.0
_ROLLING_KWH_PER_KM = 0.05
_DRAG_KWH_PER_KM_AT_100 = 0.1
_KINETIC_KWH_AT_100 = 0.2
_CABIN_KW = 1.0
_NEAR_MISS_MINUTES = 0.5
_NEAR_MISS_DISCOMFORT = 1.0
_DISCOMFORT_OF_PACE = np.array([0.0, 0.1, 0.4])
_DISCOMFORT_OF_CHANGE = 0.3

_PASSENGER_FOCUS = 4.0

_ROAD_COLOURS = np.array([(150, 145, 140), (110, 110, 115), (65, 70, 80)])
_PACE_COLOURS = ((90, 200, 120), (255, 210, 60), (240, 80, 60))


def _generate_route(n_segments: int, seed: int) -> Ints:
    """The road of each segment, with the three kinds about equally often."""
    return generator(seed).permutation(np.arange(n_segments) % len(_ROADS))


def picky_passengers(
    n_segments: int = 5,
    *,
    congestion: float = 0.4,
    horizon: int | None = None,
    gamma: float = 1.0,
    seed: int = 0,
) -> MOMDP:
    """Choose a pace for each 2 km segment of a generated route, having seen its traffic.

    A state is the segment, its traffic and the last pace. The objectives are minutes, discomfort,
    kWh and near misses, each negated. A near miss is a hard stop, which costs on all four.

    Args:
        congestion: the share of segments whose traffic is heavy, on average.
        horizon: by default, the whole route.
    """
    n_segments = checks.whole_number("n_segments", n_segments)
    congestion = checks.number("congestion", congestion, 0, 1)
    shape = (n_segments + 1, len(_TRAFFIC), len(_PACES))
    n_states = shape[0] * shape[1] * shape[2]
    require_room(n_states, len(_PACES), 4, 4 * 4, "lower n_segments")
    route = _generate_route(n_segments, seed)

    # Axes: state, pace, outcome. An outcome is the next traffic and whether there is a near miss.
    segment, traffic, last_pace = np.unravel_index(np.arange(n_states)[:, None, None], shape)
    pace = np.arange(len(_PACES))[:, None]
    next_traffic, near_miss = np.divmod(np.arange(4), 2)
    usual = np.array([1 - congestion, congestion])
    persisting = _TRAFFIC_PERSISTS * (next_traffic == traffic)
    traffic_chance = persisting + (1 - _TRAFFIC_PERSISTS) * usual[next_traffic]
    risk = _NEAR_MISS_CHANCE[traffic, pace]

    top_speed = _SPEED_LIMIT[route.take(segment, mode="clip")] * _SHARE_IN_TRAFFIC[traffic]
    speed = top_speed * _SHARE_OF_LIMIT[pace]
    minutes = 60 * _SEGMENT_KM / speed + _NEAR_MISS_MINUTES * near_miss
    discomfort = (
        _DISCOMFORT_OF_PACE[pace]
        + _DISCOMFORT_OF_CHANGE * (pace - last_pace) ** 2
        + _NEAR_MISS_DISCOMFORT * near_miss
    )
    squared = (speed / 100) ** 2
    speeding_up = np.maximum(squared - (top_speed * _SHARE_OF_LIMIT[last_pace] / 100) ** 2, 0)
    energy = (
        _SEGMENT_KM * (_ROLLING_KWH_PER_KM + _DRAG_KWH_PER_KM_AT_100 * squared)
        + _KINETIC_KWH_AT_100 * (speeding_up + squared * near_miss)
        + _CABIN_KW * minutes / 60
    )
    initial = np.zeros(shape)
    initial[0, :, 0] = usual
    places = [*(f"segment {i + 1} ({_ROADS[road]})" for i, road in enumerate(route)), "arrived"]
    return model_of_grid(
        np.ravel_multi_index((segment + 1, next_traffic, pace), shape, mode="clip"),
        traffic_chance * np.where(near_miss, risk, 1 - risk),
        {"time": -minutes, "comfort": -discomfort, "energy": -energy, "safety": -near_miss},
        initial=initial.ravel(),
        terminal=segment.ravel() == n_segments,
        gamma=gamma,
        horizon=n_segments if horizon is None else horizon,
        states=Labels("{}, {} traffic, {} pace", places, _TRAFFIC, _PACES),
        actions=_PACES,
    )


def draw_passenger(rng: np.random.Generator) -> Floats:
    """A passenger who mostly cares for one of the four objectives, each equally often."""
    concentration = np.ones(4)
    concentration[rng.integers(4)] += _PASSENGER_FOCUS
    return rng.dirichlet(concentration)


class PickyPassengers(SuiteEnv):
    """Plays `picky_passengers`. Each reset brings a passenger, unless a preference is passed."""

    build = staticmethod(picky_passengers)
    draw_preference = staticmethod(draw_passenger)

    @cached_property
    def _route(self) -> Ints:
        return _generate_route(int(self._arguments["n_segments"]), self._arguments["seed"])

    def _sketch(self, state: int) -> list[str]:
        segment = state // (len(_TRAFFIC) * len(_PACES))
        return [" " * segment + "@", "".join(".-="[road] for road in self._route) + "|"]

    def _picture(self, state: int) -> Picture:
        end = len(self._route)
        segment, heavy, pace = np.unravel_index(state, (end + 1, len(_TRAFFIC), len(_PACES)))
        road = _ROAD_COLOURS[np.append(self._route, 0)]
        verge = np.tile((170, 205, 150), (end + 1, 1))
        board = Board([verge, road, road, verge])
        board.draw(DASH, (240, 240, 240), 1, np.arange(end + 1))
        board.draw(FLAG, (30, 30, 30), 0, end)
        if heavy and segment < end:
            board.draw(CAR, (215, 220, 235), 1, segment)
        board.draw(CAR, _PACE_COLOURS[pace], 2, segment)
        return board.picture
