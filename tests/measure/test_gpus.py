import pytest

from slurm_predict.measure.gpus import job_gpus, nvml_problem
from slurm_predict.measure.rapl import rapl_problem

IN_JOB = {"SLURM_JOB_ID": "7"}


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, [0, 1, 2, 3]),
        ({"CUDA_VISIBLE_DEVICES": "2, 0"}, [2, 0]),
        ({"CUDA_VISIBLE_DEVICES": "1,1"}, [1]),
        ({"CUDA_VISIBLE_DEVICES": "1,-1,2"}, [1]),
        ({"CUDA_VISIBLE_DEVICES": "1,9,2"}, [1]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-any-3,GPU-any-1-5f0c"}, [3, 1]),
        (IN_JOB | {"CUDA_VISIBLE_DEVICES": "0", "SLURM_JOB_GPUS": "3"}, [0]),
        (IN_JOB | {"SLURM_JOB_GPUS": "1,3"}, [1, 3]),
        (IN_JOB | {"SLURM_JOB_GPUS": "4,5,6,7"}, [0, 1, 2, 3]),
    ],
)
def test_only_the_jobs_gpus_are_chosen(nvml, env, expected):
    gpus = nvml.add(4)
    assert [gpu.uuid for gpu in job_gpus(env)] == [gpus[n].uuid for n in expected]
    assert nvml_problem(env) is None


@pytest.mark.parametrize(
    ("env", "second_gpu", "reason"),
    [
        (IN_JOB, {}, "the job has no GPUs"),
        ({"CUDA_VISIBLE_DEVICES": ""}, {}, "the job has no GPUs"),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, {}, "the job has no GPUs"),
        ({"CUDA_VISIBLE_DEVICES": "MIG-4f1c"}, {}, "MIG slice"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, {"mig": 1}, "MIG slice"),
        (IN_JOB | {"CUDA_VISIBLE_DEVICES": "1", "SLURM_SHARDS_ON_NODE": "2"}, {}, "shares its GPU"),
        (IN_JOB | {"SLURM_JOB_GPUS": "1", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "25"}, {}, "shares its GPU"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, {"uuid": "\udcf8"}, "cannot open GPU 1"),
        ({}, {"mig": "crash"}, "the NVIDIA driver crashed"),
        ({}, {"power_mw": 2**32 - 1, "energy_mj": None}, "cannot be true"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, {"uuid": "!4"}, "GPU 1: the NVIDIA driver refused permission"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, {"name": "NVIDIA T400"}, "CUDA_DEVICE_ORDER=PCI_BUS_ID"),
        ({"CUDA_VISIBLE_DEVICES": "5"}, {}, "shows no GPU 5"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-any"}, {}, "shows no GPU GPU-any"),
        ({}, {"power_mw": None, "energy_mj": None}, "does not support it"),
    ],
)
def test_what_cannot_be_measured_says_why(nvml, env, second_gpu, reason):
    nvml.add(2)[1].set(**second_gpu)
    assert reason in nvml_problem(env)


def test_unlike_gpus_are_chosen_when_the_order_is_fixed(nvml):
    nvml.add(2)[1].set(name="NVIDIA T400")
    gpus = job_gpus({"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
    assert [gpu.name for gpu in gpus] == ["NVIDIA T400"]


def test_a_driver_that_is_not_loaded(nvml, monkeypatch):
    monkeypatch.delenv("FAKE_NVML")
    assert (nvml_problem({}), job_gpus({})) == ("the NVIDIA driver is not loaded", ())


def test_rapl_without_permission_says_so(box, rapl):
    rapl.zone("intel-rapl:0", "package-0")
    assert rapl_problem(box.env) is None
    box.become_ordinary()
    (rapl.root / "intel-rapl:0" / "energy_uj").chmod(0)
    assert "CPU energy: not measured: no permission to read" in box.run("run", "true").stderr
