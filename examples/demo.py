"""The whole loop on this machine, in a site that is thrown away: sweep, train, predict, run."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).parent


def spredict(*args: str, show: bool = True) -> str:
    if show:
        print(f"\n$ spredict {' '.join(args)}", flush=True)
    stdout = None if show else subprocess.PIPE
    done = subprocess.run(["spredict", *args], cwd=EXAMPLES, stdout=stdout, text=True, check=False)
    if done.returncode:
        sys.exit(f"spredict {args[0]} failed")
    return done.stdout


def demo() -> None:
    spredict("sweep", "run", "--local", "demo")
    spredict("sweep", "collect")
    spredict("train")
    spredict("predict", "--local", "--explain", "small.sh")
    predicted = json.loads(spredict("predict", "--local", "--json", "small.sh", show=False))

    print("\nRunning small.sh, whose batch size of 24 was not swept ...", flush=True)
    start = time.monotonic()
    subprocess.run(["bash", "small.sh"], cwd=EXAMPLES, stdout=subprocess.DEVNULL, check=True)
    actual_s = time.monotonic() - start
    value, low, high = (predicted[f"runtime{end}_s"] for end in ("", "_low", "_high"))
    print(f"predicted {value:.1f} s (90%: {low:.1f} to {high:.1f}), actual {actual_s:.1f} s", end="")
    print(f", error {value / actual_s - 1:+.0%}")
    if predicted["energy_j"] is None:
        print("Energy is unmeasured: this machine has no meter that spredict can read (NVML or RAPL).")

    print("\nA GPU job that nothing has measured gets a rough estimate from the card's datasheet:", end="")
    spredict("predict", "train.sh")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="spredict-demo-") as folder:
        for variable in ("SPREDICT_SITE", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
            os.environ[variable] = folder
        demo()
