"""The empirical model: the frequencies of an experience, as a `MOMDP`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from morl_envs._support.arrays import Floats, Ints, offsets_of, row_of_each, row_sums
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import UNSEEN, Counts, Transitions
from morl_envs.model.momdp import MOMDP
from morl_envs.model.outcomes import Outcomes


def empirical_model(
    experience: Experience,
    gamma: float,
    horizon: int | None,
    objectives: Iterable[str],
    worst: Floats,
    minimize: Iterable[int | str] = (),
    rewards: Floats | None = None,
    sources: Mapping[str, str] | None = None,
) -> MOMDP:
    """A model that counts on nothing that was not tried.

    Untried pairs are not allowed. A state that was entered but never left pays `worst` for the
    rest of the episode, and so does a pair at a step for which its reward was not seen. With no
    end to the episode in sight, that rest is one step for each state. `rewards` (S, A, steps, d)
    replaces those that were seen. Random rewards keep their distribution where it is known.
    """
    initial, (counts, visits) = experience.start_distribution, _with_last_steps(experience)
    # A forbidden action may have been tried before its state first showed a mask.
    allowed = (visits > 0) & experience.allowed
    if not initial.any():
        raise ValueError("there is no experience yet; call learn first")
    entered, left = initial > 0, allowed.any(axis=1)
    entered[counts.next_state[~counts.terminated]] = True
    terminal, stranded = ~entered & ~left, np.flatnonzero(entered & ~left)
    stand_in = experience.allowed[stranded].argmax(axis=1)
    allowed[stranded, stand_in], allowed[terminal] = True, experience.allowed[terminal]

    seen = None
    if rewards is None:
        rewards = np.where(experience.reward_count[..., None], experience.reward_mean, worst)
        seen = _with_their_rewards(experience, counts) if experience.rewards_vary else None
    endless = gamma == 1 and horizon is None
    worst = worst * (np.count_nonzero(experience.live) if endless else 1)
    table = np.moveaxis(rewards, 2, 0).copy()
    table[:, stranded, stand_in] = worst

    frequency = counts.count / visits.ravel()[row_of_each(counts.offsets)]
    rows = seen or Outcomes(counts.offsets, counts.next_state, frequency, counts.terminated, None)
    pairs = stranded * experience.n_actions + stand_in
    places, lengths = rows.offsets[pairs], np.diff(rows.offsets)
    lengths[pairs] = 1
    outcomes = Outcomes(
        offsets_of(lengths),
        np.insert(rows.next_state, places, stranded),
        np.insert(rows.probability, places, 1.0),
        np.insert(rows.terminated, places, endless),
        None if rows.reward is None else np.insert(rows.reward, places, worst, axis=0),
    )
    return MOMDP(
        outcomes, table if len(table) > 1 else table[0], initial,
        terminal, allowed, gamma, horizon, objectives, minimize=minimize,
        states=experience.states.snapshot(), actions=experience.actions.snapshot(),
        rewards_are_means=experience.rewards_vary and seen is None, sources=sources,
    )  # fmt: skip


def _with_last_steps(experience: Experience) -> tuple[Counts, Ints]:
    """The counts and visits, with an ending for each pair that was met only at the last step.

    Such an ending is all that was seen of the pair, so the model takes it. It may have been a
    clock's, so it is not among the counts that bounds and optimistic plans rest on.
    """
    counts, visits = experience.counts, experience.visits
    only_last = experience.ended_on_time & (visits == 0)
    if not only_last.any():
        return counts, visits
    pairs = np.flatnonzero(only_last)
    places = counts.offsets[pairs]
    endings = Counts(
        offsets_of(np.diff(counts.offsets) + only_last.ravel()),
        np.insert(counts.next_state, places, pairs // experience.n_actions),
        np.insert(counts.terminated, places, True),
        np.insert(counts.count, places, 1),
    )
    return endings, visits + only_last


def _with_their_rewards(experience: Experience, counts: Counts) -> Outcomes | None:
    """An outcome for each transition and each reward that came with it, if those were kept."""
    distinct = experience.distinct_transitions()
    if distinct is None or experience.reward_steps > 1:
        return None
    seen, times = distinct
    whole = seen.next_state != UNSEEN
    totals = experience.visits.sum(), experience.reward_count.sum()
    if (times[whole].sum(), times.sum()) != totals:  # An older file, or an interrupt, lost some.
        return None
    pair = seen.state * experience.n_actions + seen.action
    row, next_state, terminated, weight = (
        np.concatenate([own[whole], shared])
        for own, shared in zip(
            (np.arange(len(pair)), seen.next_state, seen.terminated, times),
            _shared_out(counts, seen, times, pair),
            strict=True,
        )
    )
    order = np.lexsort((next_state, pair[row]))
    row = row[order]
    return Outcomes(
        offsets_of(np.bincount(pair[row], minlength=experience.visits.size)),
        next_state[order].astype(np.int32),
        weight[order] / experience.reward_count.ravel()[pair[row]],
        terminated[order],
        seen.reward[row],
    )


def _shared_out(counts: Counts, seen: Transitions, times: Ints, pair: Ints) -> tuple[Any, ...]:
    """Share each cut-off step among the successors of its pair, by their frequencies."""
    cut_off = np.flatnonzero(seen.next_state == UNSEEN)
    shares = offsets_of(np.diff(counts.offsets)[pair[cut_off]])
    owner = row_of_each(shares)
    row = cut_off[owner]
    entry = counts.offsets[pair[row]] + np.arange(len(row)) - shares[owner]
    weight = times[row] * counts.count[entry] / row_sums(counts.offsets, counts.count)[pair[row]]
    return row, counts.next_state[entry], counts.terminated[entry], weight
