import pytest

from slurm_predict.predict.combine import predict
from slurm_predict.predict.sources import from_datasheet
from slurm_predict.records.estimate import Target
from tests.support.asking import RESNET, asked, site_in

LLAMA = "python train.py --model meta-llama/Llama-2-7b-hf --batch-size 2 --max-steps 100"


@pytest.fixture
def estimate(tmp_path):
    def on(gpu="NVIDIA A100-SXM4-80GB", gpus=1, body=RESNET, **hints):
        question = asked(site_in(tmp_path), tmp_path, f"--gpus={gpus}", body, **hints)
        return from_datasheet.estimate(question, Target(gpu, gpus))

    return on


def width(interval):
    return interval.high / interval.low


def test_it_gives_time_energy_and_memory_but_never_a_limit(tmp_path):
    prediction = predict(asked(site_in(tmp_path), tmp_path), None, policy="tighten")
    found = prediction.estimate
    assert (found.source, found.energy_scope, found.total_steps) == ("datasheet", "gpu", 2 * 20_019)
    assert 100 < found.energy_j.value / found.runtime_s.value < 300
    assert found.gpu_memory_mib.low < found.gpu_memory_mib.value < 16_384
    assert (prediction.limit.limit_s, prediction.limit.apply) == (None, False)


def test_a_large_model_runs_at_a_usual_share_of_the_peak(estimate):
    found = estimate(gpus=8, body=LLAMA, seq_len=4096, precision="bf16")
    flops = 100 * 2 * 4096 * 6 * 6.74e9
    assert 0.3 < flops / found.runtime_s.value / 312e12 < 0.6


def test_better_hardware_and_narrower_numbers_are_faster(estimate):
    cards = [
        estimate(gpu, precision="fp16").runtime_s.value for gpu in ("p100", "v100", "a100", "h100", "b200")
    ]
    precisions = [estimate(precision=name).runtime_s.value for name in ("fp64", "fp32", "bf16")]
    assert cards == sorted(cards, reverse=True)
    assert precisions == sorted(precisions, reverse=True)
    assert 3 < estimate().runtime_s.value / estimate(gpus=4).runtime_s.value < 4


def test_bf16_gains_nothing_on_a_card_without_it(estimate):
    assert estimate("v100", precision="bf16").runtime_s == estimate("v100", precision="fp32").runtime_s


def test_a_power_limit_costs_time_and_saves_energy(estimate):
    free, capped, loose = (
        estimate(**hints) for hints in ({}, {"power_limit_w": 200}, {"power_limit_w": 900})
    )
    assert capped.runtime_s.value > free.runtime_s.value == loose.runtime_s.value
    assert capped.energy_j.value < free.energy_j.value


def test_what_is_left_open_widens_the_interval(estimate):
    exact = width(estimate(precision="fp16").runtime_s)
    assert width(estimate().runtime_s) > exact < width(estimate("a100", precision="fp16").runtime_s)
    open_size = estimate(dataset="cifar10", batch_per_gpu=512).runtime_s
    for size in (32, 224):
        stated = estimate(dataset="cifar10", batch_per_gpu=512, input_size=size).runtime_s
        assert open_size.low <= stated.low < stated.high <= open_size.high


def test_memory_allows_for_sharding_and_frozen_weights(estimate):
    one, eight = (estimate(gpus=n, body=LLAMA, seq_len=512, precision="bf16").gpu_memory_mib for n in (1, 8))
    assert one.low < 16 * 1024 < 80 * 1024 < one.value
    assert eight.value < 40 * 1024


def test_a_slice_has_a_time_and_no_energy(estimate):
    found = estimate("a100_1g.10gb")
    assert found.runtime_s.value > 3 * estimate().runtime_s.value
    assert found.energy_j is None


@pytest.mark.parametrize(
    ("changes", "missing"),
    [
        ({"gpu": "z900"}, "a datasheet for z900"),
        ({"workload": "my_net"}, "the FLOPs of my_net"),
        ({"body": LLAMA}, "#SPREDICT seq_len=N"),
    ],
)
def test_it_says_what_is_missing(estimate, changes, missing):
    found = estimate(**changes)
    assert found.runtime_s is None
    assert missing in found.missing[0]


@pytest.mark.parametrize("gpu", [None, "none"])
def test_it_has_nothing_for_cpus_or_an_unknown_type(estimate, gpu):
    assert estimate(gpu).runtime_s is None
