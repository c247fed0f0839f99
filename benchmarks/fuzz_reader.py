"""Damage batch scripts and the files beside them at random, and read each. It must never crash or hang.

usage: fuzz_reader.py [SECONDS [SEED]]
"""

import random
import re
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from textwrap import dedent

from slurm_predict.errors import InputError
from slurm_predict.records.job import Submission
from slurm_predict.script import reader
from slurm_predict.script.summary import summary

ROOT = Path(__file__).parent.parent
ODD = (
    "",
    "0",
    "-1",
    "1e999",
    "9" * 5000,
    "None",
    "[]",
    "{}",
    "'",
    '"',
    "$(",
    "${",
    "\\",
    "\n",
    "\x01",
    "²",
    "$(x)",
)


def seeds() -> list[dict[str, str]]:
    """The jobs of the reader's tests, each as the files of a folder."""
    sys.path.insert(0, str(ROOT))
    from tests.script import test_against_bash, test_configs, test_frameworks, test_python, test_shell

    cases = {path.name: path.read_text() for path in (ROOT / "tests/cases/scripts").iterdir()}
    jobs = [
        {"job.sh": text} | {other: cases[other] for other in cases if other in text}
        for name, text in cases.items()
        if name.endswith(".sh")
    ]
    jobs += [{"job.sh": script} for script, _ in test_shell.SCRIPTS.values()]
    jobs += [{"job.sh": test_against_bash.Generator(seed, doubt=True).script()} for seed in range(30)]
    jobs += [{"job.sh": command, **files} for command, files, _ in test_frameworks.RUNS.values()]
    jobs += [
        {"job.sh": f"python train.py {args}", "train.py": text}
        for text, args, _ in test_python.PROGRAMS.values()
    ]
    jobs += [{"job.sh": "python src/train.py experiment=long", **test_configs.HYDRA}] * 15
    return [{name: dedent(text) for name, text in job.items()} for job in jobs]


def pieces(text: str) -> list[str]:
    return re.findall(r"\w+|\s+|\W", text) or [""]


def damaged(text: str, donor: str, chance: random.Random) -> str:
    parts, spare = pieces(text), pieces(donor)
    for _ in range(chance.randint(1, 4)):
        at, start = chance.randrange(len(parts) + 1), chance.randrange(len(spare))
        new = chance.choice([[chance.choice(ODD)], spare[start : start + chance.choice([1, 1, 3, 12])]])
        parts[at : at + chance.choice([0, 1, 1, 3])] = new * chance.choice([1] * 20 + [200])
    return "".join(parts)


def without_excuses(reason):
    """The reader turns a fault of its own into a note; here it must show."""

    def strict(error: Exception) -> str:
        if reader.FAULT in reason(error):
            raise error
        return reason(error)

    return strict


def main(seconds: float = 120, seed: int = 0) -> int:
    chance, jobs = random.Random(seed), seeds()
    crashes: Counter[str] = Counter()
    count, slowest = 0, 0.0
    reader._reason = without_excuses(reader._reason)
    while time.process_time() < seconds:
        job = dict(chance.choice(jobs))
        name = chance.choice(list(job))
        donors = [
            text for other in jobs for key, text in other.items() if Path(key).suffix == Path(name).suffix
        ]
        job[name] = damaged(job[name], chance.choice(donors), chance)
        with tempfile.TemporaryDirectory() as folder:
            for name, text in job.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_text(text)
            script = f"#!/bin/bash\n#SBATCH --gres=gpu:2\n{job['job.sh']}".encode()
            started = time.process_time()
            try:
                summary(
                    reader.read_job(Submission((), "job.sh", (), script, Path(folder), {}), site_dir=None)
                )
            except InputError:
                pass
            except Exception:
                crashes["".join(traceback.format_exc(-2).splitlines(keepends=True)[:-1])] += 1
        count, slowest = count + 1, max(slowest, time.process_time() - started)
    print(*crashes, sep="\n")
    print(f"{count} damaged jobs, {crashes.total()} crashes, slowest {slowest:.2f} s of CPU time")
    return bool(crashes)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
