"""Time morl-envs beside its peers. docs/performance.md has the method and the figures.

pip install --group peers
python scripts/benchmark.py [SECTION ...]
"""

import argparse
import importlib
import os
import warnings

SECTIONS = (
    "single", "preferences", "storm", "linear_support", "ucbvi", "generative", "hard", "steps",
    "fronts", "certificates", "threads", "scale", "largest", "four_room", "startup", "logs",
    "report",
    "study",
    "workers", "training",
)  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    chosen = parser.parse_args().sections or SECTIONS
    if unknown := [name for name in chosen if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    # The libraries read these when they are imported.
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    warnings.filterwarnings("ignore", ".*precision lowered by casting")
    for name in chosen:
        section = importlib.import_module(f"benchmarks.{name}")
        print(f"\n{name}: {section.__doc__.splitlines()[0]}", flush=True)
        section.run()


if __name__ == "__main__":
    main()
