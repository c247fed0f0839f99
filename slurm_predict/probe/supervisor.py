"""The probe's own batch script: confine the job, try it, store what was seen, and tell the real job."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from slurm_predict.errors import SpredictError
from slurm_predict.limit.targets import eligible, gpus_used_by
from slurm_predict.predict.cluster_facts import known_cluster
from slurm_predict.predict.question import Question, Site, question_for
from slurm_predict.probe import setting
from slurm_predict.probe.chain import amend_real_job
from slurm_predict.probe.conclusion import concluded
from slurm_predict.probe.probe_node import ProbeNode
from slurm_predict.probe.tree_copies import mirror
from slurm_predict.probe.trial import Trial, TrialResult
from slurm_predict.probe.work_folder import (
    NodeReport,
    ProbePlan,
    ProbeStatus,
    SandboxLayout,
    Window,
    Work,
    command,
)
from slurm_predict.records.estimate import Target
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Job, Submission
from slurm_predict.runs.probe_record import Probe, save_probe
from slurm_predict.runs.signing import observe
from slurm_predict.watch.hook_report import loaded_code, read_modules
from slurm_predict.watch.other_nodes import OtherNodes

WINDING_UP_S = 45  # of the probe's limit, kept for stopping and storing


def supervise(work: Work, node: str) -> None:
    start, signals = time.time(), list[int]()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    plan = work.take("plan", ProbePlan)
    parent = os.getppid()

    def is_cancelled() -> bool:
        return bool(signals) or os.getppid() != parent

    try:
        script = (work.scripts / setting.script_name(plan.script_path)).read_bytes()
        submission = Submission(
            plan.options, plan.script_path, plan.script_args, script, plan.cwd, plan.env, plan.hints
        )
        question = question_for(submission, Site.open(plan.env))
        probe = Probe(start, observe(question.job, _target(question, node, local=plan.local)))
        output: tuple[str, ...] = ()
        try:
            probe, output = _probe(work, plan, question.job, node, probe, is_cancelled)
        except (SpredictError, OSError) as error:
            probe = replace(probe, problem=str(error))
        if signals:
            return
        save_probe(question.site.places, probe)
        if plan.policy and (probe.pace or work.every("waiting-limit", int)):
            amend_real_job(work, question, plan.policy)
        work.put("status", ProbeStatus(result=probe, output=output))
    finally:
        if is_cancelled() or not plan.awaited:
            work.remove()


def _target(question: Question, node: str, *, local: bool) -> Target:
    site = question.site
    targets = eligible(
        question.job.request, known_cluster(site, local), site.catalog, gpus_used_by(question.job)
    )
    return next((each for each in targets if each.node_type and node in each.node_type.nodes), targets[0])


def _probe(
    work: Work, plan: ProbePlan, job: Job, name: str, probe: Probe, cancelled: Callable[[], bool]
) -> tuple[Probe, tuple[str, ...]]:
    cwd = Path(os.path.realpath(plan.cwd / job.request.options.get("chdir", "")))
    env, forced = setting.script_env(job, local=plan.local), setting.forced(job, plan.seconds, work.reports)
    real_script = plan.cwd / (plan.script_path or "")
    deadline = probe.time + plan.limit_s
    places = setting.places(job, cwd, env)
    layout = SandboxLayout(places, forced, plan.local, deadline, plan.yes, str(real_script))
    work.put("layout", layout)
    # Slurm runs a copy of the script. Locally a script may look for its files beside itself.
    copy = work.scripts / setting.script_name(plan.script_path)
    script = real_script if plan.local and plan.script_path else copy
    with ExitStack() as stack:
        node = ProbeNode(stack, work, name, plan.env.get("SPREDICT_SANDBOX") or "overlay")
        confinement = node.entrance.confinement
        if confinement != "overlay":
            real, cwd = cwd, mirror(cwd, work.mirror)
            env |= {"SPREDICT_MIRRORED": str(real), "SPREDICT_MIRROR": str(work.mirror)}
            env["SLURM_SUBMIT_DIR"] = str(_moved(plan.cwd, real, cwd))
            script = _moved(script, real, cwd) if script == real_script else script
        if not plan.local and env.get("SLURM_JOB_NUM_NODES", "1") != "1":
            others = OtherNodes(os.environ, command(work, "node", name, confinement))
            stack.callback(others.stop)
            if others.problem:
                raise SpredictError(f"the job's other nodes could not be confined: {others.problem}")
        argv = setting.script_command(job, script)
        is_bash = any("bash" in word for word in argv[: argv.index(str(script))])
        gated = is_bash and "SPREDICT_TRAINING_FILE" in forced
        trial = Trial(work, plan, node, job.hints.get("progress"), gated=gated)
        task = command(work, "task", name, str(cwd), "", *argv)
        seen = trial.run(task, env, deadline - WINDING_UP_S, cancelled)
        if window := _window(seen):
            work.put("window", window)
        own = node.report(window)
    code = loaded_code(read_modules(work.reports)) if confinement == "overlay" else {}  # else it ran a copy
    probe = replace(probe, time=time.time(), confinement=confinement)
    return concluded(probe, job, seen, [own, *work.every("node-*", NodeReport)], code), seen.output


def _moved(path: Path, real: Path, copy: Path) -> Path:
    resolved = path.resolve()
    return copy / resolved.relative_to(real) if resolved.is_relative_to(real) else path


def _window(seen: TrialResult) -> Window | None:
    if seen.report and seen.report.first_step and seen.report.last_step:
        return Window(seen.start, seen.report.first_step, seen.report.last_step)
    return Window(seen.start, seen.series.points[0][0], seen.series.points[-1][0]) if seen.series else None
