"""One submission, from sbatch's arguments to sbatch's exit status.

Everything but the call of sbatch is optional: whatever goes wrong, the job goes as it was typed.
A broken installation counts too, so most imports wait until they are inside `optional`.
"""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from slurm_predict.slurm.sbatch import call_sbatch
from slurm_predict.submit.choices import Choices, SubmitResult, Voice
from slurm_predict.submit.optional import optional

if TYPE_CHECKING:
    from slurm_predict.submit.prepare import Prepared

_UNCHANGED = "submitting the job unchanged"


def submit(args: Sequence[str], choices: Choices, voice: Voice) -> SubmitResult:
    taken: bytes | None = None

    def read_stdin() -> bytes:
        nonlocal taken
        taken = sys.stdin.buffer.read()
        return taken

    submission = None
    with optional(voice.tell, _UNCHANGED, patience_s=None):  # a person may be typing the script
        from slurm_predict.script.command_line import load_submission

        submission = load_submission(
            args, cwd=Path.cwd(), env=os.environ, hints=choices.hints, read_stdin=read_stdin
        )
    ready: Prepared | None = None
    env: Mapping[str, str] = os.environ
    if submission is not None and choices.choose:
        with optional(voice.tell, "no node type was chosen"):
            from slurm_predict.submit.narrowing import narrow

            submission = narrow(submission, choices, voice)
    if submission is not None:
        with optional(voice.tell, _UNCHANGED):
            from slurm_predict.submit.amend import MARK
            from slurm_predict.submit.prepare import prepare

            if (ready := prepare(submission, choices, voice)) is None:  # it opts out of the service too
                env = {**env, MARK: "v=1"}
    if ready is not None and choices.probe and not choices.dry_run:
        with optional(voice.tell, "submitting the job without a probe", patience_s=None):
            ready = ready.after_probe(choices, voice)

    final_args, stdin, env = (ready.args, ready.stdin, ready.env) if ready else (args, None, env)
    answer = ready.answer if ready else None
    if choices.dry_run:
        voice.output(os.fsencode(shlex.join(["sbatch", *final_args]) + "\n"))
        return SubmitResult(0, None, answer)

    job_ids: list[str] = []

    def on_job_id(job_id: str) -> None:
        job_ids.append(job_id)
        if ready is not None:
            with optional(voice.tell, "the job is submitted, but spredict will not learn from it"):
                ready.submitted(job_id)

    stdin = taken if stdin is None else stdin
    try:
        status = call_sbatch(final_args, stdin=stdin, env=env, on_output=voice.output, on_job_id=on_job_id)
    finally:
        if ready is not None and not job_ids:
            with optional(voice.tell, "the probe may still run"):
                ready.not_submitted()
    return SubmitResult(status, job_ids[0] if job_ids else None, answer)
