"""Lending to two groups, after Zhou, Chen and Gu's motivation. Its parameters are invented."""

from typing import NamedTuple

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs.envs.building import Labels, model_of_grid, require_room
from morl_envs.envs.suite_env import SuiteEnv
from morl_envs.model.momdp import MOMDP

_DECISIONS = ("decline", "approve", "raise", "lower")

# Money is in thousands, and rates are for a year.
_TOP_LIMIT = 10.0
_UTILISATION = 0.6
_MARGIN = 0.15
_LOSS_GIVEN_DEFAULT = 0.8
_SERVICING_COST = 0.1
_DEFAULT_RATE_OF_WORST_AND_BEST = (0.25, 0.02)
_EXTRA_RISK_AT_TOP_LIMIT = 0.5
_UPGRADE_WITH_CREDIT, _UPGRADE_WITHOUT = 0.3, 0.1
_DOWNGRADE = 0.1


class _Account(NamedTuple):
    """One customer's year, as arrays that broadcast to (grade * limit, decision, event)."""

    next_state: Ints
    probability: Floats
    profit: Floats
    loss: Floats
    false_decline: Floats
    limit: Floats


def credit_decisions(
    n_grades: int = 3,
    n_limits: int = 2,
    *,
    disparity: float = 0.5,
    horizon: int | None = None,
    gamma: float = 0.9,
) -> MOMDP:
    """A lender's yearly review of two customers, one of group A and one of group B.

    The pair is what lets fairness be a reward: it is minus the gap between their two limits, so
    favouring either group costs the same. At equal grade and limit both are equally risky.

    Args:
        n_grades: grades of standing, of which 1 is the worst.
        n_limits: sizes of credit limit, evenly spaced up to 10 thousand.
        disparity: from 0, where the groups are alike, to 1. Group B starts at lower grades and
            is downgraded more often.
    """
    n_grades = checks.whole_number("n_grades", n_grades, minimum=2)
    n_limits = checks.whole_number("n_limits", n_limits)
    disparity = checks.number("disparity", disparity, 0, 1)
    size = n_grades * (n_limits + 1)
    require_room(size**2, 16, 16, 4 * 16, "lower n_grades or n_limits")

    def of_both(first: Floats | Ints, second: Floats | Ints, combine: np.ufunc) -> Floats:
        left, right = (np.broadcast_to(part, (size, 4, 4)) for part in (first, second))
        joint = combine(left[:, None, :, None, :, None], right[None, :, None, :, None, :])
        return np.reshape(joint, (size**2, 16, 16))

    a = _account(n_grades, n_limits, _DOWNGRADE)
    b = _account(n_grades, n_limits, _DOWNGRADE * (1 + 2 * disparity))
    starts = _applicants(n_grades, n_limits, 0.0), _applicants(n_grades, n_limits, disparity)
    limits = ["no credit", *(f"limit {_TOP_LIMIT * (i + 1) / n_limits:g}" for i in range(n_limits))]
    return model_of_grid(
        of_both(a.next_state * size, b.next_state, np.add),
        of_both(a.probability, b.probability, np.multiply),
        {
            "profit": of_both(a.profit, b.profit, np.add),
            "credit_losses": -of_both(a.loss, b.loss, np.add),
            "false_declines": -of_both(a.false_decline, b.false_decline, np.add),
            "fairness": -np.abs(of_both(a.limit, b.limit, np.subtract)),
        },
        initial=np.outer(*starts).ravel(),
        gamma=gamma,
        horizon=horizon,
        states=Labels("A: grade {}, {} / B: grade {}, {}", *[range(1, n_grades + 1), limits] * 2),
        actions=list(Labels("{} A, {} B", _DECISIONS, _DECISIONS)),
    )


def _account(n_grades: int, n_limits: int, downgrade: float) -> _Account:
    grade, held = np.divmod(np.arange(n_grades * (n_limits + 1))[:, None, None], n_limits + 1)
    # Only "decline" leaves a customer without credit, and an applicant starts at the least limit.
    granted = [0 * held, *(np.clip(held + change, 1, n_limits) for change in (0, 1, -1))]
    level = np.concatenate(granted, axis=1)
    lent = level > 0
    limit = _TOP_LIMIT * level / n_limits

    stretch = np.maximum(level - 1, 0) / max(n_limits - 1, 1)
    risk = np.geomspace(*_DEFAULT_RATE_OF_WORST_AND_BEST, n_grades)[grade]
    risk = risk * (1 + _EXTRA_RISK_AT_TOP_LIMIT * stretch)
    up = np.where(lent, _UPGRADE_WITH_CREDIT, _UPGRADE_WITHOUT) * (grade < n_grades - 1)
    down = downgrade * (grade > 0)

    # The events: default (with another lender, if declined); or repay and fall, stay or rise.
    repaid = np.array([False, True, True, True])
    moves = [(1 - risk) * chance for chance in (down, 1 - down - up, up)]
    next_grade = np.clip(grade + np.array([0, -1, 0, 1]), 0, n_grades - 1)
    balance = _UTILISATION * limit
    loss = _LOSS_GIVEN_DEFAULT * balance * ~repaid
    return _Account(
        next_state=np.where(repaid, next_grade * (n_limits + 1) + level, 0),
        probability=np.concatenate([risk, *moves], axis=2),
        profit=_MARGIN * balance * repaid - loss - _SERVICING_COST * lent,
        loss=loss,
        false_decline=1.0 * (repaid & ~lent),
        limit=limit,
    )


def _applicants(n_grades: int, n_limits: int, disadvantage: float) -> Floats:
    """One group's start: no credit yet, and a grade that disadvantage tilts to the worst."""
    start = np.zeros((n_grades, n_limits + 1))
    start[:, 0] = (1 + disadvantage * np.linspace(1, -1, n_grades)) / n_grades
    return start.ravel()


class CreditDecisions(SuiteEnv):
    """Plays `credit_decisions`."""

    build = staticmethod(credit_decisions)
