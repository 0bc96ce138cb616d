"""The page of one solved model, trained agent or fitted log. It only renders what was computed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from morl_agents.report.figures import write_figure
from morl_agents.runs import wording
from morl_agents.runs.files import front_figure, open_answers
from morl_agents.runs.result import Answer, AnswerBook, Result

# Of the advice for one preference. The changes come first.
_MOST_ADVICE_ROWS = 3_000
_DECISION_KEYS = ("changed", "rows", "margin", "mix")


def run_page(folder: Path, preferences: Sequence[Sequence[float]], plan: bool) -> dict[str, Any]:
    """Write the run's figure, and return the variables of `run.html`."""
    findings = open_answers(folder, preferences, plan)
    result, book = findings.result, findings.answers
    assert book is not None
    front = result.front if result.shows_front else None
    if front is not None:
        write_figure(front_figure(findings), folder, "front")
    return {
        "title": result.title,
        "result": result,
        "front": front,
        "book": book,
        "shortcuts": _shortcuts(book),
        "assumptions": next((a.bound.assumptions for a in book.answers if a.bound), []),
        "actions": _logged_actions(book),
        "wording": wording,
        "data": {"explorers": [_explorer(result, book)]},
    }


def _shortcuts(book: AnswerBook) -> list[list[float]]:
    """The user's own weights, where they are several or lie between the sliders' notches."""
    pairs = zip(book.asked[0], book.levels or (), strict=False)
    is_between = any(weight not in levels for weight, levels in pairs)
    return book.asked if is_between or len(book.asked) > 1 else []


def _logged_actions(book: AnswerBook) -> list[str]:
    decisions = next((answer.advice["decisions"] for answer in book.answers if answer.advice), ())
    return sorted({str(action) for decision in decisions for action, _ in decision["mix"]})


def _explorer(result: Result, book: AnswerBook) -> dict[str, Any]:
    """The data behind the controls, the chart and the tables."""
    data: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(book, answers=[])) | {
        "objectives": result.terms.objectives,
        "signs": result.terms.signs,
        "answers": [_answer(answer, result) for answer in book.answers],
    }
    front = result.front
    if front is None or not result.shows_front:
        return data
    return data | {
        "returns": front.returns,
        "typed": front.typed,
        "marks": result.marks,
        "intervals": front.measuring and front.measuring.intervals,
        "play_with": front.measuring and front.weights,
        "ratio_name": front.ratio_name,
        "increments": {step.end: [step.start, step.ratio] for step in front.increments},
    }


def _answer(answer: Answer, result: Result) -> dict[str, Any]:
    """An answer with its losses in words. Of its advice, the script needs only the table."""
    data = {key: getattr(answer, key) for key in ("weights", "returns", "row", "table", "score")}
    if answer.advice is not None:
        data["decisions"] = [
            [str(row["label"]), str(row["action"]), *(row[key] for key in _DECISION_KEYS)]
            for row in answer.advice["decisions"][:_MOST_ADVICE_ROWS]
        ]
        data["confirmed"] = answer.advice["status"] == "change"
        data["n_decisions"] = len(answer.advice["decisions"])
    if result.quality is not None and answer.table is not None:
        bound, remedy = answer.bound, result.quality.remedy
        data["estimate"] = wording.estimated_loss(answer.estimated_loss, "this preference")
        if bound is None:
            data["no_bound"] = wording.certified_gap(result.quality)
        elif bound.informative:
            data["bound"] = wording.certified_loss(bound)
        else:
            cure = f" To narrow it: {remedy}." if remedy else ""
            data["no_bound"] = wording.certified_loss(bound) + cure
    return data
