"""The answers of `morl query`. Each kind of run has a class, which says how it answers."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import morl_envs as me
from morl_agents.cli.advice import advice_lines
from morl_agents.cli.options import Limits
from morl_agents.cli.policies import Table, policy_table
from morl_agents.cli.summary import front_lines
from morl_agents.cli.terminal import shown, table_lines, wait_for
from morl_agents.runs import wording
from morl_agents.runs.compute import NO_STATES, Findings, advice_for, best_policy, cost_of
from morl_agents.runs.files import open_findings
from morl_agents.runs.quality import certificate_of, estimated_loss, loss_of, require_no_objection
from morl_agents.runs.run import Run
from morl_agents.runs.wording import named, text_of
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import worded
from morl_envs._support.text import counted
from morl_envs.model.preferences import check_preference

_ROUNDING = 1e-9


class Reply(NamedTuple):
    """What `query` prints: facts for JSON, lines for people, and a policy's table, header first."""

    facts: dict[str, Any]
    lines: list[str]
    table: Table | None = None


class Weights(NamedTuple):
    """A preference, and the words for it."""

    given: Floats
    used: Floats
    """Normalised, unless they come from a willingness to pay, which gives values their unit."""
    line: str
    value_name: str


def preference_weights(run: Run, weights: list[float]) -> Weights:
    w = check_preference(weights, len(run.objectives))
    share = w / np.abs(w).sum()
    return Weights(w, share, f"Preference: {named(run.objectives, share)}", "Value")


def paying_weights(run: Run, willingness_to_pay: float) -> Weights:
    """The weights under which a unit gained is worth so much of the cost."""
    if len(run.objectives) != 2:
        raise ValueError(
            f"--willingness-to-pay is for two objectives, and this run has {len(run.objectives)}; "
            "give --preference with the price of each"
        )
    w, cost = np.ones(2), cost_of(run.signs)
    w[1 - cost] = price = checks.number("--willingness-to-pay", willingness_to_pay, 0)
    gain_name, cost_name = (text_of(run.objectives[i]) for i in (1 - cost, cost))
    line = f"Willingness to pay: {text_of(price)} {cost_name} per {gain_name}"
    return Weights(w, w, line, f"Net benefit, in units of {cost_name}")


class Answers(ABC):
    """The questions that a run answers. Those about its list are the same for every kind."""

    def __init__(self, run: Run, folder: Path) -> None:
        self.run, self.folder = run, folder

    @cached_property
    def findings(self) -> Findings:
        """The saved result. Only questions about its list need it."""
        return open_findings(self.folder, self.run)

    @property
    def front(self) -> "me.Front":
        if self.findings.front is None:
            raise ValueError(f"the run has no list of trade-offs: {self.findings.result.no_front}")
        return self.findings.front

    def work_out(self, question: Callable[[], Reply]) -> Reply:
        """Call one of the methods below, and show the user that it is at work."""
        return wait_for("Planning", question)

    @abstractmethod
    def for_preference(self, weights: Weights) -> Reply:
        """The best policy for a weighted sum."""

    @abstractmethod
    def within_limits(self, limits: Limits) -> Reply:
        """The best mixture of policies within limits."""

    @abstractmethod
    def for_utility(
        self, name: str, criterion: str, thresholds: Mapping[Any, float | None] | None
    ) -> Reply:
        """The best policy for a named utility."""

    @abstractmethod
    def score(self, files: list[str], actions: list[str], weights: Weights | None) -> Reply:
        """What the user's own tables, and single actions, earn."""

    def trade_off(self, row: int) -> Reply:
        """The policy of a row of the list."""
        last = len(self.front) - 1
        facts, lines, table = self._row(checks.whole_number("--trade-off", row, 0, last))
        return Reply({"trade_off": row} | facts, [f"Trade-off {row} of 0 to {last}", *lines], table)

    def menu(self, size: int) -> Reply:
        """The few rows that lose least."""
        front, result = self.front, self.findings.result
        few = front.menu(checks.whole_number("--menu", size))
        rows = [int((front.returns == returns).all(axis=1).argmax()) for returns in few.returns]
        lines = [f"A menu of {len(rows)} from {wording.front_heading(result)}:", ""]
        lines += [*front_lines(result, only=rows), ""]
        loss = self._menu_loss(few)
        lines += [*loss.lines, "--trade-off N gives a row's policy."]
        return Reply({"trade_offs": rows, "front": few.returns, "gap": few.gap} | loss.facts, lines)

    def ask(self) -> Reply:
        """Put pairs of returns to the user, until their best row is known."""
        found = me.elicit(wait_for("Planning", lambda: self.front), self._user_prefers)
        print(file=sys.stderr)
        row = self.trade_off(found.index)
        count = counted(found.questions, "answer")
        claim = f"loses at most {found.regret:.4g}" if found.regret > 0 else "is the best"
        basis = wording.BASIS[self.run.kind]
        return row._replace(
            facts=row.facts | {"regret": found.regret, "questions": found.questions},
            lines=[
                f"For every weighted sum that fits your {count}, this {claim}{basis}.",
                *row.lines,
            ],
        )

    @abstractmethod
    def _row(self, j: int) -> Reply:
        """The returns and the policy of a row."""

    def _menu_loss(self, few: "me.Front") -> Reply:
        """What keeping to a menu loses."""
        claim = f"With only these, no weights that sum to 1 lose more than {few.gap:.4g}"
        if few.kind == "pareto":
            claim = f"One of these is within {few.gap:.4g} of any policy, in every objective"
        return Reply({}, [f"{claim}{wording.BASIS[self.run.kind]}."])

    def _user_prefers(self, first: Floats, second: Floats) -> bool:
        """Ask whether the first returns are better: on standard error, to allow --json."""
        rows = [["", *self.run.objectives], ["1", *first.tolist()], ["2", *second.tolist()]]
        print("", *table_lines(rows), sep="\n", file=sys.stderr)
        while True:
            print("Which do you prefer? 1, 2, or q to stop: ", end="", file=sys.stderr, flush=True)
            typed = (sys.stdin.readline() or "q").strip().lower()
            if typed in ("1", "2"):
                return typed == "1"
            if typed == "q":
                raise StopIteration


class ModelAnswers(Answers):
    """Answers from a known model, by planning on it."""

    def for_preference(self, weights: Weights) -> Reply:
        """The policy that is best for these weights from every state."""
        run, w = self.run, weights.used
        best = best_policy(run, w)
        facts = {"preference": w, "returns": best.returns, "value": best.value}
        lines = [weights.line, self._return_line(best.returns)]
        lines.append(f"{weights.value_name}: {text_of(best.value)}")
        sought_costs = np.flatnonzero((w < 0) & (run.signs < 0))
        if len(sought_costs):
            name = text_of(run.objectives[sought_costs[0]])
            lines.append(f"A negative weight seeks more {name}; a positive one seeks less.")
        quality = self._quality(w, best.table)
        return self._with_policy(best.table, facts | quality.facts, lines + quality.lines)

    def within_limits(self, limits: Limits) -> Reply:
        """The best mixture of policies within the limits, and what each limit costs."""
        mixture = me.solve_constrained(self.run.model, **limits._asdict())
        goal = text_of(self.run.objectives[limits.maximize or limits.minimize or 0])
        lines = [self._return_line(mixture.returns)]
        for name, price in mixture.prices.items():
            effect = "0, so its limit holds nothing back"
            if price:
                effect = f"{goal} changes by {text_of(price)} for each unit that the limit rises"
            lines.append(f"Price of {text_of(name)}: {effect}")
        facts = {"returns": mixture.returns, "prices": mixture.prices}
        return self._with_policy(mixture, facts, lines)

    def for_utility(
        self, name: str, criterion: str, thresholds: Mapping[Any, float | None] | None
    ) -> Reply:
        best = me.solve_utility(self.run.model, name, criterion, thresholds=thresholds)
        facts = {key: getattr(best, key) for key in ("value", "returns", "gap", "criterion")}
        of = "the expected return" if criterion == "ser" else "each episode's return, on average"
        lines = [f"Utility: {text_of(best.value)} ({name}, of {of})"]
        lines.append(self._return_line(best.returns))
        if best.gap > 1e-9 * abs(best.value):
            lines.append(f"Proven gap: no policy has more than {best.gap:.3g} more, on the model.")
        return self._with_policy(best.policy, {"utility": name} | facts, lines)

    def score(self, files: list[str], actions: list[str], weights: Weights | None) -> Reply:
        scores = self._scores(files, actions, weights)
        lines = [] if weights is None else [weights.line]
        for facts in scores:
            compared = _compared(self.run, self.front, facts["returns"], weights)
            lines += [*self._score_lines(facts), *compared.lines]
            facts |= compared.facts
        result = self.findings.result
        beside = {facts["name"]: facts["returns"].tolist() for facts in scores}
        if result.logged_returns is not None:
            beside["logged"] = result.logged_returns
        lines += ["", f"Beside the {wording.front_heading(result)}:", ""]
        lines += front_lines(result, beside=beside)
        facts = {"returns": scores[0]["returns"], "scores": scores, "front": self.front.returns}
        return Reply(facts, lines)

    def _row(self, j: int) -> Reply:
        returns, policy = self.front.returns[j], self.front.policies[j]
        return self._with_policy(policy, {"returns": returns}, [self._return_line(returns)])

    def _scores(
        self, files: list[str], actions: list[str], weights: Weights | None
    ) -> list[dict[str, Any]]:
        policies: dict[str, Path | str] = {file: Path(file) for file in files}
        policies |= {f"always {action}": action for action in actions}
        return [{"name": name} | self._evaluate(x, weights) for name, x in policies.items()]

    def _evaluate(self, policy: Path | str, weights: Weights | None) -> dict[str, Any]:
        """The returns of a file's policy, or of always taking one action."""
        from morl_envs.tables.policies import constant_policy, read_policy

        read = read_policy if isinstance(policy, Path) else constant_policy
        return {"returns": read(policy, self.run.model).returns(self.run.model)}

    def _score_lines(self, facts: dict[str, Any]) -> list[str]:
        return [f"{text_of(facts['name'])}: {named(self.run.objectives, facts['returns'])}"]

    def _quality(self, w: Floats, policy: Ints) -> Reply:
        """How much the policy may lose in truth. On a known model it loses nothing."""
        return Reply({}, [])

    def _return_line(self, returns: Floats) -> str:
        kind = wording.RETURNS_ARE[self.run.kind].capitalize()
        return f"{kind} return: {named(self.run.objectives, returns)}"

    def _with_policy(self, policy: Any, facts: dict[str, Any], lines: list[str]) -> Reply:
        """An answer that ends in a table of actions, a mixture of them, or a policy with memory."""
        model = self.run.model
        if isinstance(policy, np.ndarray):
            return Reply(facts, lines, policy_table(model, {"action": policy}))
        if not isinstance(policy, me.Mixture):
            how = "This policy has memory: start at the first node for your state, and follow next."
            return Reply(facts, [*lines, how], policy.table())
        facts = facts | {"weights": policy.weights, "policy_returns": policy.policy_returns}
        if len(policy.weights) == 1:
            return Reply(facts, lines, policy_table(model, {"action": policy.policies[0]}))
        parts = {f"policy {j}": table for j, table in enumerate(policy.policies)}
        lines = [*lines, "Draw one policy at the start of each episode, and follow it to the end:"]
        for name, chance, returns in zip(parts, policy.weights, policy.policy_returns, strict=True):
            earns = named(model.objectives, returns)
            lines.append(f"  {name}, with probability {chance:.6g}: {earns}")
        return Reply(facts, lines, policy_table(model, parts))


class CountAnswers(ModelAnswers):
    """Answers from the empirical model of an agent's counts, with what they may lose in truth."""

    def __init__(self, run: Run, folder: Path) -> None:
        require_no_objection(run)
        super().__init__(run, folder)

    def _menu_loss(self, few: "me.Front") -> Reply:
        """On the model and, where the certificate can tell, in truth."""
        lines, (certificate, _) = super()._menu_loss(few).lines, certificate_of(self.run)
        if certificate is None or few.kind == "pareto":
            return Reply({"certified_gap": None}, lines)
        gap = certificate.gap_of(few)
        if gap < certificate.range_of_returns:
            chance = wording.with_probability(certificate.delta)
            lines.append(f"In truth they lose at most {gap:.4g}, {chance}.")
        return Reply({"certified_gap": gap}, lines)

    def _quality(self, w: Floats, policy: Ints) -> Reply:
        certificate, refusal = certificate_of(self.run)
        estimate = estimated_loss(self.run, w)
        facts: dict[str, Any] = {"estimated_loss": estimate}
        if certificate is None:
            lines = [wording.no_certificate(refusal)]
        else:
            bound = loss_of(self.run, certificate, w, policy)
            facts |= {"loss": bound.loss, "interval": bound.interval}
            if certificate.observed:
                facts |= {"observed_loss": bound.loss, "observed_interval": bound.interval}
            assumed = wording.assumption_lines(bound)
            lines = [wording.certified_loss(bound), *assumed, wording.certified_interval(bound)]
        if estimate is not None:
            lines.append(wording.estimated_loss(estimate, "this preference"))
        return Reply(facts, lines)


class LogAnswers(CountAnswers):
    """Answers from a log: the cautious advice, and only if asked the plan on its frequencies."""

    def for_preference(self, weights: Weights) -> Reply:
        advised = advice_for(self.run, weights.given.tolist())
        reply = self._led_by_advice(*advised, partial(super().for_preference, weights))
        return reply._replace(facts={"preference": weights.used} | reply.facts)

    def within_limits(self, limits: Limits) -> Reply:
        advised = advice_for(self.run, **limits._asdict())
        return self._led_by_advice(*advised, partial(super().within_limits, limits))

    def for_utility(
        self, name: str, criterion: str, thresholds: Mapping[Any, float | None] | None
    ) -> Reply:
        if not self.run.has_states:
            raise ValueError(f"--utility: {NO_STATES}")
        return super().for_utility(name, criterion, thresholds)

    def score(self, files: list[str], actions: list[str], weights: Weights | None) -> Reply:
        if self.run.notes.plan and self.findings.front is not None:
            return super().score(files, actions, weights)
        scores = self._scores(files, actions, weights)
        lines = [line for facts in scores for line in self._score_lines(facts)]
        return Reply({"returns": scores[0]["returns"], "scores": scores, "front": None}, lines)

    def _led_by_advice(
        self, advice: dict[str, Any] | None, no_advice: str, find_plan: Callable[[], Reply]
    ) -> Reply:
        """The advice; then the plan, if it was asked for or there is no advice."""
        lines = [wording.no_advice(no_advice)]
        if advice is not None:
            lines = advice_lines(advice, self.run.objectives)
            if not self.run.notes.plan:
                return Reply({"advice": advice}, lines)
        plan, no_plan = None, NO_STATES
        try:
            if self.run.has_states:
                plan = find_plan()
        except (me.InfiniteReturnError, me.InfeasibleError) as reason:
            no_plan = f"on the logged frequencies, {worded(reason)}"
        if plan is None and advice is None:
            raise ValueError(f"no advice, since {no_advice}; and no plan: {no_plan}")
        if plan is None:
            return Reply({"advice": advice}, [*lines, "", f"No plan: {no_plan}."])
        lines += ["", "The plan on the logged frequencies, which favours actions that were lucky:"]
        lines += [f"  {line}" for line in plan.lines]
        return Reply(plan.facts | {"advice": advice}, lines, plan.table)

    def _evaluate(self, policy: Path | str, weights: Weights | None) -> dict[str, Any]:
        """A policy's returns, and its gain over the logged behaviour."""
        run = self.run
        w = run.notes.preference if weights is None else weights.given
        found = run.agent.score(policy, w, delta=run.notes.delta)
        keys = ("returns", "preference", "gain", "interval", "unlogged_share")
        return {key: getattr(found, key) for key in keys}

    def _score_lines(self, facts: dict[str, Any]) -> list[str]:
        (lower, upper), level = facts["interval"], 100 * (1 - self.run.notes.delta)
        return [
            *super()._score_lines(facts),
            "  Gain over the logged behaviour, for weights of "
            f"{named(self.run.objectives, facts['preference'])}: {facts['gain']:.4g} "
            f"({level:.13g}% interval {lower:.4g} to {upper:.4g}, if this log did not choose it).",
        ]


class MeasuredAnswers(Answers):
    """Each answer is a policy of the agent, or a mixture, named by the preference to play."""

    def work_out(self, question: Callable[[], Reply]) -> Reply:
        with shown("Measuring"):  # In this thread, since an environment may need the main one.
            return question()

    def for_preference(self, weights: Weights) -> Reply:
        w = weights.used
        if (w < 0).any():  # The list holds no policy for such weights.
            played = self._playing_agent().measure(w)
            reply = self._played(played.returns, played.intervals, played.episodes, w[None])
        else:
            reply = self._row(self.front.best(w))
        value = float(w @ reply.facts["returns"])
        lines = [weights.line, f"{weights.value_name}: {text_of(value)}", *reply.lines]
        return Reply({"preference": w, "value": value} | reply.facts, lines, reply.table)

    def within_limits(self, limits: Limits) -> Reply:
        """The mixture is chosen on the list's returns, and fresh episodes check its limits."""
        found = self._playing_agent().solve_constrained(**limits._asdict())
        reply = self._played(
            found.returns, found.intervals, found.episodes, found.preferences, found.weights
        )
        facts = reply.facts | {"weights": found.weights, "policy_returns": found.policy_returns}
        return reply._replace(facts=facts)

    def for_utility(
        self, name: str, criterion: str, thresholds: Mapping[Any, float | None] | None
    ) -> Reply:
        if criterion != "ser":
            raise ValueError(
                f"--criterion {criterion} needs finite states; for a continuous problem there is "
                "only --criterion ser"
            )

        from morl_agents.continuous.measuring import choice_among  # It is slow to import.

        def best_mixture(returns: Floats) -> Any:
            model = choice_among(returns, self.run.objectives)
            return me.solve_utility(model, name, "ser", thresholds=thresholds)

        # The pilot episodes choose, so that those which score are not the lucky ones.
        front: Any = self.front
        chosen = best_mixture(front.expected).policy
        reply = self._mixture(np.ravel(chosen.policies), chosen.weights)
        value = best_mixture(reply.facts["returns"][None]).value
        facts = {"utility": name, "criterion": criterion, "value": value, "gap": None}
        line = f"Utility: {text_of(value)} ({name}, of the measured return)"
        return Reply(facts | reply.facts, [line, *reply.lines], reply.table)

    def score(self, files: list[str], actions: list[str], weights: Weights | None) -> Reply:
        raise ValueError(
            "--policy and --always need finite states; morl_envs.rollout measures a policy of "
            "your own"
        )

    def _row(self, j: int) -> Reply:
        return self._mixture(np.array([j]), np.ones(1))

    def _menu_loss(self, few: "me.Front") -> Reply:
        return Reply({}, ["They were chosen on other episodes than those which score them."])

    def _playing_agent(self) -> Any:
        if self.run.agent.env is None:
            self.run.attach_environment()
        return self.run.agent

    def _mixture(self, rows: Ints, chances: Floats) -> Reply:
        """A mixture of rows of the list."""
        front: Any = self.front
        returns = chances @ front.returns[rows]
        # The rows were played on the same seeds, so their errors cannot be expected to cancel.
        intervals = np.tensordot(chances, front.intervals[rows], 1)
        return self._played(returns, intervals, front.episodes, front.weights[rows], chances)

    def _played(
        self,
        returns: Floats,
        intervals: Floats,
        episodes: int,
        preferences: Floats,
        chances: Floats | None = None,
    ) -> Reply:
        """The measured returns, and the preferences (m, d) to play with these `chances` (m,)."""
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
        return Reply(facts, lines, table)


def answers_for(run: Run, folder: Path) -> Answers:
    by_kind: dict[str, Callable[[Run, Path], Answers]] = {
        "model": ModelAnswers,
        "counts": CountAnswers,
        "log": LogAnswers,
        "measured": MeasuredAnswers,
    }
    return by_kind[run.kind](run, folder)


def _compared(run: Run, front: "me.Front", returns: Floats, weights: Weights | None) -> Reply:
    """Where these returns stand in the list, and what they lose for the preference."""
    margins = (front.returns - returns) * front.signs
    margins[np.abs(margins) <= _ROUNDING * np.abs(front.returns).max(axis=0)] = 0
    equal = np.flatnonzero(~margins.any(axis=1))
    better = np.flatnonzero((margins >= 0).all(axis=1) & margins.any(axis=1))
    verdict = "It is not in the list, and no single row is as good in every objective."
    if len(equal):
        verdict = f"That is trade-off {equal[0]}."
    elif len(better):
        verdict = f"Trade-off {better[0]} is as good in every objective, and better in some."
    facts: dict[str, Any] = {"dominated_by": better.tolist()}
    if weights is None:
        return Reply(facts, [f"  {verdict}"])
    value = float(weights.used @ (run.signs * returns))
    loss = best_policy(run, weights.used).value - value
    if loss <= _ROUNDING * np.abs(weights.used) @ np.abs(returns):
        loss = 0.0
    worth = f"  {weights.value_name}: {text_of(value)}, which is {loss:.7g} less than the best."
    return Reply(facts | {"value": value, "loss": loss}, [f"  {verdict}", worth])
