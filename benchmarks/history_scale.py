"""Time and peak memory of `import sacct` and `train` on made-up logs, and of a question to the result.

usage: history_scale.py [JOBS]    (default 1,000,000; a quarter of that is run too, to show the growth)
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from slurm_predict.history.job_features import Ask
from slurm_predict.history.recent_jobs import SiteHistory
from slurm_predict.site.places import locate
from slurm_predict.units import slurm_duration

HEADER = "JobID|User|Account|JobName|Partition|Submit|Start|End|Elapsed|Timelimit|State|ReqTRES|AllocTRES\n"
USERS, PROGRAMS_EACH, JOBS_A_DAY = 1000, 6, 5000
START = 1_700_000_000


def write_log(path, count):
    """Each job has a batch step, as in a dump made without -X. Returns the programs and the last time."""
    chance = random.Random(0)
    programs = [
        (f"user{user}", f"program-{'abcdef'[at]}", 2 ** chance.randrange(7), chance.lognormvariate(7.5, 1.5))
        for user in range(USERS)
        for at in range(PROGRAMS_EACH)
    ]
    with path.open("w") as file:
        file.write(HEADER)
        for number in range(count):
            user, name, cpus, usual_s = chance.choice(programs)
            limit_s = request_s(usual_s)
            elapsed_s = min(round(usual_s * chance.lognormvariate(0, 0.5)), limit_s)
            state = "TIMEOUT" if elapsed_s == limit_s else "FAILED" if chance.random() < 0.1 else "COMPLETED"
            submit = START + number * 86400 // JOBS_A_DAY
            times = "|".join(
                time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(submit + later_s))
                for later_s in (0, 60, 60 + elapsed_s)
            )
            tres, ran = f"cpu={cpus},mem={cpus * 4}G,node=1", f"{times}|{slurm_duration(elapsed_s)}"
            file.write(
                f"{number}|{user}|lab|{name}|all|{ran}|{slurm_duration(limit_s)}|{state}|{tres}|{tres}\n"
            )
            file.write(f"{number}.batch||lab|batch||{ran}||{state}||{tres}\n")
    return programs, submit


def request_s(usual_s):
    return (int(usual_s * 4 / 3600) + 1) * 3600


def timed(label, env, *args):
    started = time.monotonic()
    child = subprocess.Popen(
        [sys.executable, "-m", "slurm_predict", *args], env=env, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{label} failed")
    wall_s, cpu_s = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    print(f"  {label:13} {wall_s:6.1f} s, {cpu_s:6.1f} s of CPU, {usage.ru_maxrss / 1024:5.0f} MiB")


def ask_warm(env, programs, now):
    started, history = time.process_time(), SiteHistory(locate(env)[0])
    history.refresh(now)
    print(f"  the service reads the history in {time.process_time() - started:.1f} s of CPU", end="")
    times_ms = []
    for user, name, cpus, usual_s in programs[:300]:
        started = time.process_time()
        history.answer(user, Ask(name, cpus, 0, None, request_s(usual_s)), now, 1, 0.01, False)
        times_ms.append(1000 * (time.process_time() - started))
    print(f", and answers in {statistics.median(times_ms):.1f} ms (median)")


def main(jobs):
    for count in (jobs // 4, jobs):
        with tempfile.TemporaryDirectory() as folder:
            env = os.environ | dict.fromkeys(("SPREDICT_SITE", "XDG_STATE_HOME", "XDG_CONFIG_HOME"), folder)
            log = Path(folder, "log")
            programs, now = write_log(log, count)
            print(f"{count:,} jobs", flush=True)
            timed("import", env, "import", "sacct", log)
            timed("train", env, "train")
            if count == jobs:
                ask_warm(env, programs, now)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
