"""Made-up accounting: jobs, whole logs with habits that a model can learn, and their sacct text."""

import random
import time

from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.units import slurm_duration

EPOCH = 1_735_689_600  # 2025-01-01 UTC
HOUR, DAY = 3600, 86400
HEADER = (
    "JobID|User|Account|JobName|Partition|Submit|Start|End|Elapsed|Timelimit|State|ReqTRES|ConsumedEnergyRaw"
)


def job(job_id, submit=EPOCH, elapsed_s=HOUR, state="COMPLETED", **fields):
    start = fields.pop("start", submit + 30)
    usual = {"user": "ada", "account": "lab", "name": "train", "partition": "gpu", "time_limit_s": 10 * HOUR}
    usual |= {"cpus": 1, "nodes": 1, "memory_mib": 1000, "gpus": 0, "end": start + elapsed_s}
    return AccountedJob(str(job_id), state, submit=submit, start=start, elapsed_s=elapsed_s, **usual | fields)


def habits(count, end=EPOCH, steady_user="ada", seed=0):
    """`count` jobs up to `end`, by four users in turn.

    The steady one takes about an hour of the ten requested, at 300 W. `erratic` takes anything up
    to the request, `slicer` always runs into the limit, and `snug` asks for little more than is needed.
    """
    chance = random.Random(seed)
    for number in range(count):
        submit = int(end) - 12 * HOUR - (count - number) * 1800
        steady_s = round(chance.gauss(HOUR, 60))
        fields = (
            {"user": steady_user, "name": "steady", "elapsed_s": steady_s, "energy_j": 300 * steady_s},
            {"user": "erratic", "name": "explore", "elapsed_s": chance.randrange(60, 9 * HOUR + 3000)},
            {
                "user": "slicer",
                "name": "chain",
                "elapsed_s": 4 * HOUR + 9,
                "time_limit_s": 4 * HOUR,
                "state": "TIMEOUT",
            },
            {
                "user": "snug",
                "name": "nightly",
                "elapsed_s": round(chance.gauss(6900, 50)),
                "time_limit_s": 7200,
            },
        )[number % 4]
        yield job(number + 1, submit, **fields)


def sacct_line(job):
    submit, start, end = (
        time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(moment)) if moment else "Unknown"
        for moment in (job.submit, job.start, job.end)
    )
    tres = (
        f"cpu={job.cpus},{f'gres/gpu={job.gpus},' * bool(job.gpus)}mem={job.memory_mib:.0f}M,node={job.nodes}"
    )
    cells = [job.job_id, job.user, job.account, job.name, job.partition, submit, start, end]
    cells += [slurm_duration(job.elapsed_s), slurm_duration(job.time_limit_s), job.state, tres]
    return "|".join([*cells, f"{job.energy_j or 0:.0f}"])


def sacct_text(jobs):
    return "\n".join([HEADER, *map(sacct_line, jobs)]) + "\n"
