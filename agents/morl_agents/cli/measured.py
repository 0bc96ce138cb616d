"""The answers of `morl query` for a continuous problem, whose returns are measured by play."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import morl_envs as me
from morl_agents.cli.answers import Answer, Answers, Weights
from morl_agents.cli.options import Limits
from morl_agents.runs import wording
from morl_agents.runs.wording import text_of
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints


class MeasuredAnswers(Answers):
    """Each answer is a policy of the agent, or a mixture, named by the preference to play."""

    def for_preference(self, weights: Weights) -> Answer:
        w = weights.used
        if (w < 0).any():  # The list holds no policy for such weights.
            played = self._playing_agent().measure(w)
            answer = self._answer(played.returns, played.intervals, played.episodes, w[None])
        else:
            answer = self._rows(np.array([self.front.best(w)]), np.ones(1))
        value = float(w @ answer.facts["returns"])
        lines = [weights.line, f"{weights.value_name}: {value:.4g}", *answer.lines]
        return Answer({"preference": w, "value": value} | answer.facts, lines, answer.table)

    def within_limits(self, limits: Limits) -> Answer:
        """The mixture is chosen on the list's returns, and fresh episodes check its limits."""
        found = self._playing_agent().solve_constrained(**limits._asdict())
        answer = self._answer(
            found.returns, found.intervals, found.episodes, found.preferences, found.weights
        )
        facts = answer.facts | {"weights": found.weights, "policy_returns": found.policy_returns}
        return answer._replace(facts=facts)

    def for_utility(
        self, name: str, criterion: str, thresholds: Mapping[Any, float | None] | None
    ) -> Answer:
        if criterion != "ser":
            raise ValueError(
                f"--criterion {criterion} needs finite states; for a continuous problem there is "
                "only --criterion ser"
            )

        def best_mixture(returns: Floats) -> Any:
            # Choosing among policies is a decision of one step, with an action for each.
            stay = np.ones((1, len(returns), 1))
            model = me.MOMDP(stay, returns[None], horizon=1, objectives=self.run.objectives)
            return me.solve_utility(model, name, "ser", thresholds=thresholds)

        # The pilot episodes choose, so that those which score are not the lucky ones.
        front: Any = self.front
        chosen = best_mixture(front.expected).policy
        answer = self._rows(np.ravel(chosen.policies), chosen.weights)
        value = best_mixture(answer.facts["returns"][None]).value
        facts = {"utility": name, "criterion": criterion, "value": value, "gap": None}
        line = f"Utility: {value:.4g} ({name}, of the measured return)"
        return Answer(facts | answer.facts, [line, *answer.lines], answer.table)

    def trade_off(self, row: int) -> Answer:
        j = checks.whole_number("--trade-off", row, 0, len(self.front) - 1)
        facts, lines, table = self._rows(np.array([j]), np.ones(1))
        heading = f"Trade-off {j} of 0 to {len(self.front) - 1}"
        return Answer({"trade_off": j} | facts, [heading, *lines], table)

    def score(self, files: list[str], actions: list[str], weights: Weights | None) -> Answer:
        raise ValueError(
            "--policy and --always need finite states; morl_envs.rollout measures a policy of "
            "your own"
        )

    def _menu_loss(self, few: "me.Front") -> Answer:
        return Answer({}, ["They were chosen on other episodes than those which score them."])

    def _playing_agent(self) -> Any:
        if self.run.agent.env is None:
            self.run.attach_environment()
        return self.run.agent

    def _rows(self, rows: Ints, chances: Floats) -> Answer:
        """A mixture of rows of the list. Their episodes are independent, so the margins add so."""
        front: Any = self.front
        returns = chances @ front.returns[rows]
        margins = np.sqrt(chances**2 @ (np.ptp(front.intervals[rows], axis=2) / 2) ** 2)
        intervals = np.column_stack([returns - margins, returns + margins])
        return self._answer(returns, intervals, front.episodes, front.weights[rows], chances)

    def _answer(
        self,
        returns: Floats,
        intervals: Floats,
        episodes: int,
        preferences: Floats,
        chances: Floats | None = None,
    ) -> Answer:
        names = self.run.objectives
        cells = map(wording.plus_minus, returns, intervals)
        earned = ", ".join(f"{text_of(n)} {cell}" for n, cell in zip(names, cells, strict=True))
        lines = [f"Measured return: {earned} ({episodes} fresh episodes, 95% intervals)"]
        if len(preferences) == 1:
            lines.append("Play it with agent.policy(w) of the saved agent, for these weights:")
        else:
            lines.append("Draw weights w at the start of each episode, and play agent.policy(w):")
        rows = np.column_stack([[1.0] if chances is None else chances, preferences]).tolist()
        table = [["probability", *(f"weight {name}" for name in names)], *rows]
        facts = {"returns": returns, "played_returns": returns, "intervals": intervals}
        return Answer(facts, lines, table)
