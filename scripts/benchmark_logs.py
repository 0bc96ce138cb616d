"""The time and peak memory of fitting a large log or panel, and a tenth of it.

python scripts/benchmark_logs.py [--rows 10000000] [--panel]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.logs import fit, write_log
from benchmarks.measuring import in_new_process, peak_gigabytes, timed


def measure(path: Path, small: Path, as_panel: bool) -> tuple[float, float]:
    """CPU seconds to fit, and the whole process's peak gigabytes."""
    fit(small, as_panel)  # Imports and compiling take the same time for any log.
    return timed(fit, path, as_panel)[0], peak_gigabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--panel", action="store_true", help="a raw panel, not a log")
    arguments = parser.parse_args()
    rows, as_panel = arguments.rows, arguments.panel
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path, small = Path(folder, "log.csv"), Path(folder, "small.csv")
        write_log(small, 1000, as_panel)
        for size in (rows // 10, rows):
            write_log(path, size, as_panel)
            seconds, gigabytes = in_new_process(measure, path, small, as_panel)
            megabytes = path.stat().st_size / 1e6
            print(f"{size:>11,} rows, {megabytes:4.0f} MB: {seconds:5.1f} s, {gigabytes:.2f} GB")
            results.append(seconds)
    print(f"ten times the rows took {results[1] / results[0]:.1f} times as long")


if __name__ == "__main__":
    main()
