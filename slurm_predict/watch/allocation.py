"""Where in a Slurm job this process stands, from the variables that Slurm sets."""

from collections.abc import Mapping

# The batch, extern and interactive steps have numbers from here on.
_SPECIAL_STEPS = 0xFFFFFFF0


def run_id(env: Mapping[str, str]) -> str | None:
    """The job's id as sacct prints it."""
    if "SLURM_ARRAY_JOB_ID" in env and "SLURM_ARRAY_TASK_ID" in env:
        return f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
    return env.get("SLURM_JOB_ID") or env.get("SPREDICT_JOB_ID")


def step(env: Mapping[str, str]) -> str | None:
    """A name for the step, if srun started this process. Numbers start again after a requeue."""
    number = env.get("SLURM_STEP_ID", "")
    if "SLURM_JOB_ID" not in env or not number.isdecimal() or int(number) >= _SPECIAL_STEPS:
        return None
    return f"step-{env['SLURM_JOB_ID']}.{env.get('SLURM_RESTART_COUNT', '0')}.{number}"


def on_own_node(env: Mapping[str, str]) -> bool:
    """False in the shell that salloc starts on a login node."""
    return "SLURM_JOB_ID" not in env or "SLURMD_NODENAME" in env


def node_counts(env: Mapping[str, str]) -> list[int]:
    """One number, or one for each component of a heterogeneous job. None outside Slurm."""
    suffixes = [f"_HET_GROUP_{n}" for n in range(int(env.get("SLURM_HET_SIZE", "0")))] or [""]
    return [int(env.get(f"SLURM_JOB_NUM_NODES{s}", "1")) for s in suffixes] if "SLURM_JOB_ID" in env else []
