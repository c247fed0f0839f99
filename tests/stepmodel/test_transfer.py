"""Carrying a program that no sweep knows from one GPU type to another."""

import json
import math

import pytest

from slurm_predict.errors import SpredictError
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import replace
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.fit.document import fit_step_model
from slurm_predict.stepmodel.fit.evaluation import _tree_gains
from slurm_predict.stepmodel.measurement import Measurement, Point
from slurm_predict.stepmodel.transfer import transfer
from tests.stepmodel.simulated import CATALOG, fitted, truth, width

SEEN = Point("mine", "V100", 64)
ON_A100 = replace(SEEN, gpu="a100")
BUSY = Fingerprint(step_s=0.5, host_share=0.0)
WAITING = Fingerprint(step_s=0.5, host_share=0.95)


def test_without_a_sweep_only_the_devices_part_of_a_step_follows_the_datasheets():
    busy, power = transfer(None, SEEN, ON_A100, BUSY)
    assert 0.3 < busy.value < 0.5
    assert width(busy) > 3
    assert power.value == pytest.approx(400 / 300, rel=0.02)
    assert transfer(None, ON_A100, SEEN, BUSY)[0].value == pytest.approx(1 / busy.value, rel=0.03)
    idle = (WAITING, Fingerprint(step_s=0.5, data_wait_share=0.95), Fingerprint(step_s=0.5, power_w=45))
    for found in (*idle, Fingerprint(step_s=0.5, utilisation=0.05)):
        assert transfer(None, SEEN, ON_A100, found)[0].value == pytest.approx(1, abs=0.05)
    blind, _ = transfer(None, SEEN, ON_A100)
    assert blind.low < busy.value < blind.value < 1 < blind.high


def test_arithmetic_follows_the_rate_and_traffic_the_bandwidth():
    """An H200 has the rates of an H100, and 1.43 times its bandwidth."""

    def ratio(gflops, activations_m):
        found = replace(BUSY, gflops_per_step=gflops, activations_m_per_step=activations_m, precision="bf16")
        return transfer(None, replace(SEEN, gpu="H100-SXM5"), replace(SEEN, gpu="H200-SXM5"), found)[0].value

    assert ratio(250_000, 100) == pytest.approx(1, abs=0.01)
    assert ratio(100, 25_000) == pytest.approx(1.43**-0.8, abs=0.01)


def test_without_a_sweep_other_changes_and_unlisted_cards_are_unknown():
    assert transfer(None, SEEN, replace(SEEN, gpu="Tesla V100"))[0].high == 1
    assert transfer(None, SEEN, replace(ON_A100, gpus=4)) is None
    assert transfer(None, SEEN, replace(SEEN, gpu="nobody-knows")) is None


@pytest.mark.parametrize("gpu", ["A100", "own card"])
def test_a_sweep_without_flops_overrules_the_datasheets(gpu):
    model = fitted(
        [
            Measurement(Point(f"w{number}", name, batch), slower * number * 0.001 * (4 + batch))
            for number in range(1, 5)
            for name, slower in {"V100": 1, gpu: 1.6}.items()
            for batch in (16, 64, 256)
        ]
    )
    for found in (None, BUSY):
        time, _ = transfer(model, SEEN, replace(SEEN, gpu=gpu), found)
        assert time.value == pytest.approx(1.6, rel=0.15)
        assert time.high > 1.25 * time.value  # four workloads that agree do not make it certain


def test_the_card_the_batch_and_the_power_limit_change_together(swept):
    seen, asked = Point("gamma", "V100", 64, power_limit_w=120), Point("gamma", "A40", 128)
    before, after = truth(seen), truth(asked)
    found = Fingerprint(step_s=before.step_time_s, host_share=0.0)
    time, power = transfer(swept, replace(seen, workload="mine"), replace(asked, workload="mine"), found)
    assert time.value == pytest.approx(after.step_time_s / before.step_time_s, rel=0.15)
    assert power.value == pytest.approx(after.power_w / before.power_w, rel=0.15)


def test_a_card_that_was_not_swept_gets_a_wider_answer(swept):
    known, new = (transfer(swept, SEEN, replace(SEEN, gpu=gpu), BUSY)[0] for gpu in ("a100", "B200"))
    assert known.value == pytest.approx(1 / 2.6, rel=0.15)
    assert new.value < known.value
    assert width(new) > 1.5 * width(known)


@pytest.fixture(scope="module")
def quirky():
    """A model of a site whose A100 is slow for workloads that need much memory, which no curve can know."""
    rows = []
    for number in range(16):
        memory_mib = 12_000 if number % 8 < 4 else 2000
        for gpu, speed in {"V100": 1, "A100": 1.2 if memory_mib > 5000 else 2.4}.items():
            for batch in (32, 64):
                point = Point("abcdefghijklmnop"[number], gpu, batch)
                step_s = 0.01 * batch * math.sqrt(1 + number % 3) / speed
                rows.append(Measurement(point, step_s, gpu_memory_mib=memory_mib))
    return json.loads(json.dumps(fit_step_model(rows, CATALOG, calibrated=False)))


def test_trees_learn_what_the_physical_ratio_cannot(quirky):
    model = StepModel(quirky, CATALOG)
    assert model.carrying["step_time_s"]["used"] == "trees"
    assert 20 < dict(_tree_gains(quirky))["step_time_s between GPU types"] < 100
    small, large, unknown = (
        transfer(model, SEEN, ON_A100, replace(BUSY, gpu_memory_mib=mib))[0].value
        for mib in (2000, 12_000, None)
    )
    assert (small, large) == pytest.approx((1 / 2.4, 1 / 1.2), rel=0.15)
    assert small <= unknown * 1.05 and unknown <= large * 1.05


def test_trees_that_were_changed_are_refused(quirky):
    changed = json.loads(json.dumps(quirky))
    changed["carrying"]["step_time_s"]["forest"]["trees"].append(0.1)
    with pytest.raises(SpredictError, match="self-check"):
        transfer(StepModel(changed, CATALOG), SEEN, ON_A100, replace(BUSY, gpu_memory_mib=2000))
