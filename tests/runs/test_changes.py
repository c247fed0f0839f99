"""One short run, and then what a researcher changes next."""

from dataclasses import replace

import pytest

from slurm_predict.digests import code_digest
from slurm_predict.limit.ceiling import Ceiling
from slurm_predict.limit.policy import decide
from slurm_predict.predict.combine import predict
from slurm_predict.records.cluster import NodeType
from slurm_predict.records.estimate import Cover, Target
from slurm_predict.records.interval import Interval
from slurm_predict.runs.probe_record import Probe, ProbedPace, save_probe
from slurm_predict.runs.run_record import entries
from slurm_predict.runs.sightings import load_sightings, save_sighting
from slurm_predict.runs.signing import observe

JOB = "python train.py --epochs 10 --batch-size 32"
AGENT = "for rollout in range(9):\n    for epoch in range(update_epochs):\n        loss.backward()\n"
V100 = Target("v100", 1)


def width(estimate):
    return estimate.runtime_s.high / estimate.runtime_s.low


def family_of(desk, body):
    return observe(desk.ask(body).job, V100).signature.family


def is_shortened(desk, body, cover):
    question, ceiling = desk.ask(body), Ceiling(10**6, "", 10**6, 10**6)
    return decide(
        question.job, [desk.estimate(body)], ceiling, desk.site.settings, policy="tighten", cover=cover
    ).apply


def test_only_the_training_grows_with_the_length(desk):
    desk.watched(JOB)
    found = desk.estimate(JOB.replace("10", "1000"))
    assert (found.runtime_s.value, found.trust) == (pytest.approx(10 + 40_000 + 5), "firm")
    assert found.basis == "job 100, with epochs 10 -> 1000"


@pytest.mark.parametrize(
    "more", ["--hidden 16", "--gamma 0.95", "logger=csv", "--compile", "--x $(cat absent)"]
)
def test_any_other_change_widens_the_interval_and_makes_it_likely(desk, more):
    desk.watched(f"{JOB} --hidden 8 --gamma 0.99")
    same, found = (
        desk.estimate(f"{JOB} --hidden 8 --gamma 0.99"),
        desk.estimate(f"{JOB} --hidden 8 --gamma 0.99 {more}"),
    )
    assert (found.runtime_s.value, found.trust) == (pytest.approx(415), "likely")
    assert width(found) > width(same)
    assert more.strip("-").split()[0].split("=")[0] in found.basis


def test_a_likely_estimate_shortens_only_a_job_that_can_be_followed_and_rescued(desk):
    desk.ran("./silent --size 1", 400)
    desk.watched(JOB)
    rescue, nothing = Cover(no_rescue=""), Cover()
    assert is_shortened(desk, f"{JOB} --wide", rescue)
    assert not is_shortened(desk, f"{JOB} --wide", nothing)
    assert not is_shortened(desk, "./silent --size 2", rescue)
    assert is_shortened(desk, "./silent --size 1", rescue)


def test_a_number_that_equalled_the_watched_length_is_the_length(desk):
    desk.watched("python train.py --rounds 4 --hidden 8", lengths=(4, 100))
    found = desk.estimate("python train.py --rounds 40 --hidden 8")
    assert (found.runtime_s.value, found.trust) == (pytest.approx(4015), "firm")


def test_a_number_that_equals_the_length_by_chance_is_not_taken_for_it(desk):
    desk.watched(f"{JOB} --layers 10", lengths=(10, 40))
    assert desk.estimate(f"{JOB} --layers 20").runtime_s.value == pytest.approx(415)
    desk.watched("python other.py --rounds 4 --depth 4", lengths=(4, 100))
    either = desk.estimate("python other.py --rounds 40 --depth 4")
    assert either.trust == "likely"
    assert either.runtime_s.low < 200 < 4015 < either.runtime_s.high
    desk.watched("python other.py --rounds 8 --depth 4", steps=800, lengths=(8, 100))
    assert desk.estimate("python other.py --rounds 40 --depth 4").runtime_s.value == pytest.approx(4015)


def test_a_length_under_two_names_scales_once(desk):
    desk.watched("python train.py --upto 400 --decay-upto 400", lengths=(400,))
    assert desk.estimate("python train.py --upto 800 --decay-upto 800").runtime_s.value == pytest.approx(815)


@pytest.mark.parametrize("values", [("a", "b", "c"), ("0.9", "0.99", "0.95"), ("8", "16", "32")])
def test_a_setting_that_never_mattered_stops_widening(desk, values):
    desk.watched(f"{JOB} --knob {values[0]}")
    assert desk.estimate(f"{JOB} --knob {values[2]}").trust == "likely"
    desk.watched(f"{JOB} --knob {values[1]}")
    assert desk.estimate(f"{JOB} --knob {values[2]}").trust == "firm"


def test_a_number_that_matters_gets_a_fitted_effect(desk):
    for size in (100, 200, 400):
        desk.ran(f"./simulate --atoms {size}", size**2 / 10)
    found = desk.estimate("./simulate --atoms 800").runtime_s
    assert found.value == pytest.approx(64_000, rel=0.2)
    assert found.low < 64_000 < found.high


def test_a_choice_that_matters_is_predicted_from_its_own_runs(desk):
    for name, elapsed_s in (("small", 1000), ("large", 5000), ("small", 1000)):
        desk.ran(f"./simulate --kind {name}", elapsed_s)
    assert desk.estimate("./simulate --kind large").runtime_s.value == pytest.approx(5000, rel=0.15)


def test_only_the_modules_that_were_loaded_count(desk, box):
    box.write("train.py", "if False:\n    import unused\nloss.backward()\n")
    paths = [str(box.work / "train.py"), str(box.write("far/net.py", "width = 8\n"))]
    box.write("unused.py", "x = 1\n")
    desk.watched(JOB, code={path: code_digest(path) for path in paths})
    box.write("unused.py", "x = 2\n")
    box.write("far/net.py", "# a remark\nwidth = 8\n")
    assert desk.estimate(JOB).trust == "firm"
    box.write("far/net.py", "width = 800\n")
    assert (desk.estimate(JOB).trust, desk.estimate(JOB).basis) == ("likely", "job 100, with net.py edited")


@pytest.mark.parametrize("state", ["TIMEOUT", "CANCELLED", None])
def test_a_run_that_was_cut_short_or_is_still_going_shows_the_whole(desk, state):
    desk.watched(JOB, done=100, state=state)
    found = desk.estimate(JOB)
    assert (found.runtime_s.value, found.lower_bound) == (pytest.approx(411), False)


def test_a_run_that_stopped_early_gives_the_ceiling(desk):
    desk.watched(f"{JOB} --lr 0.1", done=40)
    found = desk.estimate(f"{JOB} --lr 0.01")
    assert (found.runtime_s.value, found.runtime_s.low < 55) == (pytest.approx(415), True)


def probed(desk, body):
    pace = ProbedPace(100, 1, None, Interval(4000, 3600, 4600), 4000, "exact", "counted")
    save_probe(desk.site.places, Probe(desk.now, observe(desk.ask(body).job, V100), startup_s=10, pace=pace))


def test_a_short_run_or_a_hint_gives_a_probe_its_tail(desk, box):
    box.write("evaluate.py", "model.eval()\n")
    body = "set -e\npython train.py --max_steps 4000\npython evaluate.py"
    probed(desk, body)
    assert desk.estimate(body).lower_bound
    assert desk.estimate(f"#SPREDICT tail=5:00\n{body}").runtime_s.value == pytest.approx(4311)
    desk.watched(body.replace("4000", "40"), steps=40, tail_s=300)
    found = desk.estimate(body)
    assert (found.runtime_s.value, found.lower_bound) == (pytest.approx(4310), False)


def test_a_resumed_job_is_predicted_for_what_is_left_and_limited_for_the_whole(desk):
    body = f"{JOB} --resume auto --output-dir runs/a"
    desk.watched(body, steps=4000, done=3000, state="TIMEOUT")
    found = desk.estimate(body)
    assert found.runtime_s.value == pytest.approx(1011)
    assert found.bound_s > 4011
    desk.watched(body, steps=1000)
    assert desk.estimate(body.replace("runs/a", "runs/b")).runtime_s.value == pytest.approx(4015, rel=0.01)


def test_each_task_of_an_array_is_predicted_from_the_others(desk):
    body = "SIZES=(100 200 400 800)\n./simulate --atoms ${SIZES[$SLURM_ARRAY_TASK_ID]}"
    job_id = desk.submit(body, "--array=0-2")
    for index in range(3):
        desk.account(f"{job_id}_{index}", 1000 * 2**index)
    desk.later()
    assert desk.estimate(body, "--array=1").runtime_s.value == pytest.approx(2000, rel=0.05)
    assert desk.estimate(body, "--array=0-3").runtime_s.value == pytest.approx(8000, rel=0.1)


def test_an_index_that_the_program_reads_makes_other_tasks_likely(desk, box):
    box.write("train.py", "width = WIDTHS[int(os.environ['SLURM_ARRAY_TASK_ID'])]")
    desk.account(f"{desk.submit(JOB, '--array=0')}_0", 200)
    desk.later()
    assert [desk.estimate(JOB, f"--array={ids}").trust for ids in ("0", "0-2")] == ["firm", "likely"]


def test_work_in_a_pickle_is_never_taken_for_the_same(desk):
    body = "srun python -u -m submitit.core._submit logs"
    for _ in range(3):
        desk.watched(body)
    assert (desk.estimate(body).runtime_s.value, desk.estimate(body).trust) == (pytest.approx(415), "likely")
    assert not is_shortened(desk, body, Cover(no_rescue=""))


def test_a_crash_that_the_script_hides_teaches_nothing(desk):
    body = f"{JOB}\necho done"
    desk.watched(body, done=5, crashed=True)
    assert desk.estimate(body).runtime_s is None
    desk.ran(body, 7)
    assert desk.estimate(body).trust == "likely"


@pytest.mark.parametrize(("memory", "advice"), [("8G", "will run out"), ("16G", None), ("200G", "is enough")])
def test_host_memory_is_predicted_and_only_advised_on(desk, memory, advice):
    desk.watched(JOB)
    family = family_of(desk, JOB)
    save_sighting(
        desk.site.places, replace(load_sightings(desk.site.places, family)[0], host_memory_mib=12_000)
    )
    found = predict(desk.ask(JOB, f"--mem={memory}", "--gres=gpu:v100:1"), None, policy="fill").estimate
    assert found.host_memory_mib.low < 12_000 < found.host_memory_mib.high
    assert [advice in text for text in found.warnings] == ([True] if advice else [])


def test_other_data_makes_it_likely(desk, box):
    box.write("a.csv", "x" * 10)
    desk.ran(f"{JOB} --data a.csv", 1000)
    assert desk.estimate(f"{JOB} --data /absent").trust == "likely"
    box.write("a.csv", "x" * 200)
    assert desk.estimate(f"{JOB} --data a.csv").runtime_s.value == pytest.approx(20_000)


def test_a_run_that_ended_at_its_signal_is_a_lower_bound(desk):
    desk.ran(JOB, 2990, "COMPLETED", "--signal=USR1@600", time_limit_s=3600)
    assert desk.estimate(JOB, "--signal=USR1@600").lower_bound


def test_epochs_may_end_a_training_before_its_steps_do(desk):
    desk.ran("python train.py --max_steps 900000 --max_epochs 1", 1000)
    assert desk.estimate("python train.py --max_steps 900000 --max_epochs 50").runtime_s.value > 40_000


def test_a_whole_node_counts_its_cpus_but_not_gpus_that_were_not_asked_for(desk):
    node = Target("v100", 1, 1, NodeType("v100x4", "v100", 4, cpus=32))
    desk.ran(JOB, 1000, "COMPLETED", "--exclusive", targets=(node,), gpus=4, nodes=1)
    assert desk.estimate(JOB, "--exclusive", target=node).runtime_s.value == pytest.approx(1000)
    assert desk.estimate(JOB, target=node).runtime_s.high > 10_000


def test_a_job_on_another_cluster_is_not_noted(desk):
    desk.submit(JOB, "--clusters=other")
    assert entries(desk.site.places, "pending") == []


def test_a_flag_may_override_the_length_in_a_configuration(desk, box):
    box.write("a.yaml", "train:\n  epochs: 3\n")
    desk.ran("python train.py --config a.yaml", 330)
    assert desk.estimate("python train.py --config a.yaml --epochs 30").runtime_s.value == pytest.approx(3030)


def test_secrets_are_not_stored(desk, box):
    box.write("a.yaml", "password: 31415926\nkeys:\n  - dGhpcmQ=\n  - 'Zm91cnRo=='\n")
    job = desk.ask(f"{JOB} --config a.yaml --api-key 27182818 --auth c2Vjb25k==").job
    stored = repr(observe(job, V100)).lower()
    assert [
        each for each in ("31415926", "27182818", "c2vjb25k", "dghpcmq", "zm91cnro") if each in stored
    ] == []


def test_a_tiny_number_is_a_value_like_any_other(desk):
    desk.watched(f"{JOB} --tolerance 4")
    assert desk.estimate(f"{JOB} --tolerance 1e-320").runtime_s.value == pytest.approx(415)


def test_data_on_the_scratch_of_a_node_is_known_by_its_name(desk):
    desk.watched(f"{JOB} --data $SLURM_TMPDIR/cifar")
    found = [desk.estimate(f"{JOB} --data $SLURM_TMPDIR/{name}").trust for name in ("cifar", "imagenet")]
    assert found == ["firm", "likely"]


def test_a_file_that_each_run_writes_anew_is_no_change(desk, box):
    box.write("train.py", "loss.backward()\nopen('losses.csv', 'w')\n")
    box.write("losses.csv", "x" * 1000)
    desk.watched(JOB)
    box.write("losses.csv", "x" * 1003)
    assert desk.estimate(JOB).trust == "firm"


def test_an_override_does_not_hide_another_setting_of_its_name(desk, box):
    body = f"{JOB} --config a.yaml decoder.layers=4"
    box.write("a.yaml", "encoder:\n  layers: 2\ndecoder:\n  layers: 2\n")
    desk.watched(body)
    box.write("a.yaml", "encoder:\n  layers: 24\ndecoder:\n  layers: 2\n")
    assert desk.estimate(body).trust == "likely"


def test_an_empty_default_for_data_is_not_the_folder_of_the_job(desk, box):
    box.write("train.py", "parser.add_argument('--dataset', default='')\nloss.backward()\n")
    desk.watched(JOB)
    box.write("slurm-100.out", "x" * 1000)
    assert desk.estimate(JOB).trust == "firm"


def test_a_program_that_only_could_resume_is_taken_to_start_anew_after_a_finished_run(desk, box):
    box.write("train.py", "if exists(path):\n    step = torch.load(path)['step']\nloss.backward()\n")
    desk.watched("python train.py --out_dir a --max_iters 400")
    (sighting,) = load_sightings(desk.site.places, family_of(desk, "python train.py"))
    save_sighting(desk.site.places, replace(sighting, steps=401))  # it counts from 0 to 400
    found = desk.estimate("python train.py --out_dir a --max_iters 800")
    assert (found.runtime_s.value, found.trust) == (pytest.approx(815), "firm")
    assert found.runtime_s.low < 415


def test_the_steps_after_the_last_line_of_progress_are_training_and_no_early_stop(desk):
    desk.watched(JOB, done=300, interval_s=100, tail_s=105)
    found = desk.estimate(JOB.replace("10", "100")).runtime_s
    assert (found.value, found.low > 3000) == (pytest.approx(10 + 4000 + 5), True)


def test_what_follows_a_single_epoch_may_follow_every_epoch(desk):
    desk.watched("python train.py --epochs 1", steps=100, tail_s=100)
    assert desk.estimate("python train.py --epochs 100").runtime_s.high > 100 * 200


def test_an_early_stop_does_not_shorten_the_start_up(desk):
    desk.watched(JOB, steps=20, done=10)
    assert 10 < desk.estimate(JOB).runtime_s.low < 16


def test_the_default_of_a_dataclass_field_is_a_setting(desk, box):
    box.write(
        "train.py", "class Options:\n    layers: int = field(\n        default=2,\n    )\nloss.backward()\n"
    )
    desk.watched(JOB)
    assert desk.estimate(f"{JOB} --layers 2").trust == "firm"
    assert desk.estimate(f"{JOB} --layers 24").basis == "job 100, with layers 2 -> 24"


def test_imported_modules_count_where_the_list_of_loaded_ones_was_cut_off(desk, box):
    program = str(box.write("train.py", "import net\nloss.backward()\n"))
    box.write("net.py", "width = 8\n")
    desk.watched(JOB, code={program: code_digest(program)} | {f"/absent/{n}.py": "" for n in range(299)})
    box.write("net.py", "width = 800\n")
    assert desk.estimate(JOB).basis == "job 100, with net.py edited"


@pytest.mark.parametrize("program", ["./simulate", "python agent.py"])
def test_a_loop_over_seeds_multiplies_a_program_whose_trainings_cannot_be_counted(desk, box, program):
    box.write("agent.py", AGENT)
    desk.watched(program)
    found = desk.estimate(f"for seed in 1 2 3; do {program} --seed $seed; done")
    assert found.runtime_s.value == pytest.approx(3 * 410 + 5)


def test_the_setting_that_was_changed_is_named_before_the_numbered_ones(desk, box):
    box.write("a.yaml", "first:\n  _target_: a.A\n")
    desk.watched(f"{JOB} --config a.yaml")
    box.write("a.yaml", "first:\n  _target_: a.A\nsecond:\n  _target_: b.B\n")
    assert "with logger added, " in desk.estimate(f"{JOB} --config a.yaml logger=csv").basis
