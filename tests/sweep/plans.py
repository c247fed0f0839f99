"""Plans, a cluster on paper, and workloads of bash that report made-up times."""

from slurm_predict.records.cluster import Cluster, NodeType, Partition
from slurm_predict.site.places import locate
from slurm_predict.slurm.this_machine import LocalScheduler
from slurm_predict.sweep.folder import sweep_folder
from slurm_predict.sweep.grid import lay_out
from slurm_predict.sweep.plan_file import load_plan
from slurm_predict.sweep.running import Runner

CLUSTER = Cluster(
    (
        NodeType("a100x4", "a100", 4, 64, 512_000, ("a100", "epyc"), ("all", "gpu"), ("a1", "a2")),
        NodeType("v100x2", "v100", 2, 8, 192_000, ("xeon",), ("all", "gpu"), ("v1",)),
        NodeType("cpu-epyc", None, 0, 32, 128_000, ("epyc",), ("all", "cpu"), ("c1",)),
    ),
    (Partition("all", is_default=True), Partition("gpu"), Partition("cpu")),
)
BRIEF = "warmup_steps = 1\nwarmup_s = 0\nmeasure_steps = 2\nmeasure_s = 0\n"
# Reports until it is stopped.
STEPPING = (
    "for ((n = 1; ; n++)); do echo SPREDICT_PROGRESS step=$n time=${EPOCHREALTIME/,/.}; sleep 0.02; done"
)


def own_plan(command=STEPPING, grid="batch_per_gpu = 8", top=BRIEF):
    return f"{top}\n[workloads.own]\ncommand = '''\n{command}\n'''\n[[grid]]\nworkload = 'own'\n{grid}\n"


def sweep_of(box, text, scheduler=None):
    """On `CLUSTER` unless a scheduler is given."""
    path = box.write("plan.toml", text)
    cluster = scheduler.cluster() if scheduler else CLUSTER
    return lay_out(load_plan(path), path, cluster, local=isinstance(scheduler, LocalScheduler))


def places_of(box):
    return locate(box.env)[0]


def runner_of(box, text, scheduler=None):
    scheduler = scheduler or LocalScheduler()
    sweep = sweep_of(box, text, scheduler)
    runner = Runner(sweep, sweep_folder(places_of(box), sweep.plan.name), scheduler, box.site, env=box.env)
    runner.begin()
    return runner


def run(box, text, scheduler=None, retry=False):
    runner = runner_of(box, text, scheduler)
    runner.submit(runner.to_do(retry=retry))
    return runner.wait()
