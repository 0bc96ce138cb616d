"""Finding a person's policy by asking "this or that?", with a proof of the regret that is left.

Each answer cuts the polytope of weights that the person may have. A policy's regret is convex in
the weights, so it peaks at a vertex. Each question sets the best policy at the polytope's centre
against the rival that is fewest standard deviations behind it, so either answer is possible.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, frozen
from morl_envs.planning.fronts.corners import best_points, natural_scale, on_simplex
from morl_envs.planning.fronts.front import Front

_MOST_VERTICES = 20_000
_TIE = 1e-11


@dataclass(frozen=True, eq=False)
class Elicited:
    """The answer of `elicit`.

    Attributes:
        index: the policy of the front to take.
        regret: the most that it loses against the model's best policy, for any weights on the
            simplex that fit the answers. It includes the front's own gap.
        questions: how many were answered.
        weights: (d,), one preference that fits the answers.
    """

    index: int
    regret: float
    questions: int
    weights: Floats


class _Polytope(NamedTuple):
    """Vertices (n, d), the facets (n, m) that each lies on, and the answers taken as mistakes."""

    vertices: Floats
    facets: Bools
    mistakes: int


def elicit(
    front: Front,
    prefers: Callable[[Floats, Floats], bool],
    *,
    epsilon: float = 0.0,
    max_questions: int | None = None,
    mistakes: int = 0,
) -> Elicited:
    """Ask which of two returns is better until the regret is proven small.

    The person is taken to value a return by a weighted sum. Whatever they answer, some weights fit
    and the questions end. With many objectives they end early, with the regret reached, once the
    weights that fit have more than 20,000 vertices.

    Args:
        front: the policies to choose from.
        prefers: `prefers(a, b)` is true if return `a` is at least as good as `b`. Both are rows of
            `front.returns`. It may raise `StopIteration` to end with the regret reached so far.
        epsilon: the regret that is small enough, in the rewards' own units.
        max_questions: the most to ask.
        mistakes: how many answers may be wrong. The regret then holds for all weights that fit
            the rest, and proving it takes more questions, some of them twice.

    Returns:
        The policy's index, its proven regret, and the number of questions.

    Raises:
        TypeError: `front` is no `Front`, or `prefers` does not give True or False.
    """
    if not isinstance(front, Front):
        raise TypeError(
            f"front must be a Front, not {type(front).__name__}; use coverage_set(model)"
        )
    if not callable(prefers):
        raise TypeError(f"prefers must be a function of two returns, not {prefers!r}")
    epsilon = checks.number("epsilon", epsilon, 0)
    mistakes = checks.whole_number("mistakes", mistakes, 0)
    if max_questions is not None:
        max_questions = checks.whole_number("max_questions", max_questions, 0)

    # The geometry is in units in which every objective has a range of about 1.
    points = front.returns * front.signs
    scale, d = natural_scale(points), points.shape[1]
    points = (points - points.max(axis=0)) / scale
    possible, questions = [_Polytope(np.eye(d), ~np.eye(d, dtype=np.bool_), 0)], 0
    while True:
        vertices = np.vstack([polytope.vertices for polytope in possible])
        leader, rival = _closest_call(points, vertices)
        choice, regret = (leader, 0.0) if rival < 0 else _least_regret(points, vertices, scale)
        settled = rival < 0 or regret + front.gap <= epsilon
        if settled or questions == max_questions or len(vertices) > _MOST_VERTICES:
            break
        try:
            answer = prefers(front.returns[leader].copy(), front.returns[rival].copy())
        except StopIteration:
            break
        if not isinstance(answer, bool | np.bool_ | int) or answer not in (0, 1):
            raise TypeError(f"prefers must return True or False, not {answer!r}")
        lead = (points[leader] - points[rival]) * (1 if answer else -1)
        possible, questions = _after(possible, lead, mistakes), questions + 1

    fewest = min(possible, key=lambda polytope: polytope.mistakes)
    weights = on_simplex(fewest.vertices.mean(axis=0) / scale)
    return Elicited(choice, regret + front.gap, questions, frozen(weights))


def _closest_call(points: Floats, vertices: Floats) -> tuple[int, int]:
    """The best point at the vertices' centre, and its likeliest rival, or -1 if none can win."""
    centre = vertices.mean(axis=0)
    leader = int((points @ centre).argmax())
    leads = points - points[leader]
    rivals = np.flatnonzero(best_points(vertices, leads)[1] > _TIE)
    if not len(rivals):
        return leader, -1
    leads = leads[rivals]
    spread = np.sqrt(((leads @ np.cov(vertices.T)) * leads).sum(axis=1).clip(_TIE**2))
    return leader, int(rivals[(leads @ centre / spread).argmax()])


def _least_regret(points: Floats, vertices: Floats, scale: Floats) -> tuple[int, float]:
    """The point of least worst regret, and that regret in the rewards' own units."""
    # The regret of p at vertex w is (best value at w, -w)·(1, p), once w is on the user's simplex.
    cases = np.column_stack([best_points(points, vertices)[1], -vertices])
    cases /= (vertices / scale).sum(axis=1, keepdims=True)
    regrets = best_points(cases, np.column_stack([np.ones(len(points)), points]))[1]
    return int(regrets.argmin()), max(float(regrets.min()), 0.0)


def _after(possible: list[_Polytope], lead: Floats, mistakes: int) -> list[_Polytope]:
    """The weights that are left once an answer has said that w·lead ≥ 0."""
    left = []
    for polytope in possible:
        heights = polytope.vertices @ lead
        if heights.max() >= -_TIE:
            left.append(_cut(polytope, heights))
        if heights.min() < -_TIE and polytope.mistakes < mistakes:
            left.append(_cut(polytope._replace(mistakes=polytope.mistakes + 1), -heights))
    return left


def _cut(polytope: _Polytope, heights: Floats) -> _Polytope:
    """The part where a linear function is at least 0, by the double description method."""
    vertices, facets, d = polytope.vertices, polytope.facets, polytope.vertices.shape[1]
    above, below = np.flatnonzero(heights > _TIE), np.flatnonzero(heights < -_TIE)
    if not len(below):
        return polytope
    counts = facets.astype(np.float32)
    i, j = np.nonzero(counts[above] @ counts[below].T >= d - 2)
    i, j = above[i], below[j]
    # Two vertices span an edge unless a third lies on all the facets that they share. That cannot
    # be where one of the two lies on no more facets than it must.
    shared, edge = facets[i] & facets[j], np.ones(len(i), np.bool_)
    crowded = facets.sum(axis=1) > d - 1
    for pair in np.flatnonzero(crowded[i] & crowded[j]):
        edge[pair] = facets[:, shared[pair]].all(axis=1).sum() == 2
    i, j, kept = i[edge], j[edge], heights >= -_TIE
    crossings = on_simplex(heights[i, None] * vertices[j] - heights[j, None] * vertices[i])
    on_cut = np.append(heights[kept] <= _TIE, np.ones(len(i), np.bool_))
    facets = np.column_stack([np.vstack([facets[kept], shared[edge]]), on_cut])
    return _Polytope(np.vstack([vertices[kept], crossings]), facets, polytope.mistakes)
