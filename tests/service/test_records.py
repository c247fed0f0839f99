"""The service's records, and the sweep factor measured from them."""

import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest

from slurm_predict.errors import SpredictError
from slurm_predict.learn.factor import train_sweep_factor
from slurm_predict.limit import service_files as store
from slurm_predict.limit.sweep_factor import load_sweep_factor
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.decisions import Decision, DecisionOutcome, WatchedJob
from slurm_predict.records.interval import Interval
from slurm_predict.runs.job_energy import NodeEnergy, add_node_energy, load_job_energy
from slurm_predict.service.ledger import Ledger, expire, settle
from slurm_predict.service.mark import CommentMark
from slurm_predict.site.settings import Settings
from tests.service.support import open_site

SAMPLES = Path(__file__).parent.parent / "samples"
NOW = 1_700_000_000.0


@pytest.fixture
def places(tmp_path):
    return open_site(tmp_path).places


def decision(number, **changes):
    known = {"source": "sweep", "runtime_s": Interval(1000, 1000, 1000), "job_id": str(number)}
    return replace(Decision(f"{number:012x}", NOW, "ada", "fill", **known), **changes)


def outcomes(ratios, state="COMPLETED", first=0, users=("ada", "bob", "eve"), **changes):
    return [
        DecisionOutcome(
            decision(at, user=users[at % len(users)], **changes),
            (AccountedJob(str(at), state, elapsed_s=1000 * r),),
        )
        for at, r in enumerate(ratios, first)
    ]


def factor(places, *groups):
    store.add_outcomes(places, [outcome for group in groups for outcome in group])
    train_sweep_factor(places, Settings(), NOW)
    return load_sweep_factor(places)


def test_only_decisions_that_reached_a_job_are_saved(places):
    ledger = Ledger()
    for number in (1, 2):
        ledger.note(decision(number, job_id=None))
    ledger.bind([WatchedJob("27_3", "PENDING", 60, admin_comment=str(CommentMark(f"{1:012x}")))], NOW)
    ledger.bind([], NOW + 601)
    ledger.bind([WatchedJob("28", "PENDING", 60, admin_comment=str(CommentMark(f"{2:012x}")))], NOW + 602)
    ledger.save(places)
    decisions, [path] = store.open_decisions(places)
    assert decisions == [decision(1, job_id="27")]
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_decisions_outlast_a_disk_that_fails(places):
    ledger = Ledger()
    ledger.note(decision(1))
    ledger.bind([WatchedJob("1", "PENDING", 60, admin_comment=str(CommentMark(f"{1:012x}")))], NOW)
    store.service_folder(places).write_text("in the way")
    with pytest.raises(SpredictError):
        ledger.save(places)
    store.service_folder(places).unlink()
    ledger.save(places)
    assert store.open_decisions(places)[0] == [decision(1)]


def test_a_decision_is_settled_once_all_of_its_job_has_ended(places):
    store.add_decisions(places, [decision(n, applied=True, otherwise_s=3600) for n in (1, 2, 3, 4)])
    rows = [
        AccountedJob("1_0", "COMPLETED", "ada", submit=NOW, elapsed_s=5, name="private"),
        AccountedJob("1_1", "TIMEOUT", "ada", submit=NOW, elapsed_s=600, time_limit_s=600),
        AccountedJob("2_0", "COMPLETED", "ada", submit=NOW),
        AccountedJob("2_1", "PENDING", "ada", submit=NOW),
        AccountedJob("3", "COMPLETED", "ada", submit=NOW - 1e6),  # an older job with the same id
        AccountedJob("4", "COMPLETED", "root"),  # another user's
    ]
    for _ in range(2):
        settle(places, lambda ids, since: rows, NOW + 700)
    [outcome] = store.load_outcomes(places)
    assert (outcome.longest.job_id, outcome.timeouts_caused, outcome.jobs[0].name) == ("1_1", 1, "")
    assert [d.job_id for d in store.open_decisions(places)[0]] == ["2", "3", "4"]
    assert store.original_limits(places, NOW) == dict.fromkeys("1234", 3600)
    assert store.load_outcomes(places, since=NOW + 1) == []


def test_old_records_expire(places, monkeypatch):
    for day in (0, 3):
        then = NOW + day * 86400
        monkeypatch.setattr(time, "time", lambda then=then: then)
        monkeypatch.setattr(time, "time_ns", lambda then=then: int(then * 1e9))
        store.add_outcomes(places, outcomes([1], first=day))
        add_node_energy(places, NodeEnergy(str(day), "node", then, then, 1, 5.0))
    expire(places, NOW + 2 * 86400)
    assert [outcome.decision.job_id for outcome in store.load_outcomes(places)] == ["3"]
    assert load_job_energy(places) == {"3": 5.0}


def test_files_are_merged_and_a_damaged_one_hides_no_other(places, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)  # no midnight comes between the files
    for first in range(3):
        store.add_outcomes(places, outcomes([1], first=first))
    [path] = (store.service_folder(places) / "ended").iterdir()
    damaged = path.with_name("9" + path.name)
    damaged.write_bytes(path.read_bytes()[:50])
    store.add_outcomes(places, outcomes([1, 1], first=2))
    assert [outcome.decision.job_id for outcome in store.load_outcomes(places)] == ["0", "1", "2", "3"]
    assert damaged.exists()


def test_the_factor_is_the_ratio_that_only_the_risk_exceeds(places):
    assert factor(places, outcomes([1 + at / 3000 for at in range(600)] + [5] * 3)) == pytest.approx(
        1.2, abs=0.002
    )
    assert open_site(places.site).sweep_factor == load_sweep_factor(places)


def test_few_jobs_or_users_measure_nothing(places):
    assert train_sweep_factor(places, Settings(), NOW) is None
    assert factor(places, outcomes([2] * 500, users=["ada"])) is None
    assert "there are 500 of 1" in train_sweep_factor(places, Settings(), NOW)


@pytest.mark.parametrize(
    ("ratio", "jobs", "expected"), [(1.1, 30, 1.5), (2.5, 30, 2.5), (0.7, 200, 1), (99, 30, 10)]
)
def test_lowering_the_factor_needs_proof_and_raising_it_does_not(places, ratio, jobs, expected):
    assert factor(places, outcomes([ratio] * jobs)) == expected


def test_a_timeout_is_a_lower_bound(places):
    assert factor(places, outcomes([1.1] * 200), outcomes([0.8] * 50, "TIMEOUT", first=200)) == 1.1
    assert factor(places, outcomes([1.6] * 20, "TIMEOUT", first=300)) == pytest.approx(2.4)


def test_one_users_flood_does_not_lower_the_factor(places):
    assert factor(places, outcomes([2] * 30), outcomes([1] * 5000, first=30, users=["mallory"])) == 2


def test_jobs_that_say_nothing_of_the_sweep_are_left_out(places):
    assert (
        factor(
            places,
            outcomes([1.2] * 200),
            outcomes([9] * 20, "FAILED", first=200),
            outcomes([9] * 20, first=300, source="history"),
            outcomes([9] * 20, first=400, lower_bound=True),
            outcomes([9] * 20, first=500, source=None, runtime_s=None, from_submit=True),
            outcomes([0.5] * 20, first=600, runtime_s=Interval(5, 5, 5)),
        )
        == 1.2
    )


def test_a_damaged_factor_leaves_the_default(places):
    (places.data / "sweep-factor.json").write_text(
        '{"format":"sweep-factor","version":1,"data":{"factor":0}}'
    )
    assert open_site(places.site).sweep_factor == 1.5


def test_the_first_formats_still_open(places):
    for name in ("service-decisions", "service-outcomes", "service-status", "sweep-factor"):
        shutil.copytree(SAMPLES / f"{name}-v1", places.data, dirs_exist_ok=True)
    assert store.open_decisions(places)[0] == [decision(7, limit_s=1560, otherwise_s=3600, applied=True)]
    assert store.load_outcomes(places) == outcomes([1.25])
    assert (store.load_status(places).host, store.load_status(places).asked) == ("controller", 12)
    assert load_sweep_factor(places) == 1.25
