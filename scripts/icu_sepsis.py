"""Survival against drug doses on the ICU-Sepsis benchmark. It is not medical advice.

pip install icu-sepsis
python scripts/icu_sepsis.py [--plot docs/images/icu-sepsis.png] [--advice]
"""

import argparse
import sys
import time
import warnings
from importlib import metadata
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from panels import on_true_model

import morl_agents as ma
import morl_envs as me
from morl_envs._support.arrays import Floats, Ints

DOSE_LEVELS = 5
TERMINAL_STATES = (713, 714, 715)
SURVIVED = 714
DOSE_LIMITS = {"fluids": 8.0, "vasopressors": 1.0}


def load() -> tuple[me.MOMDP, Floats]:
    """The model, and the clinicians' policy as probabilities."""
    # This script shadows the package's name, and importing it would load the retired `gym` too.
    try:
        package = metadata.distribution("icu-sepsis")
    except metadata.PackageNotFoundError:
        sys.exit("this script needs the benchmark's data: pip install icu-sepsis")
    with np.load(str(package.locate_file("icu_sepsis/envs/assets/dynamics.npz"))) as data:
        transitions, initial, clinicians = data["tx_mat"], data["d_0"], data["expert_policy"]
        survival = np.einsum("sat,sat->sa", transitions, data["r_mat"])
    doses = np.divmod(np.arange(DOSE_LEVELS**2), DOSE_LEVELS)
    model = me.MOMDP(
        transitions,
        np.stack(np.broadcast_arrays(survival, *doses), axis=-1),
        initial=initial,
        terminal=TERMINAL_STATES,
        objectives=["survival", *DOSE_LIMITS],
        minimize=list(DOSE_LIMITS),
    )
    return model, clinicians


def simulate(model: me.MOMDP, policy: Floats, stays: int, seed: int) -> dict[str, Ints]:
    """The log of so many stays. As in real records, survival shows as a 1 in a stay's last row."""
    rng, moves = np.random.default_rng(seed), model.transitions
    before = np.append(0, moves.data.cumsum())
    stay, state, steps = np.arange(stays), rng.choice(model.n_states, stays, p=model.initial), []
    while len(stay):
        action = (policy[state].cumsum(axis=1)[:, :-1] <= rng.random((len(stay), 1))).sum(axis=1)
        drawn = before[moves.indptr[state * model.n_actions + action]] + rng.random(len(stay))
        reached = moves.indices[np.searchsorted(before, drawn) - 1]
        steps.append((stay, state, action, reached, ended := model.terminal[reached]))
        stay, state = stay[~ended], reached[~ended]
    names = "episode", "state", "action", "next_state", "terminal"
    log = dict(zip(names, map(np.concatenate, zip(*steps, strict=True)), strict=True))
    rewards = 1 * (log["next_state"] == SURVIVED), *np.divmod(log["action"], DOSE_LEVELS)
    return log | dict(zip(model.objectives, rewards, strict=True))


def show_advice(model: me.MOMDP, clinicians: Floats) -> None:
    """What a log of the clinicians' policy claims, beside the truth on the model."""
    warnings.simplefilter("ignore", me.TableWarning)  # Most pairs are thin.
    print("| Stays | Weights | Planned: claimed | true | Advice: estimated | interval | true |")
    print("|---" * 7 + "|")
    practice = me.evaluate(model, clinicians)
    for stays in (2_000, 20_000, 200_000):
        agent = ma.fit(simulate(model, clinicians, stays, seed=0), gamma=1, minimize=model.minimize)
        for w in ([1, 0, 0], [0.98, 0.01, 0.01]):
            advice, signed = agent.recommend(w), w * model.signs
            assert advice.interval is not None, advice.verdict
            claimed = me.solve(agent.model(), w).value - signed @ agent.logged_returns()
            planned, advised = (
                signed @ (me.evaluate(model, policy) - practice)
                for policy in (agent.policy(w).on(model), on_true_model(advice, model, clinicians))
            )
            print(
                f"| {stays:,} | {tuple(w)} | {claimed:.3f} | {planned:.3f} | {advice.gain:.3f} "
                f"| {advice.interval[0]:.3f} to {advice.interval[1]:.3f} | {advised:.3f} |",
                flush=True,
            )


def plot(model: me.MOMDP, marked: dict[str, Floats], path: Path) -> None:
    """The most survival for each total dose, with some policies' returns beside it."""
    total = np.array([[1, 0], [0, 1], [0, 1]])
    merged = model.replace(
        rewards=model.rewards @ total, objectives=["survival", "dose"], minimize=["dose"]
    )
    front = me.coverage_set(merged, epsilon=2e-5)
    figure = Figure(figsize=(7.5, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(front.returns[:, 1], front.returns[:, 0], label="most survival for the total dose")
    for (label, returns), marker, colour in zip(marked.items(), "osD", "123", strict=True):
        survival, dose = returns @ total
        axes.plot(dose, survival, marker, color=f"C{colour}", markersize=8, label=label)
    axes.set(
        title="ICU-Sepsis: a benchmark, not medical advice",
        xlabel="expected dose levels of both drugs, summed over a stay",
        ylabel="probability of survival",
    )
    axes.grid(alpha=0.3)
    axes.legend(loc="center right")
    figure.savefig(path, dpi=120)
    print(f"plotted {len(front)} policies, within {front.gap:.1g} of the best, in {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", type=Path, help="where to save the picture")
    parser.add_argument("--advice", action="store_true", help="show advice from simulated logs")
    arguments = parser.parse_args()
    model, clinicians = load()
    if arguments.advice:
        show_advice(model, clinicians)
        return

    def show(name: str, returns: Floats, note: str = "") -> None:
        print(f"{name:<34}" + "".join(f"{x:>14.6f}" for x in returns), note)

    print(f"{'policy':<34}" + "".join(f"{name:>14}" for name in model.objectives))
    for w in ([1, 0, 0], [0.998, 0.001, 0.001], [0.98, 0.01, 0.01]):
        best = me.solve(model, w)
        show(f"best for {w}", best.returns, f"  value {best.value:.6f}")

    began = time.perf_counter()
    mixture = me.solve_constrained(model, maximize="survival", at_most=DOSE_LIMITS)
    seconds = time.perf_counter() - began
    marked = {
        "best with doses of at most (8, 1)": mixture.returns,
        "clinicians": me.evaluate(model, clinicians),
        "uniformly random": me.evaluate(model, np.full(clinicians.shape, 1 / model.n_actions)),
    }
    for name, returns in marked.items():
        show(name, returns)
    print(
        f"\nthe constrained answer mixes {len(mixture.weights)} policies and took {seconds:.1f} s"
    )
    for drug, price in mixture.prices.items():
        print(f"one more dose level of {drug} would add about {price:.4f} to survival")
    if arguments.plot:
        plot(model, marked, arguments.plot)


if __name__ == "__main__":
    main()
