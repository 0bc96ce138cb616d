"""`AnswerBook`: what `morl query --preference` answers, worked out ahead for a page.

The list of trade-offs cannot stand in for it. A listed policy is best from the start, but what it
does in a state that it never reaches may suit other weights. `answering.py` fills a book.
"""

from typing import Any

import msgspec

from morl_agents.runs.result import Loss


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
    """A run's answers: for any weights where that is affordable, and otherwise for some."""

    asked: list[list[float]]
    """The weights that the user named, or else weights of 1. The page opens at the first."""
    answers: list[Answer]
    any_weights: bool = False
    levels: list[list[float]] | None = None
    """For each objective some weights, of which every combination has an answer."""
    actions: list[str] = []
    tables: StateTables | None = None
    row_tables: dict[int, int] = {}
    """The policies in `tables` of the listed trade-offs that are no answer's `row`."""
    nodes: Nodes | None = None
