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
from morl_agents.cli.terminal import table_lines, wait_for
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


class Answer(NamedTuple):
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

    @abstractmethod
    def for_preference(self, weights: Weights) -> Answer:
        """The best policy for a weighted sum."""

    @abstractmethod
    def within_limits(self, limits: Limits) -> Answer:
        """The best mixture of policies within limits."""

    @abstractmethod
    def for_utility(
        self, name: str, criterion: str, thresholds: Mapping[Any, float | None] | None
    ) -> Answer:
        """The best policy for a named utility."""

    @abstractmethod
    def trade_off(self, row: int) -> Answer:
        """The policy of a row of the list."""

    @abstractmethod
    def score(self, files: list[str], actions: list[str], weights: Weights | None) -> Answer:
        """What the user's own tables, and single actions, earn."""

    def menu(self, size: int) -> Answer:
        front, result = self.front, self.findings.result
        few = front.menu(checks.whole_number("--menu", size))
        rows = [int((front.returns == returns).all(axis=1).argmax()) for returns in few.returns]
        lines = [f"A menu of {len(rows)} from {wording.front_heading(result)}:", ""]
        lines += [*front_lines(result, only=rows), ""]
        loss = self._menu_loss(few)
        lines += [*loss.lines, "--trade-off N gives a row's policy."]
        return Answer(
            {"trade_offs": rows, "front": few.returns, "gap": few.gap} | loss.facts, lines
        )

    def ask(self) -> Answer:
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

    def _menu_loss(self, few: "me.Front") -> Answer:
        """What keeping to a menu loses."""
        claim = f"With only these, no weights that sum to 1 lose more than {few.gap:.4g}"
        if few.kind == "pareto":
            claim = f"One of these is within {few.gap:.4g} of any policy, in every objective"
        return Answer({}, [f"{claim}{wording.BASIS[self.run.kind]}."])

    def _user_prefers(self, first: Floats, second: Floats) -> bool:
        """The dialogue is on standard error, to allow --json."""
        rows = [["", *self.run.objectives], ["1", *first.tolist()], ["2", *second.tolist()]]
        print("", *table_lines(rows), sep="\n", file=sys.stderr)
        while True:
            print("Which do you prefer? 1, 2, or q to stop: ", end="", file=sys.stderr, flush=True)
            reply = (sys.stdin.readline() or "q").strip().lower()
            if reply in ("1", "2", "a", "b"):
                return reply in ("1", "a")
            if reply == "q":
                raise StopIteration


class ModelAnswers(Answers):
    """Answers from a known model, by planning on it."""

    def for_preference(self, weights: Weights) -> Answer:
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

    def within_limits(self, limits: Limits) -> Answer:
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
    ) -> Answer:
        best = me.solve_utility(self.run.model, name, criterion, thresholds=thresholds)
        facts = {key: getattr(best, key) for key in ("value", "returns", "gap", "criterion")}
        of = "the expected return" if criterion == "ser" else "each episode's return, on average"
        lines = [f"Utility: {text_of(best.value)} ({name}, of {of})"]
        lines.append(self._return_line(best.returns))
        if best.gap > 1e-9 * abs(best.value):
            lines.append(f"Proven gap: no policy has more than {best.gap:.3g} more, on the model.")
        return self._with_policy(best.policy, {"utility": name} | facts, lines)

    def trade_off(self, row: int) -> Answer:
        front = self.front
        j = checks.whole_number("--trade-off", row, 0, len(front) - 1)
        lines = [f"Trade-off {j} of 0 to {len(front) - 1}", self._return_line(front.returns[j])]
        facts = {"trade_off": j, "returns": front.returns[j]}
        return self._with_policy(front.policies[j], facts, lines)

    def score(self, files: list[str], actions: list[str], weights: Weights | None) -> Answer:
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
        return Answer(facts, lines)

    def _scores(
        self, files: list[str], actions: list[str], weights: Weights | None
    ) -> list[dict[str, Any]]:
        policies: dict[str, Path | str] = {file: Path(file) for file in files}
        policies |= {f"always {action}": action for action in actions}
        return [{"name": name} | self._evaluate(x, weights) for name, x in policies.items()]

    def _evaluate(self, policy: Path | str, weights: Weights | None) -> dict[str, Any]:
        from morl_envs.tables.policies import constant_policy, read_policy

        read = read_policy if isinstance(policy, Path) else constant_policy
        return {"returns": read(policy, self.run.model).returns(self.run.model)}

    def _score_lines(self, facts: dict[str, Any]) -> list[str]:
        return [f"{text_of(facts['name'])}: {named(self.run.objectives, facts['returns'])}"]

    def _quality(self, w: Floats, policy: Ints) -> Answer:
        """How much the policy may lose in truth. On a known model it loses nothing."""
        return Answer({}, [])

    def _return_line(self, returns: Floats) -> str:
        kind = wording.RETURNS_ARE[self.run.kind].capitalize()
        return f"{kind} return: {named(self.run.objectives, returns)}"

    def _with_policy(self, policy: Any, facts: dict[str, Any], lines: list[str]) -> Answer:
        """An answer that ends in a table of actions, a mixture of them, or a policy with memory."""
        model = self.run.model
        if isinstance(policy, np.ndarray):
            return Answer(facts, lines, policy_table(model, {"action": policy}))
        if not isinstance(policy, me.Mixture):
            how = "This policy has memory: start at the first node for your state, and follow next."
            return Answer(facts, [*lines, how], policy.table())
        facts = facts | {"weights": policy.weights, "policy_returns": policy.policy_returns}
        if len(policy.weights) == 1:
            return Answer(facts, lines, policy_table(model, {"action": policy.policies[0]}))
        parts = {f"policy {j}": table for j, table in enumerate(policy.policies)}
        lines = [*lines, "Draw one policy at the start of each episode, and follow it to the end:"]
        for name, chance, returns in zip(parts, policy.weights, policy.policy_returns, strict=True):
            earns = named(model.objectives, returns)
            lines.append(f"  {name}, with probability {chance:.6g}: {earns}")
        return Answer(facts, lines, policy_table(model, parts))


class CountAnswers(ModelAnswers):
    """Answers from the empirical model of an agent's counts, with what they may lose in truth."""

    def __init__(self, run: Run, folder: Path) -> None:
        require_no_objection(run)
        super().__init__(run, folder)

    def _menu_loss(self, few: "me.Front") -> Answer:
        """On the model and, where the certificate can tell, in truth."""
        lines, (certificate, _) = super()._menu_loss(few).lines, certificate_of(self.run)
        if certificate is None or few.kind == "pareto":
            return Answer({"certified_gap": None}, lines)
        gap = certificate.gap_of(few)
        if gap < certificate.range_of_returns:
            chance = f"with probability {1 - certificate.delta:g}"
            lines.append(f"In truth they lose at most {gap:.4g}, {chance}.")
        return Answer({"certified_gap": gap}, lines)

    def _quality(self, w: Floats, policy: Ints) -> Answer:
        certificate, refusal = certificate_of(self.run)
        estimate = estimated_loss(self.run, w)
        facts: dict[str, Any] = {"estimated_loss": estimate}
        if certificate is None:
            lines = [f"No certificate: {refusal}."]
        else:
            bound = loss_of(self.run, certificate, w, policy)
            facts |= {"loss": bound.loss, "interval": bound.interval}
            if certificate.observed:
                facts |= {"observed_loss": bound.loss, "observed_interval": bound.interval}
            assumed = [f"  assumes {text_of(text)}" for text in bound.assumptions]
            lines = [wording.certified_loss(bound), *assumed, wording.certified_interval(bound)]
        if estimate is not None:
            lines.append(wording.estimated_loss(estimate, "this preference"))
        return Answer(facts, lines)


class LogAnswers(CountAnswers):
    """Answers from a log: the cautious advice, and only if asked the plan on its frequencies."""

    def for_preference(self, weights: Weights) -> Answer:
        advised = advice_for(self.run, weights.given.tolist())
        answer = self._led_by_advice(*advised, partial(super().for_preference, weights))
        return answer._replace(facts={"preference": weights.used} | answer.facts)

    def within_limits(self, limits: Limits) -> Answer:
        advised = advice_for(self.run, **limits._asdict())
        return self._led_by_advice(*advised, partial(super().within_limits, limits))

    def for_utility(
        self, name: str, criterion: str, thresholds: Mapping[Any, float | None] | None
    ) -> Answer:
        if not self.run.has_states:
            raise ValueError(f"--utility: {NO_STATES}")
        return super().for_utility(name, criterion, thresholds)

    def score(self, files: list[str], actions: list[str], weights: Weights | None) -> Answer:
        if self.run.notes.plan and self.findings.front is not None:
            return super().score(files, actions, weights)
        scores = self._scores(files, actions, weights)
        lines = [line for facts in scores for line in self._score_lines(facts)]
        return Answer({"returns": scores[0]["returns"], "scores": scores, "front": None}, lines)

    def _led_by_advice(
        self, advice: dict[str, Any] | None, no_advice: str, find_plan: Callable[[], Answer]
    ) -> Answer:
        lines = [f"No advice: {no_advice}."]
        if advice is not None:
            lines = advice_lines(advice, self.run.objectives)
            if not self.run.notes.plan:
                return Answer({"advice": advice}, lines)
        plan, no_plan = None, NO_STATES
        try:
            if self.run.has_states:
                plan = find_plan()
        except (me.InfiniteReturnError, me.InfeasibleError) as reason:
            no_plan = f"on the logged frequencies, {worded(reason)}"
        if plan is None and advice is None:
            raise ValueError(f"no advice, since {no_advice}; and no plan: {no_plan}")
        if plan is None:
            return Answer({"advice": advice}, [*lines, "", f"No plan: {no_plan}."])
        lines += ["", "The plan on the logged frequencies, which favours actions that were lucky:"]
        lines += [f"  {line}" for line in plan.lines]
        return Answer(plan.facts | {"advice": advice}, lines, plan.table)

    def _evaluate(self, policy: Path | str, weights: Weights | None) -> dict[str, Any]:
        """With the gain over the logged behaviour."""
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
            f"({level:g}% interval {lower:.4g} to {upper:.4g}, if this log did not choose it).",
        ]


def _compared(run: Run, front: "me.Front", returns: Floats, weights: Weights | None) -> Answer:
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
        return Answer(facts, [f"  {verdict}"])
    value = float(weights.used @ (run.signs * returns))
    loss = best_policy(run, weights.used).value - value
    if loss <= _ROUNDING * np.abs(weights.used) @ np.abs(returns):
        loss = 0.0
    worth = f"  {weights.value_name}: {text_of(value)}, which is {loss:.7g} less than the best."
    return Answer(facts | {"value": value, "loss": loss}, [f"  {verdict}", worth])
