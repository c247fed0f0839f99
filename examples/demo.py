"""The whole loop on this machine, in a site that is thrown away: sweep, train, run, change, run again."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).parent
STEPS_BEFORE_FORECAST = 40


def spredict(*args: str, show: bool = True) -> str:
    if show:
        print(f"\n$ spredict {' '.join(args)}", flush=True)
    stdout = None if show else subprocess.PIPE
    done = subprocess.run(["spredict", *args], cwd=EXAMPLES, stdout=stdout, text=True, check=False)
    if done.returncode:
        sys.exit(f"spredict {args[0]} failed")
    return done.stdout


def run(log: Path, *job: str) -> None:
    """Submit a job to this machine, forecast it as it runs, and compare the prediction with the outcome."""
    predicted = json.loads(spredict("predict", "--local", "--json", *job, show=False))
    print(f"\n$ spredict submit --local {' '.join(job)} > train.log &", flush=True)
    start = time.monotonic()
    with log.open("w") as output:
        child = subprocess.Popen(["spredict", "submit", "--local", *job], cwd=EXAMPLES, stdout=output)
    while child.poll() is None and log.read_text().count("step=") < STEPS_BEFORE_FORECAST:
        time.sleep(0.2)
    spredict("status", "--log", str(log))
    if child.wait():
        sys.exit("the job failed")
    actual_s = time.monotonic() - start
    value, low, high = (predicted[f"runtime{end}_s"] for end in ("", "_low", "_high"))
    print(f"predicted {value:.1f} s (90%: {low:.1f} to {high:.1f}), actual {actual_s:.1f} s", end="")
    print(f", error {value / actual_s - 1:+.0%}")


def demo(log: Path) -> None:
    spredict("sweep", "run", "--local", "demo")
    spredict("sweep", "collect")
    spredict("train")
    print("\nThe sweep predicts small.sh, whose batch size of 24 it did not measure:", end="")
    run(log, "small.sh")
    print("\nA changed job is predicted from that run:", end="")
    run(log, "small.sh", "--steps", "200", "--batch-size", "32")
    print("\nA GPU job that nothing has measured gets a rough estimate from the card's datasheet:", end="")
    spredict("predict", "train.sh")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="spredict-demo-") as folder:
        for variable in ("SPREDICT_SITE", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
            os.environ[variable] = folder
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # spinning threads crawl on a busy machine
        demo(Path(folder, "train.log"))
