"""The gap: the most that any policy which is optimal in the empirical model loses in truth.

It is a bound for every preference on the simplex. A front divides the simplex into cells, and on a
cell each bound here is convex in w, so it peaks at a corner. docs/certificate-proofs.md says why.

- Where the exact front is small, each cell has its own optimal actions: `_gap_of_policies`.
- Otherwise the optimal policy changes within a cell, and errors are added up along any policy that
  may be optimal somewhere in it: `_gap_of_errors`.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from morl_agents.certificates.confidence import END, Bound, ConfidenceSet
from morl_agents.certificates.kernels import Problem
from morl_agents.certificates.loss import cost_of_loss_bound, longest_episode, loss_bound
from morl_envs._support.arrays import Bools, Floats, Ints, row_sums
from morl_envs._support.errors import InfiniteReturnError
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.evaluation import state_returns
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.planners import graphs
from morl_envs.planning.solving import planner_for, solve

# These bound the time that a gap takes to some seconds. Less work only makes it wider.
_MOST_CORNERS, _WORK_FOR_CORNERS = 1_000, 5_000_000_000
_MOST_COARSE_CORNERS, _CORNERS_OF_A_GUESS = 150, 40
_WORK_FOR_LOSS_BOUNDS = 2_000_000_000
# A gap below this share of the distance from the worst policy to the best is not worth narrowing.
_NARROW_ENOUGH = 1e-4
_TIE = 1e-10


class Gap(NamedTuple):
    """A bound, and the corners at which it is about widest, each with its cell's policy."""

    value: float
    widest: Sequence[tuple[Floats, Ints]] = ()


class _Cell(NamedTuple):
    """A policy (steps, S), and its preferences by their corners (n, d).

    `among` (steps, S, A) has the actions of the other policies that may be served there.
    """

    policy: Ints
    corners: Floats
    among: Bools | None = None


class _Box(NamedTuple):
    """A cell's corners (n, d), with values (n, steps + 1, S) at each.

    Mixed as the corners are mixed, `least` and `most` enclose the empirical optimal values V̂*.
    """

    corners: Floats
    least: Floats
    most: Floats


class GapFinder:
    """Bounds the loss over the simplex, for the policies of a confidence set's empirical model."""

    def __init__(self, confidence: ConfidenceSet) -> None:
        self._confidence = confidence.within_space()
        self._model = model = confidence.model
        sweeps = model.horizon or min(15 / max(1 - model.gamma, 1e-9), 2000)
        affordable = _WORK_FOR_CORNERS // (confidence.sweep_work * sweeps)
        self._most_corners = int(min(_MOST_CORNERS, affordable))
        self._most_losses = _WORK_FOR_LOSS_BOUNDS // cost_of_loss_bound(confidence)
        self._has_corners = self._most_corners > 2 * model.n_objectives
        axes = np.diag(model.signs)
        self._best, self._worst = (
            [self._confidence.upper(sign * w) for w in axes] for sign in (1, -1)
        )
        self._best_values = {w.tobytes(): b.value for w, b in zip(axes, self._best, strict=True)}
        self.at_stake = max(a.value + b.value for a, b in zip(self._best, self._worst, strict=True))
        """No policy at all can lose more than this."""

    def of_optimal_policies(self) -> Gap:
        """The gap of every policy that is empirically optimal for the w that it serves."""
        model, gap = self._model, Gap(self._of_any_policy)
        if gap.value <= _NARROW_ENOUGH * self.at_stake or not self._has_corners:
            return gap
        cells: list[_Cell] = []
        front = search_front(model, 0.0, 2 * self._most_corners)
        if front.complete and (corners := self._corners_if_few(front)):
            cells = list(map(self._optimal_cell, front.weights, corners))
        n_corners, coarse = sum(len(cell.corners) for cell in cells), Gap(np.inf)
        if not cells or n_corners > self._most_losses >= _MOST_COARSE_CORNERS:
            coarse = self._gap_of_coarse_cells()
        exact = self._gap_of_policies(cells, coarse.value) if cells else Gap(np.inf)
        gap = min(gap, exact, coarse, key=lambda gap: gap.value)
        return gap._replace(widest=gap.widest or coarse.widest or exact.widest)

    def guess(self) -> Gap:
        """About what `of_optimal_policies` will give, from a few of them. It is no bound."""
        if not self._has_corners:
            return Gap(0.0)
        front = search_front(
            self._model, 0.0, min(self._most_corners // 4, _CORNERS_OF_A_GUESS) + 1
        )
        if (corners := self._corners_if_few(front)) is None:
            return Gap(0.0)
        gap = self._gap_of_policies(list(map(_Cell, map(np.atleast_2d, front.policies), corners)))
        return gap._replace(value=max(gap.value - front.gap, 0.0))

    def of_listed_policies(self, front: Front) -> float:
        """The gap of a coarser front's own policies, each for the preferences that it serves."""
        gap = min(self._of_any_policy + front.gap, self.at_stake)
        if self._of_any_policy <= _NARROW_ENOUGH * self.at_stake or front.kind != "coverage":
            return gap
        if corners := self._corners_if_few(front):
            cells = map(_Cell, map(np.atleast_2d, front.policies), corners)
            return min(gap, self._gap_of_policies(list(cells)).value)
        return gap

    def _corners_if_few(self, front: Front) -> list[Floats] | None:
        corners = front.regions()
        is_few = sum(map(len, corners)) <= self._most_corners * self._model.n_objectives
        return corners if is_few else None

    def _optimal_cell(self, centre: Floats, corners: Floats) -> _Cell:
        """The cell with every policy that is optimal inside it, whatever it does with a tie.

        Such policies differ only in tied actions, and in the states that none of them reaches.
        """
        model, allowed = self._model, self._confidence.rows.allowed
        policy = np.atleast_2d(solve(model, centre, tolerance=0).policy)
        if model.horizon is None and model.gamma == 1:
            # Here a tied action may only put off the reward for ever, and no planner picks it.
            is_optimal = policy[..., None] == np.arange(model.n_actions)
        else:
            values = _returns_by_state(model, policy) @ (centre * model.signs)
            q = _action_values(model, centre * model.signs, values)
            is_optimal = model.allowed & (q >= values[:-1, :, None] - _TIE * np.abs(values).max())
        reached = _reached(model, is_optimal) & self._confidence.live
        return _Cell(policy, corners, np.where(reached[..., None], is_optimal, allowed))

    def _gap_of_policies(self, cells: list[_Cell], to_beat: float = np.inf) -> Gap:
        """The widest interval at any corner of any cell, narrowed by `loss_bound`.

        Narrowing stops once the result cannot fall below `to_beat`, a gap found in another way.
        """
        confidence, signs = self._confidence, self._model.signs
        widths: list[tuple[float, Floats, _Cell]] = []
        for cell in cells:
            for w in cell.corners * signs:
                worst = confidence.upper(
                    -w, cell.policy if cell.among is None else None, cell.among
                )
                widths.append((self._best_value(w) + worst.value, w, cell))
        widths.sort(key=lambda entry: -entry[0])

        # A loss is never above its width, so the narrower intervals need no closer look.
        losses: list[tuple[float, Floats, Ints]] = []
        # The first interval that there is no time to narrow is a floor under the result.
        largest = widths[int(self._most_losses)][0] if len(widths) > self._most_losses else 0.0
        for width, w, cell in widths:
            loss = width
            if largest < min(width, to_beat):
                bonus = None if cell.among is None else np.where(cell.among, 0.0, -np.inf)
                loss = min(width, self._loss_in(cell.policy, w, bonus))
            losses.append((loss, w * signs, cell.policy))
            largest = max(largest, loss)
        return _largest(losses)

    @cached_property
    def _of_any_policy(self) -> float:
        """The gap with the simplex as one cell, and values anywhere from the worst to the best."""
        axes = np.eye(self._model.n_objectives)
        try:
            least = np.array([-self._optimal_values(-w) for w in axes])
            most = np.array([self._optimal_values(w) for w in axes])
        except InfiniteReturnError:
            return self.at_stake
        return min(self.at_stake, float(self._gap_of_errors(_Box(axes, least, most)).max()))

    def _gap_of_coarse_cells(self) -> Gap:
        """The largest sum of errors in any cell of a coarse front, narrowed by `loss_bound`."""
        model = self._model
        front = search_front(model, 0.0, min(self._most_corners // 4 + 1, _MOST_COARSE_CORNERS))
        if (regions := self._corners_if_few(front)) is None:
            return Gap(np.inf)
        distinct = {w.tobytes(): w for corners in regions for w in corners}
        optimal = {key: self._optimal_values(w) for key, w in distinct.items()}
        cells = []
        for centre, corners in zip(front.weights, regions, strict=True):
            policy = np.atleast_2d(solve(model, centre, tolerance=0).policy)
            least = np.moveaxis(_returns_by_state(model, policy) @ (corners * model.signs).T, 2, 0)
            box = _Box(corners, least, np.array([optimal[w.tobytes()] for w in corners]))
            cells.append((self._gap_of_errors(box), policy, box))
        cells.sort(key=lambda cell: -cell[0].max())

        can_narrow = model.horizon is not None or model.gamma < 1
        losses: list[tuple[float, Floats, Ints]] = []
        largest = 0.0
        for gaps, policy, box in cells:
            is_affordable = len(losses) + len(gaps) <= self._most_losses
            if can_narrow and is_affordable and largest < gaps.max() < np.inf:
                # Each of the two is convex on the cell, and their minimum at each corner is not.
                gaps = min(gaps, self._losses_near(policy, box), key=np.max)
            losses += [(gap, w, policy) for gap, w in zip(gaps, box.corners, strict=True)]
            largest = max(largest, gaps.max())
        return _largest(losses)

    def _losses_near(self, policy: Ints, box: _Box) -> Floats:
        """(n,): at each corner, what the optimal policies lose, by way of the cell's own policy.

        In the empirical model they are no worse than it. So in truth they lose to it no more than
        the errors in its advantages, and a little for those in the transitions.
        """
        model, losses = self._model, []
        is_ruled_out = ~model.allowed | (self._shortfall(box) > 0)
        for w, least, most in zip(*box, strict=True):
            # After an unseen outcome they may play anything, and so lose all that is at stake.
            at_stake = (_mixed(w, self._best) + _mixed(w, self._worst))[:, -1:]
            unseen = at_stake * self._confidence.rows.missing
            advantages = _action_values(model, w * model.signs, least) - least[:-1, :, None]
            behind = np.pad((most - least)[1:].clip(min=0), [(0, 0), (0, 2)])
            errors = (self._confidence.deviations @ behind.T).T[:, :-1]
            moves = np.where(self._untried, behind.max(), errors)
            bonus = advantages + model.gamma * (moves + unseen[1:, :-1]).reshape(advantages.shape)
            bonus[is_ruled_out] = -np.inf
            losses.append(self._loss_in(policy, w * model.signs, bonus) + unseen[0, -1])
        return np.array(losses)

    def _loss_in(self, policy: Ints, w: Floats, bonus: Floats | None) -> float:
        """What a cell's policy loses to the best, plus what the cell's others can lose to it."""
        loss = loss_bound(self._confidence, w, policy)
        return loss if bonus is None else loss + loss_bound(self._confidence, -w, policy, bonus)

    def _gap_of_errors(self, box: _Box) -> Floats:
        """(n,): at each corner, the most by which V* exceeds V̂*, plus that of V̂* over V^π."""
        if not (np.isfinite(box.least).all() and np.isfinite(box.most).all()):
            return np.full(len(box.corners), np.inf)
        model, allowed, shortfall = self._model, self._model.allowed, self._shortfall(box)
        of_any = np.where(self._untried.reshape(allowed.shape), 0.0, shortfall)
        of_optimal = np.where(allowed & (shortfall == 0), 0.0, np.inf)
        least, most = box.least[:, 0] @ model.initial, box.most[:, 0] @ model.initial
        above = np.array([self._best_value(w) for w in box.corners * model.signs]) - least
        if (most - least).max() > above.max() / 4:  # Much of that is only the cell's coarseness.
            errors = [
                self._summed_errors(w, 1, low, high, of_any)
                for w, low, high in zip(*box, strict=True)
            ]
            above = min(above, np.array(errors), key=np.max)
        below = [
            self._summed_errors(w, -1, -high, -low, of_optimal)
            for w, low, high in zip(*box, strict=True)
        ]
        gaps: Floats = np.add(above, below)
        return gaps

    def _shortfall(self, box: _Box) -> Floats:
        """(steps, S, A): the least by which each action is short of optimal, in the cell."""
        leads = [
            _action_values(self._model, w * self._model.signs, high) - low[:-1, :, None]
            for w, low, high in zip(*box, strict=True)
        ]
        shortfall: Floats = -np.max(leads, axis=0) - _TIE * np.abs(box.most).max()
        return shortfall.clip(min=0)

    def _summed_errors(
        self, w: Floats, sign: int, low: Floats, high: Floats, penalty: Floats
    ) -> float:
        """The most that a true value exceeds a V between `low` and `high`, for weights `sign * w`.

        By the simulation lemma that is the expected sum, in the true model, of each step's error
        r - r̂ + γ (P - P̂) V, less its action's `penalty` (steps, S, A).
        """
        confidence, model = self._confidence, self._model
        signed, steps = sign * w * model.signs, model.horizon or 1
        bounds = self._best if sign > 0 else self._worst
        # (steps + 1, S + 2): the most that each state, the end and an unseen outcome are worth.
        true = _mixed(w, bounds)
        middle, radius = (np.pad(x / 2, [(0, 0), (0, 2)]) for x in (high + low, high - low))
        # An unseen outcome is charged in full: it may lead where no served policy has a plan.
        highest = middle[:, : model.n_states + confidence.rows.may_end].max(axis=1)
        middle[:, -1] = np.maximum(true[:, -1], highest)
        moves = confidence.best_cases(middle)
        moves += (confidence.deviations @ radius.T - confidence.chances @ middle.T).T
        paid = model.rewards.reshape(-1, model.allowed.size, len(w)) @ signed
        errors = confidence.rewards_for(signed) - paid + model.gamma * moves[1:, :-1]
        # A pair that was never tried may be wrong by everything, once.
        everything = np.repeat(true[:-1, :END] - low[:-1], model.n_actions, axis=1)
        errors = np.where(self._untried, everything, errors).clip(min=0)

        # Unseen outcomes have been charged for, so the sum runs over those that were seen. If none
        # of them is an ending, the iteration can stop as soon as all values fall alike.
        may_end = bool((confidence.rows.successor == model.n_states).any())
        no_mass = np.zeros(moves.shape[1])
        rows = confidence.rows._replace(missing=no_mass, closed=True, may_end=may_end)
        ceiling = np.array(2 * longest_episode(model) * errors.max() + 1e-300)
        problem = Problem(
            errors - penalty.reshape(steps, -1),
            np.full((1, model.n_states), -1),
            np.zeros(steps + 1 if model.horizon else 1),
            model.gamma,
            confidence.tolerance(w) * max(1 - model.gamma, 1e-4),
            bounds[0].problem.sweeps,
        )
        ceilings = np.full((steps + 1, 1), ceiling)
        if model.horizon:
            ceilings[-1] = 0.0
        summed = confidence.maximize(problem, ceilings, rows)
        if summed.values[0, :END].max() >= ceiling:  # With no discount, errors can add up for ever.
            return np.inf
        return float(summed.value + max(moves[0, -1], 0.0) + confidence.tolerance(w) / 100)

    @cached_property
    def _untried(self) -> Bools:
        rows = self._confidence.rows
        untried: Bools = row_sums(rows.offsets, rows.upper)[:-1] == 0
        return untried

    def _best_value(self, signed: Floats) -> float:
        """An upper bound on V*. Neighbouring cells share their corners, so it is remembered."""
        if (key := signed.tobytes()) not in self._best_values:
            self._best_values[key] = self._confidence.upper(signed).value
        return self._best_values[key] + 2 * self._confidence.tolerance(signed)

    def _optimal_values(self, w: Floats) -> Floats:
        """V̂* (steps + 1, S)."""
        policy = np.atleast_2d(solve(self._model, w, tolerance=0).policy)
        values: Floats = _returns_by_state(self._model, policy) @ (w * self._model.signs)
        return values


def _mixed(w: Floats, bounds: Sequence[Bound]) -> Floats:
    """The values of a bound for each axis, weighted by w. By convexity they are a bound for w."""
    return np.tensordot(w, [bound.values for bound in bounds], axes=1)


def _largest(losses: list[tuple[float, Floats, Ints]]) -> Gap:
    losses.sort(key=lambda entry: -entry[0])
    gap = float(losses[0][0])
    return Gap(gap, [(w, policy) for loss, w, policy in losses[:12] if loss > 0.7 * gap])


def _continuation(model: MOMDP) -> Any:
    """The chances (pairs, S) of going on to each state."""
    return planner_for(model).continuation[:-1]


def _returns_by_state(model: MOMDP, policy: Ints) -> Floats:
    """(steps + 1, S, d): a policy's empirical returns. With no horizon the two rows are equal."""
    if model.horizon is None:
        return np.stack([state_returns(model, policy[0])] * 2)
    rewards = model.rewards.reshape(-1, model.allowed.size, model.n_objectives)
    pairs, onward = np.arange(model.n_states) * model.n_actions + policy, _continuation(model)
    returns = np.zeros((model.horizon + 1, model.n_states, model.n_objectives))
    for step in reversed(range(model.horizon)):
        q = rewards[step % len(rewards)] + model.gamma * (onward @ returns[step + 1])
        returns[step] = q[pairs[step]] * ~model.terminal[:, None]
    return returns


def _action_values(model: MOMDP, signed: Floats, values: Floats) -> Floats:
    """Q̂ (steps, S, A) for signed weights, if `values` (steps + 1, S) follow the first step."""
    future = (_continuation(model) @ values[1:].T).T.reshape(-1, *model.allowed.shape)
    q: Floats = (model.rewards @ signed + model.gamma * future) * model.playable
    return q


def _reached(model: MOMDP, actions: Bools) -> Bools:
    """(steps, S): where the empirical model can lead from the start, by these actions."""
    if model.horizon is None:
        graph = graphs.state_graph(planner_for(model).continuation, actions[0])
        return graphs.reached_from(graph, model.initial > 0)[None]
    arrivals, reached = _continuation(model).T.tocsr(), [model.initial > 0]
    for taken in actions[:-1]:
        reached.append(arrivals @ (reached[-1][:, None] & taken).ravel() > 0)
    return np.array(reached)


def width_shares(confidence: ConfidenceSet, w: Floats, policy: Ints) -> Floats:
    """Each row's part in the width of an interval: how often it is visited, times its slack."""
    model, allowed = confidence.model, confidence.rows.allowed
    best, worst = confidence.upper(w * model.signs), confidence.upper(-w * model.signs, policy)
    reward_slack = np.ptp(confidence.rewards, axis=0) @ np.abs(w) / 2
    shares, arrivals = np.zeros(len(confidence.rows.missing)), confidence.chances[:-1, :END].T
    # An action whose bound is above the middle of the state's interval may yet turn out the best,
    # so it is visited in proportion to its lead. The policy's own bound has no such rivals.
    middle = (best.values - worst.values)[:-1, :END, None] / 2
    for (value, problem, values, actions), bar in ((best, middle), (worst, np.inf)):
        shares[-1] += value - model.initial @ values[0, :END]
        future = model.gamma * confidence.best_cases(values[1:])[:, :-1]
        slack = reward_slack + future - model.gamma * (confidence.chances @ values[1:].T).T[:, :-1]
        lead = (problem.rewards + future).reshape(-1, *allowed.shape) - bar
        choice = np.where(allowed, lead.clip(min=0), 0.0)
        choice += 1e-300 * (actions[..., None] == np.arange(model.n_actions))
        choice /= choice.sum(axis=2, keepdims=True)
        visits, mass = np.zeros(slack.shape), model.initial
        for step in range(model.horizon or min(200, int(5 / max(1 - model.gamma, 1e-9)))):
            taken = (mass[:, None] * choice[step % len(choice)]).ravel()
            visits[step % len(choice)] += taken
            mass = model.gamma * (arrivals @ taken)
        shares[:-1] += (visits * slack.clip(min=0)).sum(axis=0)
    return shares
