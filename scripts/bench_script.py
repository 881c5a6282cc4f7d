"""Measure the time that tune adds to a script's run.

A study of a script that only prints its scores is timed from each run's start to the next one's, so
claiming, sampling, the working folder, the reports and the stored agent all count. The same script is then run
alone as often. It uses TUNE_STORAGE, or else a SQLite file.
"""

import argparse
import contextlib
import logging
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import tune

SCRIPT = """\
import sys, time
with open({log!r}, "a") as log:
    print(time.time(), file=log)
for point in range({points}):
    print(f"score={{point + hash(str(sys.argv)) % 100}}")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--points", type=int, default=10, help="scores that each run prints")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        log = Path(folder, "starts.log")
        Path("train.py").write_text(SCRIPT.format(log=str(log), points=options.points))

        def seconds_per_run() -> float:
            starts = list(map(float, log.read_text().split()))[-options.runs :]
            return (starts[-1] - starts[0]) / (options.runs - 1)

        study = {
            "command": [sys.executable, "train.py", "{seed}", "{args}"],
            "params": {"x": {"uniform": [0, 1]}},
            "evaluation": {"metric": "score"},
            "budget": {"trials": options.runs},
            "pruner": "none",
            "confirm": False,
        }
        tune.start(study, name=f"overhead-{uuid.uuid4().hex[:6]}", workers=1)
        tuned = seconds_per_run()
        for _ in range(options.runs):
            subprocess.run([sys.executable, "train.py"], stdout=subprocess.DEVNULL, check=True)
        alone = seconds_per_run()
    print(f"A run takes {alone:.3f} s alone and {tuned:.3f} s in a study: tune adds {tuned - alone:.3f} s.")


if __name__ == "__main__":
    main()
