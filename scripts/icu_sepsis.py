"""Survival against drug doses on the ICU-Sepsis benchmark. It is not medical advice.

pip install icu-sepsis
python scripts/icu_sepsis.py [--plot docs/images/icu-sepsis.png]
"""

import argparse
import sys
import time
from importlib import metadata
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import morl_envs as me
from morl_envs._support.arrays import Floats

DOSE_LEVELS = 5
TERMINAL_STATES = (713, 714, 715)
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
    arguments = parser.parse_args()
    model, clinicians = load()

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
