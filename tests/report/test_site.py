import pytest

from slurm_predict.errors import SpredictError
from slurm_predict.history.archive import HistoryWriter
from slurm_predict.learn import backtesting
from slurm_predict.limit.service_files import add_outcomes
from slurm_predict.records.interval import Interval
from slurm_predict.report.site_page import site_page
from slurm_predict.runs.job_energy import NodeEnergy, add_node_energy
from tests.report.evidence import NOW, chart, figures, outcome, series_of_jobs, table
from tests.support.accounting import HOUR, job


@pytest.fixture
def report(site):
    def of(outcomes, days=90):
        add_outcomes(site.places, outcomes)
        return site_page(site, NOW, days)

    return of


def test_the_report_leads_with_the_wait_under_soft_limits(report, site, monkeypatch):
    """Each day a short job with a long request fits in the gap before a wide one only by our estimate."""
    monkeypatch.setattr(backtesting, "_GROWTH", 2)
    assert report([outcome(0, state="CANCELLED", ratio=0)]).figures[0].value == "unknown"
    kinds = (("long", 1, 4 * HOUR, 4 * HOUR), ("wide", 2, HOUR, HOUR), ("short", 1, HOUR, 10 * HOUR))
    HistoryWriter(site.places).add(
        job(
            3 * day + at + 1,
            NOW - (71 - day) * 24 * HOUR + at,
            run_s,
            user=user,
            cpus=cpus,
            time_limit_s=asked_s,
            start=NOW - (71 - day) * 24 * HOUR + at * 5 * HOUR,
        )
        for day in range(70)
        for at, (user, cpus, run_s, asked_s) in enumerate(kinds)
    )
    page = report([])
    assert (page.figures[0].value, page.figures[0].detail) == (
        "-56%",
        "1 h 20 min instead of 3 h 00 min, in a replay",
    )
    assert page.sections[0].tables[0].rows[3][:3] == ("true runtimes", "1 h 20 min", "0.44")


def test_error_and_coverage_by_source(report):
    page = report(
        [
            *(outcome(n, ratio) for n, ratio in enumerate((1, 1, 1 / 1.1, 1 / 1.2))),
            outcome(4, 2, state="TIMEOUT"),
            outcome(5, 0.01, state="FAILED"),
            outcome(6, 0.5, state="TIMEOUT", limit_s=1800),
            outcome(7, 9, lower_bound=True),
            outcome(8, 0.5, source="history"),
        ]
    )
    assert table(page, "By source") == (
        ("history", "1", "100%", "0.50", "0%"),
        ("sweep", "5", "10%", "1.00", "80%"),
    )
    assert "secret" not in repr(page)


def test_timeouts_against_the_risk_and_hours_removed(report):
    page = report(
        [
            *(outcome(n) for n in range(7)),
            outcome(7, 2, state="TIMEOUT"),
            outcome(
                8, 10, state="TIMEOUT", limit_s=36_000, guarded=True
            ),  # it got all that it would have had
            outcome(9, 3, limit_s=14_400, guarded=True),
            outcome(10, otherwise_s=3600),  # lengthened
            outcome(11, 3, mode="shadow", applied=False),
            outcome(12, 1, mode="shadow", applied=False),
        ]
    )
    assert table(page, "By mode") == (
        ("fill", "10", "1", "0.1", "78", "62"),
        ("shadow, not applied", "2", "1", "0.02", "16", "8"),
    )
    assert figures(page)["Timeouts caused"].detail == "10.0% of 10 jobs; the stated risk is 1.0%"
    assert chart(page, "Over-requested time so far").series[0].y[-1] == 62


@pytest.mark.parametrize(("timeouts", "tone"), [(0, "good"), (2, "good"), (6, "bad")])
def test_only_more_timeouts_than_chance_allows_are_flagged(report, timeouts, tone):
    page = report([outcome(n, 3 if n < timeouts else 1, mode="shadow", applied=False) for n in range(100)])
    figure = figures(page)["Timeouts caused, if applied"]
    assert (figure.value, figure.tone) == (str(timeouts), tone)


def test_energy_by_account_keeps_the_scopes_apart(report, site):
    said = {"node_j": 7.2e6, "energy_j": Interval.around(3.96e6, 2), "energy_scope": "gpu"}
    outcomes = [outcome(n, account=f"lab{n % 2}", **said) for n in range(3)]
    for job_id in "0129":
        add_node_energy(site.places, NodeEnergy(job_id, "n1", NOW - 9, NOW, 1, 3.6e6))
    page = report(outcomes)
    assert table(page, "GPU energy") == (
        ("lab0", "2", "2"),
        ("lab1", "1", "1"),
        ("(not in accounting)", "1", "1"),
    )
    assert [(bar.label, bar.value) for bar in chart(page, "Node energy by partition").bars] == [("gpu", 6)]
    assert table(page, "By source")[0][-1] == "10% (3 jobs)"


def test_many_accounts_keep_their_sum(report):
    page = report([outcome(n, account=f"lab{n}", node_j=3.6e6) for n in range(30)])
    bars = chart(page, "Node energy by account").bars
    assert (len(bars), bars[-1].label, sum(bar.value for bar in bars)) == (10, "21 others", 30)


@pytest.mark.parametrize(
    ("outcomes", "verdict"),
    [
        (series_of_jobs(1, 1.3), "advised"),
        (series_of_jobs(1, 0.7), "advised"),
        (series_of_jobs(1, 1), "not needed"),
        (series_of_jobs(1.4, 1.4), "not needed"),
        (series_of_jobs(1.4, 1), "not needed"),
        (series_of_jobs(1, 2, count=9), "unknown"),
        (series_of_jobs(1, 1, source="datasheet"), "advised"),
        ([outcome(n, 1 + (n > 60), workload=f"net{n > 60}") for n in range(90)], "not needed"),
        ([outcome(n, 1 + 0.3 * (n >= 60) + n / 1e4, workload=f"net{n % 10}") for n in range(90)], "advised"),
    ],
    ids=["slower", "faster", "steady", "biased", "retrained", "few", "unswept", "new mix", "all a little"],
)
def test_drift(report, outcomes, verdict):
    assert figures(report(outcomes))["New sweep"].value == verdict


def test_a_period_without_jobs_is_refused(report):
    with pytest.raises(SpredictError, match="no job of the last 7 days"):
        report([outcome(0)], days=7)


def test_without_a_kind_the_report_is_the_sites(box):
    assert "no job of the last 90 days" in box.refused("report")
    assert "sweep" in box.run("report", "--help").stdout
