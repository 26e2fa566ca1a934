"""Run four writers, two schedulers and a SQL reader on one store, and kill another process while it seals."""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.storage.crowd import run_crowd


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long they run after the kill")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder:
        counts = run_crowd(Path(folder) / "store", seconds)
    print(", ".join(f"{name} {count:,}" for name, count in counts.items()))
    print(f"{seconds:g} seconds with no error, and nothing lost or doubled")


if __name__ == "__main__":
    main()
