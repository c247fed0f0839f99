import pytest

from slurm_predict.slurm import accounting

HEADER = "JobID|User|Partition|Submit|Start|End|ElapsedRaw|State"
FIRST_SLICE = "7|root|all|1800000000|1800000001|1800000002|1|REQUEUED"
# As Slurm 22.05 shows a slice for the few seconds in which it has heard only of its end.
LAST_SLICE = "7|root|{}|1800000003|1800000005|1800000005|0|COMPLETED"


@pytest.mark.parametrize("earlier", [[], [FIRST_SLICE]])
@pytest.mark.parametrize(("partition", "finished"), [("", False), ("all", True)])
def test_a_job_is_finished_only_when_its_record_is_whole(monkeypatch, earlier, partition, finished):
    monkeypatch.setenv("SPREDICT_BACKEND", "commands")
    table = "\n".join([HEADER, *earlier, LAST_SLICE.format(partition)])
    monkeypatch.setattr(accounting, "run", lambda argv, **_: table)
    [job] = accounting.jobs_by_id(["7"], since=1_800_000_000)
    assert (job.finished, job.slices) == (finished, 1 + len(earlier))
