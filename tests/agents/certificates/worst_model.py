"""A search of a confidence set for the model in which a policy loses most, in dense NumPy.

Every model that it tries is in the set, so no bound may be below what it finds.
"""

import numpy as np


class Search:
    """States are the listed ones and, if the list is open, two more. A last column is the end."""

    def __init__(self, confidence, declared_returns=None):
        model, rows = confidence.model, confidence.rows
        listed, self.A = rows.allowed.shape
        self.rows, self.gamma, self.declared = rows, model.gamma, declared_returns
        self.S = listed + (0 if rows.closed else 2)
        self.T, self.endless = model.horizon or 1, model.gamma == 1 and not model.horizon
        self.next_step = np.eye(self.T, k=1 if model.horizon else 0)
        self.column = np.where(rows.successor == listed, self.S, rows.successor)
        more = (self.S - listed) * self.A
        self.allowed = np.tile(np.append(rows.allowed, np.ones(more, bool)), self.T)
        steps, d = confidence.rewards.shape[1], model.n_objectives
        bounds = np.broadcast_to(confidence.reward_bounds[:, None, None], (2, steps, more, d))
        self.rewards = np.concatenate([confidence.rewards, bounds], axis=2)
        self.row_of = [*range(listed * self.A), *[None] * more, listed * self.A]
        # A model in the middle of the set, towards which one that breaks the bounds is moved.
        self.middle = np.zeros((len(self.row_of), self.S + 1)), self.rewards.mean(axis=0)
        chances = confidence.chances.toarray()
        for i, row in enumerate(self.row_of):
            self.middle[0][i, -1] = 1 if row is None else chances[row, listed]
            self.middle[0][i, :listed] = 0 if row is None else chances[row, :listed]

    def worst_loss(self, w, table, seed=0, restarts=6):
        """Climb from random rivals: move every row and reward to the corner that favours one."""
        rng, table = np.random.default_rng(seed), np.atleast_2d(table)
        policy = np.pad(table, ((0, 0), (0, self.S - table.shape[1]))).ravel()
        worst = 0.0
        for _ in range(restarts):
            (P, r), rival = self.middle, policy.copy()
            picks = (rng.random(self.allowed.shape) * self.allowed).reshape(-1, self.A).argmax(1)
            rival = np.where(rng.random(len(rival)) < rng.choice([0.2, 0.6]), picks, rival)
            for _ in range(4):
                P, r = self._favouring(P, r, w, rival, policy, rng)
                rival = self._optimum(P, r @ w, rival)
                values = [self._values(P, r @ w, pi)[0][: self.S] for pi in (rival, policy)]
                worst = max(worst, P[-1, :-1] @ (values[0] - values[1]))
        return worst

    def _favouring(self, P, r, w, rival, policy, rng):
        pull, visits = np.zeros(P.shape), np.zeros((self.T, self.S * self.A))
        for sign, pi in ((1, rival), (-1, policy)):
            values, occupancy = self._values(P, r @ w, pi)
            taken = np.zeros(visits.size)
            taken[np.arange(len(pi)) * self.A + pi] = P[-1, :-1] @ occupancy[: self.S]
            taken = sign * taken.reshape(visits.shape)
            pull[:-1, :-1] += taken.T @ self.next_step @ values.reshape(self.T, -1)
            pull[-1, :-1] += sign * values[: self.S]
            visits += taken
        pull += 1e-13 * rng.normal(size=pull.shape)
        P = np.array([self._corner(*row) for row in zip(self.row_of, pull, strict=True)])
        visits = visits if len(r) > 1 else visits.sum(axis=0, keepdims=True)
        visits = visits + 1e-13 * rng.normal(size=visits.shape)
        r = np.where(visits[..., None] * w > 0, self.rewards[1], self.rewards[0])
        for _ in range(30):
            if self._obeys_declared_returns(P, r):
                return P, r
            P, r = (0.7 * x + 0.3 * y for x, y in zip((P, r), self.middle, strict=True))
        raise AssertionError("the declared returns hold for no model near the frequencies")

    def _corner(self, row, pull):
        rows, chances = self.rows, np.zeros(self.S + 1)
        unseen = pull[: self.S + rows.may_end].argmax()
        offers = [(unseen, 1.0 if row is None else rows.missing[row])]
        for k in () if row is None else range(rows.offsets[row], rows.offsets[row + 1]):
            chances[self.column[k]] += rows.lower[k]
            offers.append((self.column[k], rows.upper[k] - rows.lower[k]))
        if self.endless and not chances.any():
            chances[-1] = 0.5
        for column, room in sorted(offers, key=lambda offer: -pull[offer[0]]):
            chances[column] += min(room, max(1 - chances.sum(), 0))
        return chances

    def _obeys_declared_returns(self, P, r):
        for i, ends in enumerate([] if self.declared is None else self.declared.T):
            for sign, end in zip((-1, 1), ends, strict=True):
                policy = self._optimum(
                    P, sign * r[..., i], self.allowed.reshape(-1, self.A).argmax(1)
                )
                if self._values(P, sign * r[..., i], policy)[0].max() > sign * end:
                    return False
        return True

    def _unrolled(self, P, r):
        rewards = np.broadcast_to(r, (self.T, self.S * self.A)).ravel()
        return np.kron(self.next_step, self.gamma * P[:-1, :-1]), rewards

    def _values(self, P, r, policy):
        moves, rewards = self._unrolled(P, r)
        taken = np.arange(len(policy)) * self.A + policy
        occupancy = np.linalg.inv(np.eye(len(policy)) - moves[taken])
        return occupancy @ rewards[taken], occupancy

    def _optimum(self, P, r, policy):
        moves, rewards = self._unrolled(P, r)
        while True:
            values = self._values(P, r, policy)[0]
            q = np.where(self.allowed, rewards + moves @ values, -np.inf).reshape(-1, self.A)
            if not (better := q.max(axis=1) > values + 1e-11).any():
                return policy
            policy = np.where(better, q.argmax(axis=1), policy)
