"""Pack a benchmark's runs into the package, from studies of its spec or of some of its agents.

morl compare agents/morl_agents/studies/published/finite.toml --out runs/finite --jobs 2
python scripts/publish_benchmark.py finite runs/finite
"""

import argparse

from morl_agents.studies.benchmarks import publish
from morl_agents.studies.folder import StudyFolder
from morl_agents.studies.spec import BENCHMARKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("studies", nargs="+", type=StudyFolder, help="their folders")
    arguments = parser.parse_args()
    print(f"Published {publish(arguments.benchmark, arguments.studies)} runs")


if __name__ == "__main__":
    main()
