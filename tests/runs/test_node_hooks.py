"""Power limits that outlive a killed job, and the prolog and epilog."""

import shutil
import sys

import pytest

from slurm_predict.errors import SpredictError
from slurm_predict.resources import shipped
from slurm_predict.runs import node_hooks
from slurm_predict.runs.job_energy import load_job_energy
from slurm_predict.site.places import locate
from slurm_predict.sweep.power_limit import power_limit
from tests.support.cluster import start_cluster, wait_for

KILLED_UNDER_A_LIMIT = """
import os
from slurm_predict.sweep.power_limit import power_limit
with power_limit(150, os.environ):
    print("limited", flush=True)
    os.kill(os.getpid(), 9)
"""


def install(box, **settings):
    for name in ("prolog.sh", "epilog.sh"):
        shutil.copy(shipped("plugins", name), box.work)
    box.write("spredict.env", "".join(f"{name}={value}\n" for name, value in settings.items()))


def test_a_limit_returns_to_the_sites_own_even_after_an_error(box, nvml):
    ours, other = nvml.add(2, limit_mw=250_000)
    with pytest.raises(KeyError), power_limit(150, box.env | {"CUDA_VISIBLE_DEVICES": "0"}):
        assert (ours.limit_w, other.limit_w) == (150, 250)
        raise KeyError
    assert (ours.limit_w, list((box.root / "node").iterdir())) == (250, [])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"may_set_limit": 0}, "needs root"),
        ({"least_mw": 200_000}, "200 to 300 W"),
        ({"least_mw": None}, "no adj"),
    ],
)
def test_a_refusal_leaves_every_gpu_as_it_was(box, nvml, second, message):
    gpus = nvml.add(2)
    gpus[1].set(**second)
    with pytest.raises(SpredictError, match=message), power_limit(150, box.env):
        pass
    assert [gpu.limit_w for gpu in gpus] == [300, 300]


def test_an_epilog_leaves_another_jobs_limit_alone(box, nvml):
    (gpu,) = nvml.add()
    with power_limit(150, box.env | {"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0"}):
        node_hooks.epilog(box.env | {"SLURM_JOB_ID": "2", "SLURM_JOB_GPUS": "1"}, 0)
        assert gpu.limit_w == 150


def test_energy_is_summed_over_slices_and_unknown_after_a_reset(box, nvml):
    gpus = nvml.add(3, energy_mj=1_000_000)

    def run(job_id, start, *counters_mj):
        env = box.env | {"SLURM_JOB_ID": job_id, "SLURM_JOB_GPUS": "0,2"}
        node_hooks.prolog(env, start)
        for gpu, counter_mj in zip(gpus, counters_mj, strict=True):
            gpu.set(energy_mj=counter_mj)
        node_hooks.epilog(env, start + 10)

    run("1", 1e9, 2_000_000, 9_000_000, 1_500_000)
    run("1", 1e9 + 86400, 2_060_000, 9_900_000, 1_540_000)
    run("2", 1e9 + 86400, 5, 5, 9_000_000)
    places = locate(box.env)[0]
    box.write(next(box.site.glob("job_energy/*")) / "1-damaged.json", "{")
    assert (load_job_energy(places), load_job_energy(places, 1e9 + 86400)) == ({"1": 1600}, {"1": 100})


def hook(box, name, job_id, now, gpus="0", **env):
    env |= {"SLURM_JOB_ID": job_id, "SLURM_JOB_GPUS": gpus, "SLURM_CONF": str(box.work / "slurm.conf")}
    getattr(node_hooks, name)(box.env | {"SLURMD_NODENAME": "g2"} | env, 1e9 + now)


@pytest.mark.parametrize(
    ("at_start", "at_end"),
    [(0, 0), (1000, 10**13), (0, "crash"), ("crash", 2_000_000), (0, "hang")],
)
def test_one_node_with_a_faulty_counter_makes_the_jobs_energy_unknown(box, nvml, at_start, at_end):
    (faulty,), (sound,) = nvml.add(energy_mj=at_start), nvml.add(energy_mj=0)
    hook(box, "prolog", "1", 0)
    faulty.set(energy_mj=at_end)
    hook(box, "epilog", "1", 10)
    for job_id, counter_mj in ("1", 1_000_000), ("2", 3_000_000):
        hook(box, "prolog", job_id, 0, "1", SLURMD_NODENAME="g3")
        sound.set(energy_mj=counter_mj)
        hook(box, "epilog", job_id, 10, "1", SLURMD_NODENAME="g3")
    assert load_job_energy(locate(box.env)[0]) == {"2": 2000}


def test_jobs_that_share_a_gpu_get_no_energy(box, nvml):
    (gpu,) = nvml.add()
    calls = [("prolog", "1"), ("prolog", "2"), ("epilog", "2"), ("epilog", "1")]
    calls += [(name, job_id) for job_id in "345" for name in ("prolog", "epilog")]
    shares = {"3": {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "50"}, "4": {"SLURM_SHARDS_ON_NODE": "1"}}
    for second, (name, job_id) in enumerate(calls):
        gpu.set(energy_mj=second * 200_000)
        hook(box, name, job_id, second, **shares.get(job_id, {}))
    assert load_job_energy(locate(box.env)[0]) == {"5": 200}


BY_FILE = "NodeName=g1 Name=gpu File=/dev/nvidia2\nNodeName=g[2-3] Name=gpu File=/dev/nvidia[0-2] # all"
CONFINED = "ConstrainDevices=yes"


@pytest.mark.parametrize(
    ("minors", "gres", "cgroup", "energy_j"),
    [
        ((0, 1, 2), "", "", 100),
        ((2, 0, 1), "AutoDetect=nvml", CONFINED, 100),
        ((2, 0, 1), BY_FILE, CONFINED, 200),
        (
            (2, 0, 1),
            "AutoDetect=nvml\nNodeName=g2 AutoDetect=off Name=gpu File=/dev/nvidia[0-2]",
            CONFINED,
            200,
        ),
        ((0, 1, 2), "Name=gpu File=/dev/nvidia[2]", CONFINED, 300),
        ((2, 0, 1), BY_FILE, "", None),
        ((2, 0, 1), "", CONFINED, None),
    ],
)
def test_slurms_number_for_a_gpu_may_be_that_of_its_device_file(box, nvml, minors, gres, cgroup, energy_j):
    gpus = [nvml.add(minor=minor, energy_mj=0)[0] for minor in minors]
    box.write("gres.conf", gres)
    box.write("cgroup.conf", cgroup)
    hook(box, "prolog", "1", 0)
    for place, gpu in enumerate(gpus, 1):
        gpu.set(energy_mj=place * 100_000)
    hook(box, "epilog", "1", 1)
    assert load_job_energy(locate(box.env)[0]).get("1") == energy_j


@pytest.mark.parametrize("python", ["/no/such/python", "/bin/false", "./hangs", "'unclosed", sys.executable])
@pytest.mark.parametrize("script", ["prolog.sh", "epilog.sh"])
def test_nothing_makes_them_fail(box, script, python):
    box.write("hangs", "#!/bin/sh\ntrap '' TERM\nsleep 900\n").chmod(0o755)
    install(box, SPREDICT_PYTHON=python)
    env = {"SLURM_JOB_GPUS": "0", "SLURM_JOB_ID": "1", "SPREDICT_PATIENCE_S": "0.3"}
    done = box.command(box.work / script, env=env)
    assert (done.returncode, done.stdout) == (0, "")


def test_on_a_real_cluster_after_sigkill(box, nvml):
    gpus = nvml.add(2, "v100-1", limit_mw=250_000)
    passed = ("SPREDICT_SITE", "FAKE_NVML", "LD_LIBRARY_PATH", "SPREDICT_NODE_DIR")
    install(box, SPREDICT_PYTHON=sys.executable, **{name: box.env[name] for name in passed})
    box.write("job.py", f"#!{sys.executable}{KILLED_UNDER_A_LIMIT}")
    with start_cluster(CLUSTER_CONF=f"Prolog={box.work}/prolog.sh\nEpilog={box.work}/epilog.sh") as cluster:
        request = "--parsable", "-o", "log", "--gres=gpu:v100:2"
        job_id = box.command("sbatch", *request, "job.py", env=cluster.env).stdout.strip()
        energy_j = wait_for(lambda: load_job_energy(locate(box.env)[0]), "the epilog")
        wait_for(lambda: cluster.run("sinfo", "-h", "-n", "v100-1", "-o", "%t") == "idle\n", "an idle node")
    assert (box.work / "log").read_text() == "limited\n"
    assert [gpu.limit_w for gpu in gpus] == [250, 250]
    assert energy_j[job_id] > 0
