"""Coverage set; S=1,000, A=4, 3 successors, d=2; to the loss of Storm at precision 1/100."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import stormpy

import morl_envs as me
from benchmarks.losses import race_to_loss
from benchmarks.measuring import best_in_turns, random_model, timed

METHODS = ("TOPOLOGICAL", "VALUE_ITERATION", "POLICY_ITERATION")


def storm_model(model: me.MOMDP) -> Any:
    """The model in Storm's explicit format, with the discount as a leak to a sink."""
    sink, outcomes = model.n_states, model.outcomes
    nothing = [0] * model.n_objectives
    lines = [
        "@type: MDP", "@parameters", "", "@reward_models", " ".join(model.objectives),
        "@nr_states", str(sink + 1), "@nr_choices", str(model.playable.size + 1), "@model",
    ]  # fmt: skip
    for pair, (state, action) in enumerate(np.ndindex(model.playable.shape)):
        if action == 0:
            lines.append(f"state {state} {nothing}{' init' if model.initial[state] else ''}")
        lines.append(f"\taction {action} {model.rewards[state, action].tolist()}")
        for entry in range(*outcomes.offsets[pair : pair + 2]):
            chance = model.gamma * outcomes.probability[entry]
            lines.append(f"\t\t{outcomes.next_state[entry]} : {chance}")
        lines.append(f"\t\t{sink} : {1 - model.gamma}")
    lines += [f"state {sink} {nothing} sink", f"\taction 0 {nothing}", f"\t\t{sink} : 1", ""]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.drn")
        path.write_text("\n".join(lines))
        return stormpy.build_model_from_drn(str(path))


def run() -> None:
    model = random_model(1_000, 4, 3, 2)
    theirs = storm_model(model)
    goals = ", ".join(f'R{{"{name}"}}max=? [C]' for name in model.objectives)
    query = stormpy.parse_properties(f"multi({goals})")[0]

    def check(method: str) -> Any:
        settings = stormpy.Environment()
        settings.modelchecker().multi().precision = stormpy.Rational("1/100")
        settings.solver().min_max().method = getattr(stormpy.developer.MinMaxMethod, method)
        return stormpy.model_checking(theirs, query, environment=settings)

    stormpy.developer.set_log_level(stormpy.developer.LogLevel.ERR)
    method = min(METHODS, key=lambda method: timed(check, method)[0])
    ((seconds, result),) = best_in_turns(lambda: timed(check, method), warm_up=False)
    returns = np.array(result.get_under_approximation().vertices, dtype=float)
    race_to_loss(model, returns, seconds, f"Storm, {method.lower()}", slack=1e-3)
