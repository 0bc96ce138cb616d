"""What `train`, `solve` and `fit` print of a run."""

from typing import TYPE_CHECKING, Any

from morl_agents.cli import advice, output, played, quality
from morl_agents.cli.fronts import front_heading, front_lines, increments
from morl_agents.cli.output import named, text_of
from morl_agents.cli.waiting import wait_for
from morl_envs._support.text import counted

if TYPE_CHECKING:
    from morl_agents.runs.folder import RunFolder
    from morl_agents.runs.run import Run


def finish(run: "Run", folder: "RunFolder | None", as_json: bool) -> None:
    """Write a run's files and print its summary. All that can fail comes before the first."""
    summary = wait_for("Planning", lambda: _summary(run, as_json))
    written = []
    if folder is not None:
        wait_for("Drawing", lambda: run.why_no_front or run.picture)
        written = [f"Wrote {', '.join(folder.write(run))} to {folder.path}"]
    if isinstance(summary, dict):
        output.print_json(summary)
    else:
        print(*summary, *written, sep="\n")


def _summary(run: "Run", as_json: bool) -> dict[str, Any] | list[str]:
    if run.log is None or (reason := run.why_no_front) is None:
        return _facts(run) if as_json else _lines(run)
    facts, lines = advice.lead(run)
    if facts["advice"] is None:
        raise reason
    if as_json:
        return output.term_facts(run) | {"front": None, "steps": run.log.steps} | facts
    return [
        *lines,
        "",
        f"No front: on the logged frequencies, {reason}.",
        "",
        *output.term_lines(run),
    ]


def _facts(run: "Run") -> dict[str, Any]:
    front = run.front
    facts = output.term_facts(run) | {"front": front.returns}
    facts |= {
        key: getattr(front, key) for key in ("weights", "gap", "complete", "kind", "supported")
    }
    if len(front.objectives) == 2:
        facts["increments"] = increments(front)
    if run.agent is not None:
        facts |= {"steps": run.agent.steps} | quality.facts(run)
    if run.heuristic:
        facts["played_returns"] = [run.notes.played.get(j) for j in range(len(front))]
    if run.logged_returns is not None:
        facts["logged_returns"] = run.logged_returns
    return facts | advice.lead(run)[0]


def _lines(run: "Run") -> list[str]:
    model, agent = run.model, run.agent
    ends = f" ({model.terminal.sum():,} terminal)" * bool(model.terminal.any())
    samples = "" if agent is None else f", {counted(agent.steps, 'sample')}"
    states = counted(model.n_states, "anchor" if run.heuristic else "state")
    size = f"{states}{ends}, {counted(model.n_actions, 'action')}{samples}"
    lines, heading = [f"{text_of(run.title)}: {size}", ""], front_heading(run.front)
    if run.log:
        lines += [*advice.lead(run)[1], ""]
        heading += ", planned on the logged frequencies and so optimistic"
    elif agent is not None:
        heading += ", as estimated"
    measured = run.notes.played
    lines += [
        f"{heading}:",
        "",
        *front_lines(run.front, only=list(measured) or None, played=measured),
        "",
    ]
    if run.logged_returns is not None:
        lines.append(f"The logged behaviour earns {named(run, run.logged_returns)}.")
    if run.heuristic:
        lines.append(f"For the {len(measured)} rows shown, a played return is {played.how()}.")
        lines += [run.heuristic.caveat, ""]
    elif agent is not None:
        lines += [*quality.lines(run), ""]
    return lines + output.term_lines(run)
