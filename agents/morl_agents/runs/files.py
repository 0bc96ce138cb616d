"""A run's files: writing them, and opening those of this and every earlier format."""

import hashlib
import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec.structs import replace

import morl_agents as ma
import morl_envs as me
from morl_agents.runs.compute import Findings, compute, measured_front
from morl_agents.runs.result import AnswerBook, Result
from morl_agents.runs.run import (
    AGENT_FILE,
    FRONT_FILE,
    MODEL_FILE,
    NOTES_FILE,
    RESULT_FILE,
    STUDY_FILE,
    UNFINISHED_FILE,
    UNFINISHED_NOTES,
    Environment,
    Notes,
    Run,
)
from morl_agents.runs.transaction import committed
from morl_envs._support.archive import FORMAT_VERSION, Arrays, read_archive, write_archive
from morl_envs._support.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _SavedResult(msgspec.Struct):
    digest: str
    """Of the files that it was computed from, since a user's `agent.save` may change them."""
    result: Result
    answers: AnswerBook | None = None


class _Version(msgspec.Struct):
    version: int


def write_run(folder: Path, run: Run, findings: Findings, picture: bytes | None) -> list[str]:
    """Write every file to an empty folder, and return the names of those that people open."""
    from morl_envs.tables.write import write_csv

    if isinstance(run.source, me.MOMDP):
        me.save_model(run.source, folder / (name := MODEL_FILE))
    else:
        run.source.save(folder / (name := AGENT_FILE))
    write_notes(folder / NOTES_FILE, replace(run.notes, file=name, extends_result=False))
    result, front = findings.result, findings.front
    with write_atomically(folder / RESULT_FILE) as file:
        saved = _SavedResult(_digest(folder, name), result, findings.answers)
        file.write(msgspec.json.encode(saved))
    if front is None or picture is None:
        return [name, NOTES_FILE]
    if run.kind != "measured":  # A measured front is saved with its agent, which plays it.
        write_archive(folder / FRONT_FILE, "front", {}, _policy_arrays(front))
    write_csv(folder / "front.csv", *_front_table(result))
    with write_atomically(folder / "front.png") as file:
        file.write(picture)
    return ["front.csv", "front.png", name, NOTES_FILE]


def write_notes(path: Path, notes: Notes) -> None:
    text = msgspec.json.encode(replace(notes, version=FORMAT_VERSION))
    with write_atomically(path) as file:
        file.write(msgspec.json.format(text) + b"\n")


def front_figure(findings: Findings) -> "Figure":
    """The picture of a front, whose title says what its returns rest on."""
    result, front, band, _ = findings
    assert front is not None
    marks = {name: np.array(returns) for name, returns in result.marks.items()}
    title = f"{result.title}, planned on its frequencies" if result.kind == "log" else result.title
    return me.plot_front(front, title=title, marks=marks, interval=band)


def draw(findings: Findings) -> bytes | None:
    """The contents of `front.png`, if there is a front."""
    if findings.front is None:
        return None
    buffer = io.BytesIO()
    front_figure(findings).savefig(buffer, format="png", dpi=110, pil_kwargs={"compress_level": 1})
    return buffer.getvalue()


def _front_table(result: Result) -> tuple[list[str], list[list[Any]]]:
    """The header and rows of `front.csv`."""
    front, names = result.front, result.terms.objectives
    assert front is not None
    header = [*names, *(f"weight {name}" for name in names)]
    rows: list[list[Any]] = [
        [*returns, *(weights or [np.nan] * len(names))]
        for returns, weights in zip(front.returns, front.weights, strict=True)
    ]
    if front.ratio_name:
        header.append(front.ratio_name)
        ratios = front.ratios()
        for j, row in enumerate(rows):
            row.append(ratios.get(j))
    if front.measuring:
        header += [f"{name}_{end}" for name in names for end in ("low", "high")]
        for row, intervals in zip(rows, front.measuring.intervals, strict=True):
            row += [end for interval in intervals for end in interval]
    return header, rows


def _policy_arrays(front: "me.Front") -> Arrays:
    if front.kind == "coverage":
        tables = np.asarray(front.policies)
        return {"policies": tables.astype(np.min_scalar_type(tables.max()))}
    # The policies of a Pareto front share their nodes, and differ in where they start.
    starts = np.array([policy.starts for policy in front.policies])
    return {"starts": starts, **front.policies[0].controller._asdict()}


def open_run(folder: str | Path) -> Run:
    """The run in a folder; or an agent that `save` wrote, as a file or as `agent.npz` in one."""
    folder = Path(folder)
    if folder.is_file():
        return Run(_load(folder), Notes(title=folder.stem))
    files = committed(folder)
    if (files / NOTES_FILE).is_file():
        notes = read_notes(files / NOTES_FILE)
        return _migrated(Run(_load(files / notes.file), notes))
    for name in (AGENT_FILE, MODEL_FILE):
        if (files / name).is_file():
            return open_run(files / name)
    if (files / UNFINISHED_NOTES).is_file():
        return _migrated(
            Run(ma.load(files / UNFINISHED_FILE), read_notes(files / UNFINISHED_NOTES))
        )
    if (folder / STUDY_FILE).is_file():
        raise ValueError(
            f"{folder} holds a study, which takes no question or weights; morl report {folder} "
            "writes its page"
        )
    raise ValueError(
        f"{folder} holds no run; make one with morl train, solve or fit, and --out {folder}"
    )


def open_findings(folder: str | Path, run: Run) -> Findings:
    """The result of the run that was opened from this folder, with its policies."""
    saved = _saved_result(Path(folder))
    if saved is None:
        return compute(run)
    result = saved.result
    if result.front is None:
        return Findings(result, None)
    if result.front.measuring:
        return Findings(result, measured_front(run))
    try:
        with read_archive(committed(Path(folder)) / FRONT_FILE, "front") as (_, arrays):
            policies = _policies_from(arrays, run.model)
    except (FileNotFoundError, ValueError):  # It is missing or damaged, and can be computed again.
        return compute(run)
    return Findings(result, _front_of(result, policies))


def open_answers(folder: Path, preferences: Sequence[Sequence[float]], plan: bool) -> Findings:
    """A run's result with its `answers`. Saved answers spare us loading the model and policies.

    Args:
        preferences: more weights to answer.
        plan: whether a log's answers include its plan, even if the run did not ask for it.
    """
    saved = _saved_result(folder)
    if saved and saved.answers and not preferences:
        return Findings(saved.result, _front_of(saved.result, ()), answers=saved.answers)
    from morl_agents.runs.answer_book import with_answers  # It loads the planners.

    findings = open_findings(folder, run := open_run(folder))
    if plan:
        findings = findings._replace(result=replace(findings.result, shows_front=True))
    return with_answers(run, findings, preferences)


def _front_of(result: Result, policies: Any) -> "me.Front":
    rows, objectives = result.front, result.terms.objectives
    assert rows is not None
    return me.Front(
        returns=np.array(rows.returns),
        policies=policies,
        weights=np.array([w or [np.nan] * len(objectives) for w in rows.weights]),
        gap=np.inf if rows.gap is None else rows.gap,
        complete=rows.complete,
        objectives=tuple(objectives),
        signs=np.array(result.terms.signs),
        kind=rows.kind,
    )


def read_notes(path: Path) -> Notes:
    """The notes in a file of this or an earlier format."""
    text = path.read_bytes().removeprefix(b"\xef\xbb\xbf")  # An editor may have added this mark.
    try:
        version = msgspec.json.decode(text, type=_Version).version
        if version > FORMAT_VERSION:
            raise ValueError(f"{path.parent} was written by a newer release; upgrade morl-envs")
        notes = msgspec.json.decode(text, type=Notes)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is damaged ({error}); delete it, or run again") from None
    if version == 2 and notes.environment is None and "objectives" in notes.sources:
        notes.environment = Environment(notes.title)  # `morl solve ENV` did not record it.
    return notes


def _migrated(run: Run) -> Run:
    """Formats 1 and 2 tried "observed" on every run, where we now save it with the agent."""
    if run.notes.version < 3 and run.kind == "counts":
        environment = run.notes.environment or Environment(run.notes.title)
        if not environment.imports_code:  # Then it is ours, Gymnasium's or MO-Gymnasium's.
            parts = run.agent.assumptions.deterministic
            with suppress(ma.AssumptionError):
                run.agent.assume(deterministic={*parts, "observed"})
    return run


def _saved_result(folder: Path) -> _SavedResult | None:
    """None for formats 1 and 2, for samples with no result, and for files that have changed."""
    files = committed(folder)
    if not ((files / RESULT_FILE).is_file() and (files / NOTES_FILE).is_file()):
        return None
    try:
        saved = msgspec.json.decode((files / RESULT_FILE).read_bytes(), type=_SavedResult)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None  # It can be computed again.
    is_current = saved.digest == _digest(files, read_notes(files / NOTES_FILE).file)
    return saved if is_current else None


def _digest(folder: Path, source_name: str) -> str:
    digest = hashlib.sha256((folder / source_name).read_bytes())
    digest.update((folder / NOTES_FILE).read_bytes())
    return digest.hexdigest()


def _load(file: Path) -> "ma.Agent | me.MOMDP":
    return me.load_model(file) if file.name == MODEL_FILE else ma.load(file)


def _policies_from(arrays: Mapping[str, Any], model: "me.MOMDP") -> Any:
    from morl_envs.planning.memory_policy import Controller, MemoryPolicy
    from morl_envs.planning.policies import PolicyArray

    if "policies" in arrays:
        return PolicyArray(arrays["policies"].astype(np.int64), model)
    nodes = Controller(*(arrays[name] for name in Controller._fields))
    return tuple(MemoryPolicy(model, "return aimed for", nodes, row) for row in arrays["starts"])
