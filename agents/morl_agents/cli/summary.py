"""A `Result` as the text and the JSON that `train`, `solve` and `fit` print."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from morl_agents.cli.advice import advice_lines
from morl_agents.cli.terminal import (
    MOST_ROWS,
    print_json,
    table_lines,
    term_facts,
    term_lines,
    wait_for,
)
from morl_agents.runs import wording
from morl_agents.runs.result import Quality, Result, TradeOffs
from morl_agents.runs.wording import named, text_of

if TYPE_CHECKING:
    from morl_agents.runs.folder import RunFolder
    from morl_agents.runs.run import Run

_ROWS_OF_A_LONG_LIST = 20
_MOST_DECIMALS = 16


def finish(run: "Run", folder: "RunFolder | None", as_json: bool) -> None:
    """Compute a run's result, write its files, and print it. All that can fail comes first."""
    from morl_agents.runs.answer_book import MANY_STATES, with_answers
    from morl_agents.runs.compute import compute
    from morl_agents.runs.files import draw

    findings = wait_for("Planning", lambda: compute(run))
    written = []
    if folder is not None:
        if run.kind == "model" and run.model.n_states >= MANY_STATES:
            findings = wait_for("Planning", lambda: with_answers(run, findings))
        picture = wait_for("Drawing", lambda: draw(findings))
        written = [f"Wrote {', '.join(folder.write(run, findings, picture))} to {folder.path}"]
    if as_json:
        print_json(result_facts(findings.result))
    else:
        print(*result_lines(findings.result), *written, sep="\n")


def result_lines(result: Result) -> list[str]:
    """The text for people: the advice, the list, how good it is, and what it is for."""
    paragraphs = [[f"{text_of(result.title)}: {wording.size(result)}"], _advice_lines(result)]
    if result.shows_front:
        paragraphs += _front_paragraphs(result)
    paragraphs.append(term_lines(result.terms))
    return [line for paragraph in paragraphs if paragraph for line in ("", *paragraph)][1:]


def result_facts(result: Result) -> dict[str, Any]:
    """The object for `--json`."""
    facts = term_facts(result.terms) | {"front": None}
    if result.front is not None:
        facts |= _front_facts(result.front, len(result.terms.objectives))
    if result.size.steps is not None:
        facts |= {"steps": result.size.steps} | _quality_facts(result.quality)
    if result.logged_returns is not None:
        facts["logged_returns"] = result.logged_returns
    if result.advice or result.no_advice:
        facts["advice"] = result.advice
    return facts


def front_lines(
    result: Result,
    *,
    only: Sequence[int] | None = None,
    beside: Mapping[str, Sequence[float]] | None = None,
) -> list[str]:
    """The list of trade-offs as a table.

    Args:
        only: the rows to show. By default all, or evenly spaced ones if they are many.
        beside: further rows of returns, by name.
    """
    front, terms = result.front, result.terms
    assert front is not None
    shown = list(only or _spaced_rows(len(front)))
    columns: list[list[Any]] = [["#", *shown]]
    for i, name in enumerate(terms.objectives):
        heading = f"{name} (min)" if name in terms.minimize else name
        columns.append([heading, *(_return_cell(front, j, i) for j in shown)])
    # A menu's rows have other neighbours than the front's, and so other ratios and ranges.
    if only is None and front.ratio_name:
        ratios = front.ratios()
        columns.append([front.ratio_name, *(_ratio_cell(ratios.get(j)) for j in shown)])
    if only is None and front.ranges and len(front) > 1:
        ranges = _range_cells([front.ranges[j] for j in shown])
        columns.append([f"weight on {terms.objectives[0]}", *ranges])
    if len(terms.objectives) > 1:
        columns.append(["--preference", *(front.typed[j] or "none" for j in shown)])
    rows = [list(row) for row in zip(*columns, strict=True)]
    for name, returns in (beside or {}).items():
        rows.append([name, *returns] + [""] * (len(columns) - len(returns) - 1))
    lines = table_lines(rows)
    if only is None and len(shown) < len(front):
        lines.append(f"  ({len(shown)} of {len(front):,} shown; --out and --json give all)")
        if front.ratio_name:
            lines.append("  (each ratio is against the next cheaper row of the whole list)")
    if not all(front.typed[j] for j in shown):
        lines.append("  (no weights select a row marked none; morl query --trade-off N does)")
    if only is None and (left_out := wording.list_gap(front)):
        lines += ["", left_out]
    return lines


def _advice_lines(result: Result) -> list[str]:
    if result.no_advice:
        return [wording.no_advice(result.no_advice)]
    if result.advice is None:
        return []
    objectives = result.terms.objectives
    lines = advice_lines(result.advice, objectives)
    if result.preference is None and len(objectives) > 1:
        lines.insert(1, "  Every weight is 1 by default; --preference gives your own.")
    if result.logged_returns is not None:
        lines += ["", f"The logged behaviour earns {named(objectives, result.logged_returns)}."]
    return lines


def _front_paragraphs(result: Result) -> list[list[str]]:
    if result.front is None:
        return [[wording.no_front(result)]]
    paragraphs = [[f"{wording.front_heading(result)}:"], front_lines(result)]
    if result.front.measuring:
        paragraphs.append([wording.measuring(result.front.measuring)])
    if result.quality:
        paragraphs.append(_quality_lines(result.quality))
    return paragraphs


def _quality_lines(quality: Quality) -> list[str]:
    lines = [wording.certified_gap(quality)]
    if quality.informative_bound:
        lines += wording.assumption_lines(quality.informative_bound)
    if quality.estimated_loss is not None:
        lines.append(wording.estimated_loss(quality.estimated_loss))
    return lines


def _quality_facts(quality: Quality | None) -> dict[str, Any]:
    bound = quality.certificate if quality else None
    return {
        "certificate": msgspec.to_builtins(bound),
        "observed_certificate": msgspec.to_builtins(bound) if bound and bound.observed else None,
        "estimated_loss": quality.estimated_loss if quality else None,
    }


def _front_facts(front: TradeOffs, n_objectives: int) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "front": front.returns,
        "weights": [[None] * n_objectives if w is None else w for w in front.weights],
        "gap": front.gap,
        "complete": front.complete,
        "kind": front.kind,
        "supported": [w is not None for w in front.weights],
    }
    if n_objectives == 2:
        facts["increments"] = msgspec.to_builtins(front.increments)
    if front.measuring:
        facts |= {
            "played_returns": front.returns,
            "intervals": front.measuring.intervals,
            "measuring_episodes": front.measuring.episodes,
            "measuring_steps": front.measuring.steps,
        }
    return facts


def _spaced_rows(count: int) -> list[int]:
    """All rows of a short list; of a long one some, evenly spaced from the first to the last."""
    shown = count if count <= MOST_ROWS else _ROWS_OF_A_LONG_LIST
    return [round(row) for row in np.linspace(0, count - 1, shown).tolist()]


def _return_cell(front: TradeOffs, row: int, objective: int) -> float | str:
    mean = front.returns[row][objective]
    if front.measuring is None:
        return mean
    return wording.plus_minus(mean, front.measuring.intervals[row][objective])


def _ratio_cell(ratio: float | None) -> str:
    """With at least four significant digits."""
    if ratio is None:
        return ""
    decimals = int(np.clip(3 - np.floor(np.log10(max(ratio, 1e-300))), 0, _MOST_DECIMALS))
    return f"{ratio:,.{decimals}f}"


def _range_cells(ranges: list[tuple[float, float] | None]) -> list[str]:
    """With enough decimals to tell the ends of the narrowest range apart."""
    narrowest = min((ends[1] - ends[0] for ends in ranges if ends), default=1.0)
    decimals = int(np.clip(np.ceil(1 - np.log10(max(narrowest, 1e-300))), 4, _MOST_DECIMALS))
    return [f"{ends[0]:.{decimals}f} to {ends[1]:.{decimals}f}" if ends else "" for ends in ranges]
