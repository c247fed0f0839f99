import os

import pynvml
import pytest

from slurm_predict.measure import meter as meter_module
from slurm_predict.measure import sampler
from slurm_predict.measure.meter import Meter
from slurm_predict.measure.usage import NO_GPUS, Usage, combined
from tests.support.cluster import wait_for


class Bench:
    """A meter on a clock that the test moves."""

    def __init__(self, env):
        self.now = 1000.0
        self.meter = Meter(env, interval_s=3600, clock=lambda: self.now)

    def __enter__(self):
        self.meter.__enter__()
        return self

    def __exit__(self, *_):
        self.meter.__exit__()

    def after(self, seconds, gpu=None, **values):
        self.now += seconds
        if gpu:
            gpu.set(**values)
        self.meter.sample()


@pytest.fixture
def bench(box, nvml, rapl):
    return lambda **env: Bench(box.env | env)


def test_the_counter_is_preferred_to_power(bench, nvml):
    (gpu,) = nvml.add(energy_mj=7_000_000)
    with bench() as b:
        b.after(10, gpu, energy_mj=9_500_000)
    usage = b.meter.usage()
    assert (usage.elapsed_s, usage.gpu_energy_j, usage.gpu_power_w) == (10, 2500, 250)
    assert (usage.energy_j, usage.energy_scope, usage.energy_method) == (2500, "gpu", "NVML energy counter")
    assert (usage.gpu_utilisation, usage.memory_utilisation, usage.gpu_memory_mib) == (0.9, 0.4, 8192)
    assert [(g.uuid, g.memory_mib, g.power_limit_w) for g in usage.gpus] == [(gpu.uuid, 32768, 300)]


def test_power_is_integrated_where_there_is_no_counter(bench, nvml):
    (gpu,) = nvml.add(energy_mj=None, power_mw=100_000)
    with bench() as b:
        b.after(2, gpu, power_mw=200_000)
        b.after(3)
    assert (b.meter.usage().gpu_energy_j, b.meter.usage().gpu_method) == (900, "integrated NVML power")


def test_a_reset_of_the_counter_is_bridged_with_power(bench, nvml):
    (gpu,) = nvml.add(energy_mj=9_000_000)
    with bench() as b:
        b.after(1, gpu, energy_mj=50_000)
        b.after(2, gpu, energy_mj=450_000)
    assert b.meter.usage().gpu_energy_j == 600


# What the counter shows, in joules, after each second in which a card draws 200 W.
FAULTY_COUNTERS = {
    "dips": [9e6 + 200, 1, 9e6 + 600, 9e6 + 800],
    "spikes": [9e6 + 200, 2**64 // 1000, 9e6 + 600, 9e6 + 800],
    "jumps": [9e6 + 200, 9e6 + 1400, 9e6 + 1600, 9e6 + 1800],
    "wraps": [9e6 + 200, 150, 350, 550],
    "is stuck": [9e6] * 4,
    "sticks and catches up": [9e6, 9e6, 9e6 + 600, 9e6 + 800],
    "moves in slow ticks": [9e6, 9e6 + 400, 9e6 + 400, 9e6 + 800],
    "is in the wrong unit": [9e6 + 0.2, 9e6 + 0.4, 9e6 + 0.6, 9e6 + 0.8],
}


@pytest.mark.parametrize("fault", FAULTY_COUNTERS)
def test_a_counter_is_checked_against_the_power(bench, nvml, fault):
    (gpu,) = nvml.add(energy_mj=9_000_000_000)
    with bench() as b:
        for counter_j in FAULTY_COUNTERS[fault]:
            b.after(1, gpu, energy_mj=int(counter_j * 1000))
    assert b.meter.usage().gpu_energy_j == pytest.approx(800)


@pytest.mark.parametrize(("fault", "energy_j"), [("dips", 800), ("spikes", 800), ("is stuck", None)])
def test_a_counter_without_power_is_checked_against_what_a_card_can_draw(bench, nvml, fault, energy_j):
    (gpu,) = nvml.add(energy_mj=9_000_000_000, power_mw=None)
    with bench() as b:
        for counter_j in FAULTY_COUNTERS[fault]:
            b.after(1, gpu, energy_mj=int(counter_j * 1000))
    assert b.meter.usage().gpu_energy_j == energy_j


@pytest.mark.parametrize("power_mw", [0, 900_000, 2**32 - 1])
def test_impossible_readings_are_not_used(bench, nvml, power_mw):
    (gpu,) = nvml.add(energy_mj=None)
    with bench() as b:
        b.after(1, gpu, power_mw=power_mw)
        b.after(1, gpu, power_mw=200_000)
        b.after(1, gpu, utilisation=65535, temperature_c=511, memory_used=2**63)
    usage = b.meter.usage()
    assert (usage.gpu_energy_j, usage.gpu_utilisation) == (600, 0.9)
    assert (usage.temperature_c, usage.gpu_memory_mib) == (60, 8192)


@pytest.mark.parametrize(("unseen_s", "energy_j"), [(1, 200 * 51), (10, None)])
@pytest.mark.parametrize(("fault", "reason"), [("hang", "does not answer"), ("crash", "crashed")])
def test_a_driver_that_fails_midway(bench, nvml, fault, reason, unseen_s, energy_j):
    (gpu,) = nvml.add(energy_mj=None)
    with bench() as b:
        b.after(50)
        if fault == "hang":
            b.meter._sensors["gpu"]._patience_s = 0.01
        b.after(unseen_s, gpu, temperature_c=fault)
    usage = b.meter.usage()
    assert (usage.gpu_energy_j, reason in usage.not_measured.get("gpu", "")) == (energy_j, not energy_j)
    assert b.meter.usage(1000, 1050).gpu_power_w == 200


def test_a_binding_that_raises_costs_only_that_reading(bench, nvml, monkeypatch):
    nvml.add(energy_mj=None, name="\udcf8\udc95z")
    monkeypatch.delattr(pynvml, "nvmlMemory_v2")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda handle: 1 / 0)
    with bench() as b:
        b.after(1)
    usage = b.meter.usage()
    assert (usage.gpu_energy_j, usage.gpu_memory_mib, usage.gpu_utilisation) == (200, 8192, None)
    assert usage.gpus[0].name == ""


@pytest.mark.parametrize(
    ("counters_j", "energy_j"),
    [
        ([200_100, 1, 200_300, 200_400], 400),
        ([200_100, 100_000, 200_300, 200_400], 400),
        ([200_100, 100, 200, 300], None),
        ([200_000] * 4, None),
        ([200_000 + 100 * n for n in range(1, 50)] + [100 * n for n in range(1, 12)], 6000),
    ],
)
def test_rapl_that_strays_is_reset_or_is_stuck(bench, rapl, counters_j, energy_j):
    rapl.zone("intel-rapl:0", "package-0", 200_000 * 10**6)
    with bench() as b:
        for counter_j in counters_j:
            rapl.zone("intel-rapl:0", "package-0", counter_j * 10**6)
            b.after(1)
    usage = b.meter.usage()
    assert (usage.cpu_energy_j, "cpu" in usage.not_measured) == (energy_j, energy_j is None)


def test_rapl_that_never_answers(bench, rapl, monkeypatch):
    monkeypatch.setattr(meter_module, "PATIENCE_S", 0.05)
    rapl.zone("intel-rapl:0", "package-0", None)
    os.mkfifo(rapl.root / "intel-rapl:0" / "energy_uj")
    with bench() as b:
        b.after(1)
    assert b.meter.usage().not_measured["cpu"] == "the RAPL driver does not answer"


@pytest.mark.parametrize(("cpus", "energy_j"), [("64(x2)", 100), ("62", 100), ("64,8", None), ("8", None)])
def test_shared_processors_are_no_part_of_the_jobs_energy(bench, rapl, monkeypatch, cpus, energy_j):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    rapl.zone("intel-rapl:0", "package-0")
    with bench(SLURM_JOB_ID="7", SLURM_JOB_CPUS_PER_NODE=cpus) as b:
        rapl.zone("intel-rapl:0", "package-0", 100 * 10**6)
        b.after(1)
    usage = combined([b.meter.usage()])
    assert (usage.cpu_energy_j, usage.energy_j) == (100, energy_j)


def test_the_counter_covers_readings_that_failed(bench, nvml):
    (gpu,) = nvml.add(energy_mj=0)
    with bench() as b:
        b.after(1, gpu, energy_mj="!999", power_mw="!999")
        b.after(1, gpu, energy_mj=345_000, power_mw=1)
    assert b.meter.usage().gpu_energy_j == 345
    assert "gpu" not in b.meter.usage().not_measured


def test_one_lost_gpu_makes_the_total_unknown(bench, nvml):
    _, lost = nvml.add(2)
    with bench() as b:
        b.after(1)
        b.after(1, lost, energy_mj="!15", power_mw="!15")
    assert b.meter.usage().gpu_energy_j is None
    assert "fallen off the bus" in b.meter.usage().not_measured["gpu"]


def test_without_permission_for_power_the_rest_is_still_measured(bench, nvml):
    nvml.add(energy_mj="!4", power_mw="!4")
    with bench() as b:
        b.after(1)
    usage = b.meter.usage()
    assert (usage.energy_j, usage.energy_method, usage.gpu_utilisation) == (None, None, 0.9)
    assert "permission" in usage.not_measured["gpu"]


def test_a_window_leaves_out_the_start_up(bench, nvml):
    (gpu,) = nvml.add(energy_mj=0)
    with bench() as b:
        b.after(10, gpu, energy_mj=500_000, utilisation=0, memory_used=30 << 30)
        b.after(10, gpu, energy_mj=3_500_000, utilisation=100, memory_used=1 << 30)
    steady = b.meter.usage(1012, 9999)
    assert (steady.elapsed_s, steady.gpu_power_w, steady.gpu_utilisation) == (8, 300, 1)
    assert (steady.gpu_memory_mib, b.meter.usage().gpu_memory_mib) == (1024, 30720)
    assert b.meter.usage(1005, 1015).gpu_energy_j == 250 + 1500
    assert b.meter.usage(2000, 3000).gpu_power_w is None


def test_throttling_is_named_and_idling_is_none(bench, nvml):
    (gpu,) = nvml.add()
    with bench() as b:
        b.after(6, gpu, throttle_bits=0x01)
        b.after(3, gpu, throttle_bits=0x04)
        b.after(1, gpu, throttle_bits=0x20, temperature_c=88)
    usage = b.meter.usage()
    assert (usage.throttled_share, usage.temperature_c) == (0.4, 88)
    assert usage.throttle_reasons == ("power cap", "temperature")


def test_a_long_series_stays_bounded_and_keeps_its_energy(bench, nvml, monkeypatch):
    monkeypatch.setattr(sampler, "MOST_SPANS", 16)
    nvml.add(energy_mj=None)
    with bench() as b:
        for _ in range(300):
            b.after(1)
    (track,), _ = b.meter.so_far()
    assert len(track.spans) <= 16
    assert max(span.end - span.start for span in track.spans) < 300 / 3
    assert b.meter.usage().gpu_energy_j == pytest.approx(60_000)


def test_a_clock_that_steps_back_loses_no_energy(bench, nvml):
    (gpu,) = nvml.add(energy_mj=0)
    with bench() as b:
        b.after(-5, gpu, energy_mj=400_000)
        b.after(10, gpu, energy_mj=1_100_000)
    assert b.meter.usage().gpu_energy_j == 1100


def test_rapl_sums_packages_only_and_survives_wrapping(bench, rapl):
    def move(package_0, package_1, others):
        rapl.zone("intel-rapl:0", "package-0", package_0)
        rapl.zone("intel-rapl:1", "package-1", package_1)
        rapl.zone("intel-rapl:0:0", "core", others)
        rapl.zone("intel-rapl:2", "psys", others)
        rapl.zone("intel-rapl-mmio:0", "package-0", others)

    move(rapl.RANGE_UJ - 30_000_000, 0, 0)
    with bench() as b:
        move(70_000_000, 50_000_000, 999_000_000)
        b.after(1)
    usage = b.meter.usage()
    assert (usage.cpu_energy_j, usage.energy_scope, usage.energy_method) == (150, "cpu", "RAPL")


def test_nothing_to_measure_is_unknown_with_both_reasons(bench):
    with bench() as b:
        b.after(2)
    usage = b.meter.usage()
    assert (usage.elapsed_s, usage.energy_j, usage.energy_scope) == (2, None, None)
    assert "no GPU" in usage.not_measured["gpu"]
    assert "no RAPL counters" in usage.not_measured["cpu"]


def test_the_thread_samples_by_itself(box, nvml):
    nvml.add()
    with Meter(box.env, interval_s=0.01) as meter:
        wait_for(lambda: len(meter.so_far()[0][0].spans) >= 3, "samples")
    assert meter.usage().gpu_energy_j > 0


def test_nodes_combine_and_only_a_node_without_gpus_may_lack_their_energy():
    measured = Usage(10, gpu_energy_j=100, cpu_energy_j=5)
    no_gpus = Usage(11, cpu_energy_j=7, not_measured={"gpu": NO_GPUS})
    both = combined([measured, measured, no_gpus])
    assert (both.elapsed_s, both.gpu_energy_j, both.cpu_energy_j, both.not_measured) == (11, 200, 17, {})
    partial = combined([measured, Usage(10, not_measured={"gpu": "no driver"})])
    assert (partial.gpu_energy_j, partial.not_measured) == (None, {"gpu": "no driver"})
