"""`submit --local`: predict, then run the job here and now. No limit is enforced."""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from slurm_predict.hostlist import array_ids
from slurm_predict.predict.answer import answer
from slurm_predict.predict.question import Site, ask
from slurm_predict.records.frozen import replace
from slurm_predict.runs.signing import signatures
from slurm_predict.script.environment import set_by_export
from slurm_predict.slurm.calling import signals_passed_to
from slurm_predict.slurm.this_machine import interpreter, job_variables, local_job_id
from slurm_predict.submit.amend import with_watcher
from slurm_predict.submit.choices import Choices, SubmitResult, Voice
from slurm_predict.submit.foresee import foresee
from slurm_predict.submit.noting import note_local_run
from slurm_predict.submit.optional import optional
from slurm_predict.units import format_duration
from slurm_predict.watch.launch import obstacle


def run_locally(args: Sequence[str], choices: Choices, voice: Voice) -> SubmitResult:
    question = replace(ask(args, Site.open(), hints=choices.hints), record=choices.record)
    submission, options = question.job.submission, question.job.request.options
    if choices.probe and not choices.dry_run:
        with optional(voice.tell, "running the job without a probe", patience_s=None):
            from slurm_predict.probe.starting import Wishes, probe_now

            probe_now(question, Wishes(yes=choices.yes), local=True)
    prediction = shown = None
    with optional(voice.tell, "running the job without an estimate"):
        prediction = foresee(question, local=True)
        voice.show(shown := answer(question, prediction))
        signatures(question.job)  # these are remembered, so its files are noted as they were before it ran
    if choices.dry_run:
        return SubmitResult(0, None, shown)

    script, env, is_recorded = submission.script, submission.env, False
    if choices.record or (question.is_watched and not obstacle(question.job)):
        with optional(voice.tell, "the job will not be watched"):
            watched = with_watcher(question, None, submission, all_nodes=False).submission
            script, env, is_recorded = watched.script, watched.env, True

    job_id, status, longest_s = local_job_id(), 0, 0.0
    with tempfile.TemporaryDirectory(prefix="spredict-") as folder:
        # Like Slurm, run a copy, so that editing the script cannot disturb the job.
        copy = Path(folder, "slurm_script")
        copy.write_bytes(script)
        copy.chmod(0o700)
        argv = [*interpreter(script), os.fspath(copy), *submission.script_args]
        cwd = submission.cwd / options.get("chdir", "")
        env = {**env, **set_by_export(options.get("export", ""))}
        for task in array_ids(options["array"]) if "array" in options else [None]:
            start, task_env = time.monotonic(), env | job_variables(job_id, submission.cwd, task)
            child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, cwd=cwd, env=task_env)
            with child, signals_passed_to(child):
                status = child.wait() or status
            longest_s = max(longest_s, time.monotonic() - start)
            if child.returncode < 0:
                break
    voice.tell(f"job {job_id} took {format_duration(longest_s)}")
    with optional(voice.tell, "spredict will not learn from this run"):
        note_local_run(question, prediction, job_id, longest_s, status, is_recorded)
    return SubmitResult(status, job_id, shown)
