"""`Result`: what a run found, as plain data. Text, JSON and the page only render it.

`compute.py` makes one, and `result.json` in the run's folder keeps it. A number that is infinite
or does not apply is None. A page also holds an `AnswerBook`, which `answer_book.py` fills.
"""

from typing import Any, Literal

import msgspec

Kind = Literal["model", "counts", "log", "measured"]
"""What the numbers rest on: a known model, samples of an environment, a log, or fresh episodes."""


class Term(msgspec.Struct, frozen=True):
    """One thing that a result takes for granted, in words, and where it came from."""

    label: str
    text: str
    source: str


class Terms(msgspec.Struct, frozen=True):
    """The problem that a result is for."""

    objectives: list[str]
    minimize: list[str]
    gamma: float
    horizon: int | None
    start: dict[str, float]
    """The chance of each state in which an episode can start, where there are states."""
    described: dict[str, Term]
    """Under "gamma", "horizon", "start" and "objectives"."""

    @property
    def signs(self) -> list[float]:
        return [-1.0 if name in self.minimize else 1.0 for name in self.objectives]


class Size(msgspec.Struct, frozen=True):
    """How large the problem is. States and actions are counted where they are finite."""

    states: int | None = None
    terminal_states: int = 0
    actions: int | None = None
    steps: int | None = None
    """The transitions that were learned from."""


class Increment(msgspec.Struct, frozen=True):
    """A move from row `start` to row `end`, and its cost for each unit gained: its ICER."""

    start: int
    end: int
    gain: float
    cost: float
    ratio: float


class Measuring(msgspec.Struct, frozen=True):
    """How a front's returns were measured. None of these steps was learned from."""

    intervals: list[list[tuple[float, float]]]
    """For each row and objective, the ends of a 95% interval."""
    episodes: int
    """For each row."""
    steps: int


class TradeOffs(msgspec.Struct, frozen=True, kw_only=True):
    """The list of trade-offs: a `morl_envs.Front` without its policies. Lists have a row each."""

    kind: Literal["coverage", "pareto"]
    returns: list[list[float]]
    weights: list[list[float] | None]
    """A preference for which the row is best, if there is one."""
    typed: list[str | None]
    """The same as short text that `--preference` takes, such as "3,1"."""
    gap: float | None
    """What keeping to these rows loses, on the model."""
    complete: bool
    ranges: list[tuple[float, float] | None] = []
    """Of two objectives: the weights on the first for which the row is best."""
    increments: list[Increment] = []
    """Of two objectives: the steps from the cheapest row to the one that gains most."""
    ratio_name: str | None = None
    """The heading of the ICER, such as "extra cost per qaly"; None where it is not shown."""
    measuring: Measuring | None = None

    def __len__(self) -> int:
        return len(self.returns)

    def ratios(self) -> dict[int, float]:
        """The ICER of the step that leads to each row."""
        return {step.end: step.ratio for step in self.increments}


class Bound(msgspec.Struct, frozen=True, kw_only=True):
    """A certified gap: with probability 1 - `delta`, no weights that sum to 1 lose more."""

    gap: float
    list_gap: float | None
    """The same for someone who keeps to the listed rows. It exceeds `gap` only if the search for
    them stopped at its limit, or they are a Pareto front's policies with memory."""
    delta: float
    informative: bool
    """False if the best and the worst policy seem to differ by less."""
    assumptions: list[str]
    observed: bool
    """Whether steps that drew no random number are taken as exact."""


class Quality(msgspec.Struct, frozen=True):
    """How much the policies that were planned on counts may lose in truth."""

    certificate: Bound | None
    remedy: str
    """Why there is no bound, or what would best narrow one that says nothing; otherwise empty."""
    estimated_loss: float | None
    """For the worst preference. It is no bound."""

    @property
    def informative_bound(self) -> Bound | None:
        """The certificate, if it says anything."""
        return self.certificate if self.certificate and self.certificate.informative else None


class Loss(msgspec.Struct, frozen=True):
    """A certified bound on what one policy loses for one preference, in its weights' scale."""

    loss: float
    interval: tuple[float, float]
    """It holds the true value of this policy and of the best one."""
    delta: float
    assumptions: list[str]
    informative: bool
    """False if the best and the worst policy seem to differ by less, for this preference."""


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """All that `morl train`, `solve` or `fit` reports."""

    title: str
    kind: Kind
    size: Size
    terms: Terms
    front: TradeOffs | None = None
    no_front: str = ""
    """Why a log has no front."""
    shows_front: bool = True
    """False for a log, unless the user asked for the plan on its frequencies."""
    quality: Quality | None = None
    preference: list[float] | None = None
    """The weights that the user gave for the advice."""
    advice: dict[str, Any] | None = None
    """`Advice.to_dict()`, for `preference` or else for weights of 1."""
    no_advice: str = ""
    """Why a log has no advice."""
    logged_returns: list[float] | None = None

    @property
    def marks(self) -> dict[str, list[float]]:
        """Other returns to show beside the front, by name."""
        return {} if self.logged_returns is None else {"logged behaviour": self.logged_returns}


class StateTables(msgspec.Struct, frozen=True, kw_only=True):
    """The actions of many policies in every state that is not terminal.

    Neighbouring policies mostly agree, and so do neighbouring steps. So both are written as runs,
    `[value, start, value, start, value]`, where a start is the index at which a value begins.
    """

    states: list[str]
    """The nearest to the start first. Those that do not fit are left out."""
    total: int
    """How many states there are, with those left out."""
    runs: list[list[int]]
    """For each state, the runs of `choices` over the policies."""
    choices: list[list[int]]
    """0 if the policy never reaches the state, or else 1; then runs of `options` over the steps."""
    options: list[list[int]]
    """An action, and then any that are tied with it."""
    visits: list[list[int]] | None = None
    """Of a learned model: the samples of each state and action."""


class Nodes(msgspec.Struct, frozen=True, kw_only=True):
    """The nodes that a Pareto front's policies share, as a `Controller` has them."""

    states: list[str]
    state: list[int]
    step: list[int] | None
    action: list[int]
    offsets: list[int]
    children: list[int]
    starts: list[list[int]]
    """For each row of the front, its first nodes."""


class Answer(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The answer for one preference. Losses are for the weights scaled to sum to 1."""

    weights: list[float]
    returns: list[float] | None = None
    row: int | None = None
    """The listed trade-off that has these returns, if there is one."""
    table: int | None = None
    """The policy's number in the book's `tables`."""
    score: list[float] | None = None
    """With `any_weights`: this is also the answer to each w whose w · score it maximises."""
    bound: Loss | None = None
    estimated_loss: float | None = None
    advice: dict[str, Any] | None = None
    no_advice: str = ""


class AnswerBook(msgspec.Struct, kw_only=True):
    """What `morl query --preference` answers, worked out ahead for a page."""

    asked: list[list[float]]
    """The weights that the user named, or else weights of 1. The page opens at the first."""
    answers: list[Answer]
    any_weights: bool = False
    """Whether they cover all weights, through their `score`, or only their own `weights`."""
    levels: list[list[float]] | None = None
    """For each objective some weights, of which every combination has an answer."""
    actions: list[str] = []
    tables: StateTables | None = None
    row_tables: dict[int, int] = {}
    """For each listed trade-off that no answer has as its `row`, its number in `tables`."""
    nodes: Nodes | None = None
    """Of a Pareto front, in place of `row_tables`."""
