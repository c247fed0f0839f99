"""Whole-process time of `predict`, and how long hung Slurm commands delay a submission.

    python benchmarks/latency.py TABLE.csv...

The tables must hold ResNet-50 on a V100. The second site has each row ten times, under other names.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

SCRIPT = """#!/bin/bash
#SBATCH --gres=gpu:v100:1
python train.py --model resnet50 --dataset imagenet --batch-size 128 --epochs 6
"""
PREDICT = ("spredict", "predict", "--json", "train.sh")


def seconds(*argv: str) -> float:
    start = time.perf_counter()
    subprocess.run(argv, check=True, capture_output=True)
    return time.perf_counter() - start


def train(tables: list[Path], copies: int) -> None:
    for table in tables:
        rows = list(csv.DictReader(table.read_text().splitlines()))
        for copy in range(copies):
            suffix = f"-copy{copy}" if copy else ""
            with open("table.csv", "w", newline="") as file:
                writer = csv.DictWriter(file, rows[0])
                writer.writeheader()
                writer.writerows(row | {"workload": row["workload"] + suffix} for row in rows)
            seconds("spredict", "import", "measurements", "table.csv")
    print(f"{copies} x the rows: train {seconds('spredict', 'train'):.0f} s", end="; ")


def compare() -> None:
    assert b'"source": "sweep"' in subprocess.check_output(PREDICT)
    pairs = [(seconds(*PREDICT), seconds(sys.executable, "-c", "import pandas, xgboost")) for _ in range(11)]
    ours_ms, ratio = 1000 * median(ours for ours, _ in pairs), median(ours / theirs for ours, theirs in pairs)
    print(f"predict {ours_ms:.0f} ms, {ratio:.2f} of importing pandas and XGBoost", flush=True)


def hang() -> None:
    Path("bin").mkdir()
    for name in ("sbatch", "sinfo", "scontrol", "squeue", "sacct", "sacctmgr"):
        body = "" if name == "sbatch" else "exec sleep 600"
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)
    search = f"PATH={Path('bin').absolute()}:{os.environ['PATH']}"
    took_s = seconds("env", search, "XDG_STATE_HOME=fresh", "spredict", "submit", "train.sh")
    print(f"submit with every other Slurm command hung: {took_s:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=lambda name: Path(name).absolute())
    tables = parser.parse_args().tables
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ.update(dict.fromkeys(("SPREDICT_SITE", "XDG_STATE_HOME", "XDG_CONFIG_HOME"), folder))
            Path("train.sh").write_text(SCRIPT)
            train(tables, copies)
            compare()
            if copies == 1:
                hang()
