"""From the plugin's request to the answer, with the real reader and model."""

import math
import sys
from dataclasses import replace

import pytest

from slurm_predict.history.archive import HistoryWriter
from slurm_predict.history.fitting import train_history
from slurm_predict.history.recent_jobs import SiteHistory
from slurm_predict.records.cluster import Allowance, Association, Reservation
from slurm_predict.records.codec import Mismatch, encode
from slurm_predict.records.estimate import Limit
from slurm_predict.script.reader import read_job
from slurm_predict.service import adviser
from slurm_predict.service.adviser import GuardState, advise
from slurm_predict.service.job_desc import submission_of, with_terms
from slurm_predict.service.mark import CommentMark, mark_in
from slurm_predict.service.memory import ServiceKnowledge
from slurm_predict.service.reply import PluginReply
from slurm_predict.site.settings import ServiceSettings
from tests.service.support import CLUSTER, NOW, open_site, request, script
from tests.support.accounting import EPOCH, habits

ANNOTATION = "spredict:v=1,source=sweep,runtime_s=11,energy_j="
HEALTHY = GuardState()


def read(fields):
    return with_terms(read_job(submission_of(fields), site_dir=None, open_files=False), fields)


@pytest.fixture
def ask(trained_site):
    site = open_site(trained_site)

    def ask(fields, mode="fill", guard=None, cluster=CLUSTER, allowances=None, **settings):
        service = ServiceSettings(mode=mode, guard=guard is not None)
        changed = replace(site, settings=replace(site.settings, service=service, **settings))
        return advise(
            fields, read, ServiceKnowledge(changed, None, cluster, allowances or {}), guard or HEALTHY, NOW
        )

    return ask


def claiming(limit_s, otherwise_s, **changes):
    said = f"v=1,limit_s={limit_s},otherwise_s={otherwise_s}"
    return request(**{"env.SPREDICT_SUBMIT": said, "time_limit": limit_s // 60} | changes)


def test_the_shadow_only_records(ask):
    answer, decision = ask(request(time_limit=120), "shadow", HEALTHY)
    assert answer == PluginReply(str(CommentMark(decision.ticket)))
    assert (decision.source, decision.limit_s, decision.otherwise_s, decision.applied) == (
        "sweep",
        600,
        7200,
        False,
    )
    assert (decision.user, decision.account, decision.partition) == ("ada", "lab", "all")


@pytest.mark.parametrize(
    ("mode", "minutes", "limit_s"),
    [
        ("advise", None, None),
        ("fill", None, None),  # nothing would protect it
        ("fill", 120, None),
        ("fill", 0xFFFFFFFF, None),
        ("tighten", None, 600),
        ("tighten", 120, 600),
        ("tighten", 5, None),
    ],
)
def test_modes(ask, mode, minutes, limit_s):
    answer, decision = ask(request(time_limit=minutes, comment="mine"), mode)
    assert (answer.limit_s, decision.applied) == (limit_s, limit_s is not None)
    assert answer.comment.startswith(f"mine {ANNOTATION}")
    assert mark_in(answer.mark) == CommentMark(decision.ticket)
    assert ("suggested --time=00:10:00" in answer.message) == (mode == "advise")


def test_a_users_mode_goes_before_an_accounts_and_that_before_the_partitions():
    settings = ServiceSettings(
        "advise", {"gpu": "tighten", "all": "fill"}, {"Lab": "shadow"}, {"ada": "fill"}
    )
    assert settings.mode_for("ada", "lab", ["gpu"]) == "fill"
    assert settings.mode_for("bob", "lab", ["gpu"]) == "shadow"
    assert settings.mode_for("bob", "", ["gpu"]) == "tighten"
    assert settings.mode_for("bob", "", ["gpu", "all"]) == "fill"
    assert settings.mode_for("bob", "", ["gpu", "other"]) == "advise"


def test_settings_that_would_defeat_the_guard_are_refused():
    with pytest.raises(Mismatch, match="extend_before_s"):
        ServiceSettings(poll_s=240)


@pytest.mark.parametrize("way", [{"env.SPREDICT_AUTOFILL": "OFF"}, {"comment": "mine spredict:off"}])
def test_opting_out(ask, way):
    assert ask(request(**way), "tighten") == (PluginReply(), None)


def test_a_hint_lowers_the_mode_and_never_raises_it(ask):
    assert ask(request(script(100, "#SPREDICT policy=advise")))[0].limit_s is None
    assert ask(request(script(100, "#SPREDICT policy=fill"), time_limit=120), "tighten")[0].limit_s is None
    assert ask(request(script(100, "#SPREDICT policy=tighten"), time_limit=120))[0].limit_s is None


def test_a_bad_hint_is_reported_and_changes_nothing(ask):
    answer, decision = ask(request(script(100, "#SPREDICT epochs=many")))
    assert (replace(answer, message=""), decision) == (PluginReply(), None)
    assert "line 2" in answer.message


def test_a_job_without_an_estimate_is_untouched(ask):
    assert ask(request("#!/bin/sh\n./simulate\n", tres_per_node=None)) == (PluginReply(), None)


def test_the_annotation_is_dropped_where_it_is_unwanted_or_too_long(ask):
    for answer, _ in (
        ask(request(), guard=HEALTHY, annotate=False),
        ask(request(comment="x" * 1000), guard=HEALTHY),
    ):
        assert (answer.limit_s, answer.comment) == (600, None)


def test_no_limit_is_set_on_what_is_not_known(ask):
    assert ask(request(), cluster=None)[0].limit_s is None
    assert ask(request(het_job_offset=0))[0].limit_s is None
    enforcing = replace(CLUSTER, enforces_limits=True)
    assert ask(request(), cluster=enforcing)[0].limit_s is None
    allowances = {"ada": Allowance("lab", (Association("lab", max_time_s=7200),))}
    assert ask(request(script(10**6)), cluster=enforcing, allowances=allowances)[0].limit_s == 7200


def test_a_guarded_job_is_marked_with_the_limit_that_it_would_have_had(ask):
    answer, decision = ask(request(script(100, "#SBATCH --signal=B:USR1@120")), guard=HEALTHY)
    assert mark_in(answer.mark) == CommentMark(decision.ticket, 600, 3600, 120)
    assert "extended if need be, up to 01:00:00" in answer.message
    for fields, full_s in (
        (request(time_limit=300), 18000),
        (request(**{"default_time.all": 45}), 2700),  # changed since the service last asked
    ):
        assert mark_in(ask(fields, "tighten", HEALTHY)[0].mark).full_s == full_s


@pytest.mark.parametrize(
    ("fields", "full_s"),
    [
        (request(partition="short"), 1800),
        (request(**{"default_time.all": None, "max_time.all": 0xFFFFFFFF}), math.inf),
        (request(time_limit=0xFFFFFFFF, **{"max_time.all": 0xFFFFFFFF}), math.inf),
    ],
)
def test_a_job_that_slurm_would_fit_to_a_deadline_gets_its_limit_only_later(ask, fields, full_s):
    answer, decision = ask(fields, "tighten", HEALTHY)
    assert (answer.limit_s, answer.time_min_s, answer.mark) == (None, None, str(CommentMark(decision.ticket)))
    assert answer.later.mark == CommentMark(decision.ticket, 600, full_s)
    assert answer.fields()["later_time_limit"] == "10"
    assert "will shortly be set to 00:10:00" in answer.message


def test_a_raised_limit_keeps_the_old_one_as_its_minimum_until_the_deadline_is_known(ask):
    answer, _ = ask(request(script(50_000)))
    assert (answer.limit_s > 5000, answer.time_min_s, answer.later.time_min_s) == (True, 3600, 0)
    answer, _ = ask(request(script(50_000), time_min=30))
    assert (answer.limit_s > 5000, answer.time_min_s, answer.later) == (True, None, None)


@pytest.mark.parametrize(
    ("fields", "limit_s", "full_s", "said"),
    [
        (request(script(50_000), site_most_time=90), 5400, None, "may not fit in 01:30:00"),
        (request(script(50_000), site_most_time=20), None, None, "the site's rules do not allow"),
        (request(site_most_time=0), None, None, "the site's rules do not allow 00:10:00"),
        (claiming(600, 3600, site_most_time=20), None, 1200, "up to 00:20:00"),
        (claiming(600, 3600, site_most_time=10), None, None, "will not be extended"),
    ],
)
def test_no_limit_passes_what_the_sites_script_accepts(ask, fields, limit_s, full_s, said):
    answer, _ = ask(fields, guard=HEALTHY)
    mark = mark_in(answer.mark or "")
    assert (answer.limit_s, mark.full_s if mark and mark.limit_s else None) == (limit_s, full_s)
    assert said in answer.message


@pytest.mark.parametrize(
    ("fields", "limit", "at_once", "later"),
    [
        (request(), Limit(3600, False, 3600, soft_s=600), (None, 600), None),
        (request(time_limit=120), Limit(7200, False, 7200, soft_s=4200), (None, 4200), None),
        (request(), Limit(9000, True, 3600, soft_s=6000), (9000, 3600), (9000, 6000)),
        (request(partition="short"), Limit(1800, True, 1800, soft_s=600), (None, None), (1800, 600)),
        (request(partition="short"), Limit(None, False, None, soft_s=600), (None, None), None),
    ],
)
def test_a_soft_limit_goes_in_the_minimum_and_cuts_nothing(ask, monkeypatch, fields, limit, at_once, later):
    real = adviser.predict
    monkeypatch.setattr(adviser, "predict", lambda *a, **k: replace(real(*a, **k), limit=limit))
    answer, decision = ask(fields, "tighten", HEALTHY)
    assert (answer.limit_s, answer.time_min_s) == at_once
    assert (answer.later and (answer.later.limit_s, answer.later.time_min_s)) == later
    assert (mark_in(answer.mark).limit_s, decision.guarded) == (None, False)
    assert ask(fields, "shadow", HEALTHY)[0].fields().keys() == {"mark"}


@pytest.mark.parametrize(
    ("fields", "guard"),
    [
        (request(), GuardState("Slurm does not answer")),
        (request(), GuardState("", [Reservation("maint", NOW + 3000, NOW + 9000, ("v100-1",))])),
        (request(), GuardState("", [Reservation("daily", NOW - 10, NOW + 900, ("v100-1",), repeats=True)])),
        (request(begin_time=int(NOW + 86400)), GuardState("", [Reservation("r", NOW + 88000, NOW + 1e6)])),
        (request(partition="short,gpu", time_limit=600), HEALTHY),
        (request(script(100, "end=$SLURM_JOB_END_TIME")), HEALTHY),
        (request(script(100, "left=$(squeue -h -j 1 -o %L)")), HEALTHY),
        (request(script(100, "trap 'save; exit' SIGUSR1")), HEALTHY),
    ],
)
def test_nothing_is_shortened_that_might_not_be_given_back(ask, fields, guard):
    answer, decision = ask(fields, "tighten", guard)
    assert (answer.limit_s, mark_in(answer.mark).limit_s, decision.applied) == (None, None, False)
    assert "limit not shortened" in answer.message
    assert answer.comment.startswith(ANNOTATION)


@pytest.mark.parametrize(
    "reservation",
    [
        Reservation("later", NOW + 86400, NOW + 90000, ("v100-1",)),
        Reservation("elsewhere", NOW + 600, NOW + 9000, ("cpu1",)),
        Reservation("standing", NOW - 600, NOW + 1e7, ("v100-1",)),
    ],
)
def test_a_reservation_that_cannot_be_crossed_is_no_obstacle(ask, reservation):
    assert ask(request(), guard=GuardState("", [reservation]))[0].limit_s == 600


def test_history_alone_goes_below_the_default_only_under_the_guard(tmp_path):
    site = open_site(tmp_path)
    HistoryWriter(site.places).add(habits(400))
    assert train_history(site.places).startswith("history model published")
    history = SiteHistory(site.places)
    history.refresh(EPOCH)
    fields = request(
        "#!/bin/sh\n./simulate\n", name="steady", tres_per_node=None, **{"default_time.all": 1440}
    )
    answers = []
    for guard in (False, True):
        settings = replace(site.settings, service=ServiceSettings("fill", guard=guard))
        knowledge = ServiceKnowledge(replace(site, settings=settings), history, CLUSTER)
        answers.append(advise(fields, read, knowledge, HEALTHY, EPOCH)[0])
    assert [answer.comment.split(",")[1] for answer in answers] == ["source=history"] * 2
    assert answers[0].limit_s is None
    assert answers[1].limit_s < mark_in(answers[1].mark).full_s == 86400


def test_lengthening_needs_no_guard(ask):
    answer, decision = ask(request(script(50_000)), guard=GuardState("down"))
    assert answer.limit_s > 5000
    assert not decision.guarded


def test_a_job_from_submit_is_not_predicted_again(ask):
    assert ask(request(**{"env.SPREDICT_SUBMIT": "v=1"})) == (PluginReply(), None)
    assert ask(request(comment=f"{ANNOTATION}1", time_limit=120), "tighten", HEALTHY) == (PluginReply(), None)
    answer, decision = ask(claiming(1200, 3600), "tighten")
    assert (answer, decision.from_submit, decision.source) == (
        PluginReply(str(CommentMark(decision.ticket))),
        True,
        None,
    )


@pytest.mark.parametrize("said", ["v=1", "v=1,limit_s=1200,otherwise_s=3600"])
def test_a_job_that_inherited_the_variable_is_predicted(ask, said):
    assert (
        ask(request(**{"env.SPREDICT_SUBMIT": said, "env.SLURM_JOB_ID": 7}), guard=HEALTHY)[0].limit_s == 600
    )


@pytest.mark.parametrize(
    ("mode", "fields", "full_s"),
    [
        ("shadow", claiming(1200, 3600), 3600),
        ("fill", claiming(1200, 86400), 3600),
        ("fill", claiming(1200, ""), 3600),
        ("tighten", claiming(1200, 86400), 86400),
        ("tighten", claiming(1200, 999999999), 2 * 86400),
        ("tighten", claiming(1200, "", partition="short"), 1800),
    ],
)
def test_a_job_from_submit_is_guarded_up_to_what_sbatch_would_get(ask, mode, fields, full_s):
    answer, decision = ask(fields, mode, HEALTHY)
    assert (mark_in(answer.mark), answer.limit_s) == (CommentMark(decision.ticket, 1200, full_s), None)


@pytest.mark.parametrize(
    "fields", [claiming(60, 3600), claiming(7200, 86400), claiming(1200, 3600, time_limit=15)]
)
def test_a_claim_that_submit_could_not_have_made_earns_nothing(ask, fields):
    mark = mark_in(ask(fields, guard=HEALTHY)[0].mark or "")
    assert mark is None or mark.limit_s is None


def test_a_job_from_submit_gets_its_full_limit_before_a_reservation(ask):
    answer, _ = ask(claiming(1200, 3600), guard=GuardState("", [Reservation("r", NOW + 1800, NOW + 9000)]))
    assert (answer.limit_s, mark_in(answer.mark).limit_s) == (3600, None)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"tres_per_node": "gres/gpu:a100:2", "min_nodes": 2, "max_nodes": 2}, (4, "a100", 2)),
        ({"tres_per_node": "gpu:2"}, (2, None, None)),
        ({"tres_per_node": None, "tres_per_job": "gres:gpu:v100:3"}, (3, "v100", None)),
        (
            {"tres_per_node": None, "tres_per_task": "cpu=4,gres/gpu:a100=1", "num_tasks": 4},
            (4, "a100", None),
        ),
        ({"tres_per_node": None, "tres_per_task": "cpu=4"}, (None, None, None)),
    ],
)
def test_resources_come_from_slurm_not_from_the_header(changes, expected):
    found = read(request(script(1, "#SBATCH --gres=gpu:p100:8 --time=5 -p gpu -A other"), **changes)).request
    assert (found.gpus, found.gpu_type, found.nodes) == expected
    assert (found.time_limit_s, found.partition, found.options["account"]) == (None, None, "lab")


def test_no_file_of_the_user_is_touched_and_nothing_of_the_script_is_kept(ask, tmp_path):
    touched, watching = [], [True]

    def watch(event, args):
        if watching and (
            event == "subprocess.Popen"
            or (event in ("open", "os.listdir", "os.scandir") and str(tmp_path) in str(args[0]))
        ):
            touched.append(args[0])

    for name in ("train.py", "env.sh", "config.json"):
        (tmp_path / name).write_text("{}")
    sys.addaudithook(watch)
    try:
        ask(request(script(100, "source env.sh").replace("resnet50", str(tmp_path)), work_dir=tmp_path))
        _, decision = ask(request(script(100, "echo $KEY"), work_dir=tmp_path, **{"env.KEY": "secret"}))
    finally:
        watching.clear()
    assert touched == []
    assert not any(word in str(encode(decision)) for word in ("secret", "train.", str(tmp_path)))


def test_the_script_may_opt_out(ask):
    assert ask(request(script(100, "#SPREDICT policy=off"), time_limit=120), "tighten") == (
        PluginReply(),
        None,
    )


@pytest.mark.parametrize(
    ("text", "limit_s"),
    [
        (script() + "source post.sh", None),
        (script(100, "source stage1.sh"), None),
        (script(100, "source scripts/env.sh"), 600),
        (script("100 $MORE", "source cfg.env"), None),
        (script("100 $(cat more)"), None),
        (script("100 @more.txt"), None),
        (script("100 --flagfile=more"), None),
        (script("100 $(cat more)", "#SPREDICT steps=100"), 600),
        (script("${!V:-100}", "V=STEPS_$1"), None),
        (script("${E:-100}", "eval E=\\$STEPS_$1"), None),
        (script("${!V:-100}", "V=STEPS"), 600),
    ],
)
def test_what_it_cannot_see_may_be_longer(ask, text, limit_s):
    answer, _ = ask(request(text, time_limit=120, **{"argv.1": "A"}), "tighten")
    assert answer.limit_s == limit_s
