import hashlib
import json
import math
import shutil
import sys
import time
from array import array
from dataclasses import replace
from pathlib import Path

import pytest

from slurm_predict.errors import InputError, SlurmError
from slurm_predict.history import fitting, job_features
from slurm_predict.history.archive import HistoryWriter, history_folder
from slurm_predict.history.fitting import fit, train_history
from slurm_predict.history.job_features import WIDTH, WINDOW_S, Ask, TrackRecord, cases, example
from slurm_predict.history.own_jobs import ask_accounting, load_own_jobs, own_history
from slurm_predict.history.published import history_model_path, restore_history_model
from slurm_predict.history.recent_jobs import SiteHistory, as_requested
from slurm_predict.history.rule import HistoryModel
from slurm_predict.predict.question import Site, question_for
from slurm_predict.predict.sources import from_history
from slurm_predict.records.estimate import Estimate, Target
from slurm_predict.script.command_line import load_submission
from slurm_predict.site.places import locate
from slurm_predict.slurm import accounting
from tests.support.accounting import DAY, EPOCH, HOUR, habits, job, sacct_text

JOBS = list(habits(400))
ASK = Ask("train", 1, 0, None, 10 * HOUR)
SAMPLES = Path(__file__).parent.parent / "samples"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    places = locate({"SPREDICT_SITE": str(tmp_path_factory.mktemp("site"))}, personal=False)[0]
    HistoryWriter(places).add(JOBS)
    assert "the model sets the limits" in train_history(places)
    return places.data


@pytest.fixture
def site(trained, box, places):
    shutil.copytree(trained, places.data, dirs_exist_ok=True)
    return Site.open(box.env)


def question(site, options, user="ada", now=EPOCH, **fields):
    args = [*options.split(), "--wrap", "./program"]
    submission = load_submission(args, cwd=site.places.site, env={}, hints=(), read_stdin=bytes)
    return replace(question_for(submission, site), user=user, now=now, **fields)


def estimate(*args, **fields):
    own_history.cache_clear()
    return from_history.estimate(question(*args, **fields), Target(None))


def test_a_steady_series_gets_its_runtime_its_energy_and_a_tight_bound(site):
    found = estimate(site, "-J steady -t 600")
    assert (found.source, found.energy_scope) == ("history", "node")
    assert found.runtime_s.value == pytest.approx(HOUR, rel=0.05)
    assert HOUR / 2 < found.runtime_s.low < HOUR < found.runtime_s.high < 2 * HOUR
    assert found.energy_j.value == pytest.approx(300 * HOUR, rel=0.05)
    assert max(done.elapsed_s for done in JOBS[-40::4]) < found.bound_s < 3 * HOUR


def test_a_job_without_a_request_is_answered_too(site):
    found = estimate(site, "-J steady")
    assert found.runtime_s.value == pytest.approx(HOUR, rel=0.05)
    assert HOUR < found.bound_s < 4 * HOUR


def test_a_request_for_unlimited_time_is_no_ceiling_to_tighten(site):
    found = estimate(site, "-J steady -t 0")
    assert (found.source, found.bound_s) == ("history", None)


def test_an_erratic_series_is_hardly_cut_unless_guarded(site):
    found = estimate(site, "-J explore -t 600", "erratic")
    assert (found.bound_s or math.inf) > 9 * HOUR
    assert found.runtime_s.high > 4 * found.runtime_s.low
    assert estimate(site, "-J explore -t 600", "erratic", guarded=True).bound_s < 9 * HOUR


@pytest.mark.parametrize("options", ["-t 240", "-t 2400", ""])
@pytest.mark.parametrize("guarded", [False, True])
def test_a_checkpointing_series_is_left_alone(site, options, guarded):
    found = estimate(site, f"-J chain {options}", "slicer", guarded=guarded)
    assert (found.bound_s, found.lower_bound) == (None, True)
    assert "checkpoint" in found.working[-1]


def test_one_timeout_stops_the_tightening(site):
    """Even under a limit that we set, and that accounting shows instead of the request."""
    killed = job(999, EPOCH - 3 * HOUR, 2 * HOUR, "TIMEOUT", name="steady", time_limit_s=2 * HOUR)
    HistoryWriter(site.places).add([killed])
    assert estimate(site, "-J steady -t 600").bound_s is None


def test_a_lower_risk_never_gives_a_shorter_bound(site):
    sites = [replace(site, settings=replace(site.settings, risk=risk)) for risk in (0.1, 0.01, 0.001, 1e-6)]
    bounds = [estimate(each, "-J steady -t 600").bound_s or math.inf for each in sites]
    assert bounds == sorted(bounds)
    assert bounds[0] < bounds[-1] == math.inf


def test_old_jobs_give_an_estimate_but_no_limit(site):
    found = estimate(site, "-J steady -t 600", now=EPOCH + 100 * DAY)
    assert (found.source, found.bound_s) == ("history", None)


def test_strangers_and_unlike_jobs_are_unknown(site):
    assert (
        estimate(site, "-J steady -t 600", "newcomer") == estimate(site, "-J other -c 9 -t 5") == Estimate()
    )


def test_the_service_answers_as_a_user_is_answered_and_follows_the_site(site):
    everyone = SiteHistory(site.places)
    everyone.refresh(EPOCH)
    service = replace(site, personal=False)
    assert estimate(service, "-J steady -t 600") == Estimate()
    assert estimate(service, "-J steady -t 600", history=everyone) == estimate(site, "-J steady -t 600")
    HistoryWriter(site.places).add([job(999, EPOCH - 9 * HOUR, 8 * HOUR, name="steady")])
    everyone.refresh(EPOCH)
    assert (estimate(service, "-J steady -t 600", history=everyone).bound_s or math.inf) > 8 * HOUR
    history_model_path(site.places).unlink()
    everyone.refresh(EPOCH)
    assert estimate(service, "-J steady -t 600", history=everyone) == Estimate()


def test_the_request_that_the_service_replaced_is_restored():
    jobs = [job("5_1", time_limit_s=60), job(6, time_limit_s=60), job(7, time_limit_s=60)]
    assert [found.time_limit_s for found in as_requested(jobs, {"5": DAY, "6": None})] == [DAY, math.inf, 60]


def test_the_published_model_answers_as_xgboost_does_in_a_backtest():
    pairs = [
        (done, case) for done, (case, _) in zip(JOBS, cases(JOBS, with_requests=True), strict=True) if case
    ]
    fitted = fit([example(*pair) for pair in pairs], EPOCH)
    model = HistoryModel(json.loads(json.dumps(fitted.document())))
    asked = [case for _, case in pairs[::9]]
    asked += [
        case._replace(values=case.values[:60] + array("f", [math.nan] * (WIDTH - 60))) for case in asked[:5]
    ]
    for case, outlook in zip(asked, fitted.outlooks(asked), strict=True):
        for guarded in (False, True):
            answers = model.answer(case, 0.01, guarded=guarded), outlook.answer(0.01, guarded=guarded)
            published, replayed = ([number or 0 for number in answer] for answer in answers)
            assert published == pytest.approx(replayed, rel=1e-3)


def trained_on(places, runtime_s):
    """Forty users' jobs, an hour apart, that all ask for ten hours."""
    jobs = [job(at, EPOCH - (1200 - at) * HOUR, runtime_s(at), user=f"u{at % 40}") for at in range(1200)]
    HistoryWriter(places).add(jobs)
    return train_history(places)


def test_the_simple_rule_sets_the_limits_where_the_model_does_worse(box, places, monkeypatch):
    monkeypatch.setattr(fitting, "_TREES", 8)  # too few to be sure of any job
    assert "the rule sets the limits" in trained_on(places, lambda at: HOUR + at % 7 * 100)
    site = Site.open(box.env)
    assert estimate(site, "-J train -t 600", "u1").bound_s == pytest.approx(1.1 * (HOUR + 600))
    cautious = replace(site, settings=replace(site.settings, risk=1e-6))
    assert estimate(cautious, "-J train -t 600", "u1").bound_s is None


def test_limits_that_would_have_killed_the_latest_jobs_are_withheld(box, places):
    """The model learns that a steady series stays steady, but of late many have not."""
    summary = trained_on(places, lambda at: 9 * HOUR if at > 1000 and at % 40 < 12 else HOUR)
    assert "freed 0% of the over-request and a simple rule 0%" in summary
    assert estimate(Site.open(box.env), "-J train -t 600", "u30").bound_s is None


def test_the_published_model_is_the_same_whatever_the_names(site, places, tmp_path):
    def disguised(text):
        return "".join(chr(ord("g") + byte % 20) for byte in hashlib.md5(text.encode()).digest())

    other = replace(places, data=tmp_path)
    HistoryWriter(other).add(
        replace(done, user=disguised(done.user), name=disguised(done.name)) for done in JOBS
    )
    train_history(other)
    assert history_model_path(other).read_bytes() == history_model_path(places).read_bytes()
    assert history_model_path(other).stat().st_mode & 0o004


def test_too_little_history_publishes_nothing(places):
    assert train_history(places) is None
    HistoryWriter(places).add(JOBS[:12])
    assert train_history(places).startswith("no history model yet: it needs 20")
    assert not history_model_path(places).exists()


def test_a_model_can_be_restored(site):
    path = history_model_path(site.places)
    first = path.read_bytes()
    assert not restore_history_model(site.places)
    shutil.rmtree(history_folder(site.places))
    HistoryWriter(site.places).add(JOBS[:120])
    train_history(site.places)
    assert path.read_bytes() != first
    assert restore_history_model(site.places)
    assert path.read_bytes() == first


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:900], "damaged"),
        (lambda text: text.replace('"version":1', '"version":2'), "newer"),
        (lambda text: text.replace('"trees":[', '"trees":[1.5,'), "self-check"),
        (lambda text: text.replace('"terms"', '"other"'), "damaged"),
    ],
)
def test_a_broken_model_is_refused(site, damage, cause):
    path = history_model_path(site.places)
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=cause):
        estimate(site, "-J steady -t 600")


def test_the_first_formats_still_open(box, places):
    shutil.copytree(SAMPLES / "history-model-v1", places.data, dirs_exist_ok=True)
    HistoryWriter(places).add(JOBS)
    found = estimate(Site.open(box.env), "-J steady -t 600")
    assert found.runtime_s.value == pytest.approx(HOUR, rel=0.05)
    assert HOUR < found.bound_s < 3 * HOUR
    [cache] = (places.state / "cache").glob("history-*")
    shutil.copy(SAMPLES / "own-history-v1" / "history.json", cache)
    own = load_own_jobs(places, "ada")
    assert (own.slices, own.until) == ([job(1)], EPOCH + DAY)


@pytest.fixture
def sacct(box, monkeypatch):
    """A stand-in that logs its arguments, and then runs `sacct(script)`."""
    monkeypatch.setenv("PATH", f"{box.work}:{box.env['PATH']}")
    monkeypatch.setenv("SPREDICT_BACKEND", "commands")
    calls = box.write("calls", "")

    def install(script):
        box.write("sacct", f'#!/bin/sh\necho "$*" >>{calls}\n{script}\n').chmod(0o755)
        return lambda: calls.read_text().splitlines()

    return install


def test_a_user_is_answered_from_their_own_sacct_which_is_seldom_asked(site, box, sacct):
    shutil.rmtree(history_folder(site.places))
    calls = sacct(f"cat {box.write('own', sacct_text(JOBS[::4]))}")
    assert estimate(site, "-J steady -t 600") == Estimate()
    for later_s in (0, 1, 299, 301):
        from_history.refresh(question(site, "", now=EPOCH + later_s), 60)
    assert ["--user=ada" in call for call in calls()] == [True, True]
    assert "--starttime=2024-12-31T23:00:00" in calls()[1]
    assert estimate(site, "-J steady -t 600").bound_s < 3 * HOUR
    assert {path.stat().st_mode & 0o077 for path in (site.places.state / "cache").iterdir()} == {0}


def test_a_hung_sacct_is_asked_for_less_the_next_time(site, sacct):
    calls = sacct("exec sleep 600")
    for later_s in (0, 10, 400):
        from_history.refresh(question(site, "", now=EPOCH + later_s), 1)
    assert [call.split("--starttime=")[1][:10] for call in calls()] == ["2024-11-02", "2024-12-17"]


@pytest.mark.parametrize("widest_s", [30 * DAY, DAY, HOUR])
def test_a_narrow_accounting_window_hides_no_job_even_if_time_keeps_running_out(
    places, monkeypatch, widest_s
):
    jobs = [job(day, EPOCH - day * DAY) for day in range(59, -10, -1)]
    answers = WINDOW_S // widest_s // 2 + 1  # before one submission's time is up: too few for all

    def ended_slices(start, end, **_):
        if end - start >= widest_s:
            raise SlurmError("sacct: error: Too wide of a date range in query")
        if next(left, None) is None:
            raise SlurmError("no time is left")
        return [done for done in jobs if start <= done.end <= end]

    monkeypatch.setattr(accounting, "ended_slices", ended_slices)
    for day in range(11):
        left = iter(range(answers))
        ask_accounting(places, "ada", EPOCH + day * DAY, 300, 60)
        assert load_own_jobs(places, "ada").slices[-1] == jobs[58 + day]
    assert load_own_jobs(places, "ada").slices[-60:] == jobs[-60:]


def test_without_a_model_slurm_is_not_asked(box, sacct):
    calls = sacct("")
    from_history.refresh(question(Site.open(box.env), ""), 60)
    assert calls() == []


def test_counters_in_names_do_not_part_a_series():
    track = TrackRecord([job(1, name="run_1"), job(2, name="run_22")], with_requests=True)
    assert track.case(ASK._replace(name="run_3", cpus=8), EPOCH + DAY).similar == 2


@pytest.mark.parametrize(("count", "hours", "habit_h"), [(9, 10, 0), (10, 10, 1), (10, 20, 2), (10, 2, 1)])
def test_the_simple_rule_grows_with_the_request_but_never_shrinks_below_what_was_used(count, hours, habit_h):
    track = TrackRecord(map(job, range(count)), with_requests=True)
    case = track.case(ASK._replace(request_s=hours * HOUR), EPOCH + DAY)
    assert case.habit_s == pytest.approx(habit_h * HOUR)


def test_failed_and_cancelled_jobs_are_no_runtimes():
    jobs = [job(1), job(2, EPOCH + 1, 5, "FAILED"), job(3, EPOCH + 2, 9 * HOUR, "CANCELLED")]
    case = TrackRecord(jobs, with_requests=True).case(ASK, EPOCH + DAY)
    assert (case.similar, round(case.typical_s)) == (1, HOUR)
    assert [bool(example(done, case)) for done in jobs] == [True, False, False]


@pytest.mark.parametrize("ending", [{"state": "FAILED"}, {"slices": 3}])
def test_other_ways_of_using_the_whole_limit(ending):
    track = TrackRecord([job(1, elapsed_s=10 * HOUR - 60, **ending)], with_requests=True)
    assert "whole limit" in track.case(ASK, EPOCH + DAY).hands_off


def test_a_long_lived_track_forgets_what_a_fresh_one_never_sees(monkeypatch):
    monkeypatch.setattr(job_features, "MOST_JOBS", 50)
    jobs = [
        job(at, EPOCH + at * 2 * HOUR, HOUR + at, name="train" if at % 2 else chr(1000 + at))
        for at in range(420)
    ]
    old, fresh = (TrackRecord(some, with_requests=True) for some in (jobs, jobs[-50:]))
    assert old.case(ASK, jobs[-1].end).values.tobytes() == fresh.case(ASK, jobs[-1].end).values.tobytes()
    assert len(old._series) < 150


@pytest.fixture
def narrow_accounting(cluster):
    conf = cluster.folder / "etc" / "slurmdbd.conf"
    before = conf.read_text()
    conf.write_text(f"{before}MaxQueryTimeRange=7-0\n")
    cluster.run("sacctmgr", "reconfigure")
    yield
    conf.write_text(before)
    cluster.run("sacctmgr", "reconfigure")


def test_an_ordinary_user_gets_a_tightened_limit_on_real_slurm(places, box, cluster, narrow_accounting):
    """The model is the site's; the evidence is the user's own, from a sacct that refuses long periods."""
    HistoryWriter(places).add(job(at, EPOCH + at * HOUR, 1 + at % 3, user=f"u{at % 40}") for at in range(400))
    train_history(places)
    box.write(box.site / "site.toml", 'policy = "tighten"\nlearn = false\n')
    box.write("nap.sh", "#!/bin/sh\n#SBATCH -t 10:00:00 -o /dev/null -a 1-12\nsleep 1\n")
    box.become_ordinary()
    history_folder(places).chmod(0)
    array = box.command("sbatch", "--parsable", "nap.sh").stdout.strip()
    for task in range(1, 13):  # each reaches accounting in its own time
        cluster.accounted(f"{array}_{task}")
    time.sleep(1)  # accounting counts in whole seconds
    job_id = box.run("submit", "--parsable", "-H", "-a", "1", "nap.sh").stdout.strip()
    assert "source=history" in cluster.queued(job_id, "%k")
    assert cluster.queued(job_id, "%l") == "10:00"
    history_folder(places).chmod(0o700)
    assert "Too wide" in box.command("sacct", "-S", "now-8days", check=False).stderr
    by_id = f"from {accounting.__name__} import *; print(len(jobs_by_id(['{array}'], since=0)))"
    assert box.command(sys.executable, "-c", by_id).stdout == "12\n"  # as a user's own runs are settled


def test_predicting_from_history_loads_no_heavy_library(site, box):
    HistoryWriter(site.places).add(habits(40, time.time(), box.user))
    args = ["predict", "--json", "-J", "steady", "-t", "600", "--wrap", "./program"]
    done = box.command(sys.executable, "-X", "importtime", "-m", "slurm_predict", *args)
    assert json.loads(done.stdout)["source"] == "history"
    assert not {"numpy", "xgboost"} & {line.split()[-1] for line in done.stderr.splitlines()}
