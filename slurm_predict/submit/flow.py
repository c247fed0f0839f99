"""One submission, from sbatch's arguments to sbatch's exit status.

Everything but the call of sbatch is optional: whatever goes wrong, the job goes as it was typed.
So it does if Slurm definitely refuses it with what we added.
A broken installation counts too, so most imports wait until they are inside `optional`.
"""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from slurm_predict.slurm.sbatch import Refused, call_sbatch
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
    if choices.dry_run:
        voice.output(os.fsencode(shlex.join(["sbatch", *(ready.args if ready else args)]) + "\n"))
        return SubmitResult(0, None, ready.answer if ready else None)

    probed = None
    if ready is not None and choices.probe:
        with optional(voice.tell, "submitting the job without a probe", patience_s=None):
            probed = ready.after_probe(choices, voice)
    sending, trial = _Sending(taken, voice), ready.trial if ready else None
    for call, otherwise in ((probed, "without a probe"), (trial, "with its limit"), (ready, "unchanged")):
        if call is not None and (result := sending.attempt(call, f"it was submitted {otherwise}")):
            return result
    return sending.as_typed(args, env)


class _Sending:
    """The calls of sbatch for one job. Another call follows only after a definite refusal."""

    def __init__(self, taken: bytes | None, voice: Voice) -> None:
        self._taken, self._voice = taken, voice
        self._job_id: str | None = None
        self._setback = ""  # told only if a later call succeeds, since otherwise the fault was not ours

    def attempt(self, ready: "Prepared", otherwise: str) -> SubmitResult | None:
        def on_job_id(job_id: str) -> None:
            with optional(self._voice.tell, "the job is submitted, but spredict will not learn from it"):
                self._note(job_id)
                ready.submitted(job_id)
                ready.note_default(job_id)
            with optional(self._voice.tell, "the job keeps its full limit"):
                ready.shorten(job_id)
            with optional(self._voice.tell, "the limit was not checked against the QOS that the job got"):
                ready.keep_startable(job_id, self._voice)

        stdin = self._taken if ready.stdin is None else ready.stdin
        try:
            status = call_sbatch(ready.args, stdin, ready.env, self._voice.output, on_job_id, is_last=False)
            return SubmitResult(status, self._job_id, ready.answer)
        except Refused as refusal:
            self._setback = f"Slurm refused the job at first ({refusal}), so {otherwise}"
            return None
        finally:
            if self._job_id is None:
                with optional(self._voice.tell, "the probe may still run"):
                    ready.tell_probe(None)

    def as_typed(self, args: Sequence[str], env: Mapping[str, str]) -> SubmitResult:
        status = call_sbatch(args, self._taken, env, self._voice.output, self._note, is_last=True)
        return SubmitResult(status, self._job_id)

    def _note(self, job_id: str) -> None:
        self._job_id = job_id
        if self._setback:
            self._voice.tell(self._setback)
