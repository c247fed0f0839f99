"""What spredict answers for a job."""

from typing import Literal

from slurm_predict.records.cluster import NodeType
from slurm_predict.records.frozen import frozen
from slurm_predict.records.interval import Interval

Source = Literal["runs", "probe", "sweep", "history", "datasheet"]
StepsKind = Literal["exact", "at_most", "at_least"]
EnergyScope = Literal["gpu", "cpu", "gpu+cpu", "node"]
Policy = Literal["fill", "advise", "tighten"]
# firm: the job should end within the interval. likely: so it should, unless something unseen has changed.
# lower bound: it takes at least this long, perhaps far longer. rough: the figure gives only an idea.
Trust = Literal["firm", "likely", "lower bound", "rough"]
Protection = Literal["slurm", "guard", "rescue"]


@frozen
class Target:
    """Hardware that a job may get."""

    gpu: str | None  # by any of its names; NO_GPU for a job without GPUs; None if the type is unknown
    gpus: int = 0  # over all nodes
    nodes: int = 1
    node_type: NodeType | None = None  # None where there is no cluster to ask


@frozen
class Estimate:
    """A job's time and energy on one target; for an array, those of its longest task.

    `Estimate(missing=(...))` is the answer "unknown".
    """

    source: Source | None = None
    runtime_s: Interval | None = None
    trust: Trust = "firm"
    why: str = ""  # why the trust is less than firm
    gives_limit: bool = True  # False if the source vouches for no limit, not even a longer one
    by_analogy: bool = False  # it rests on similar jobs and their requests, and not on this job's program
    is_followed: bool = False  # a watcher has seen this program's progress, so a rescue would come early
    basis: str = ""  # the evidence that counted most, and how the job differs from it
    bound_s: float | None = None  # the source's own bound for the risk, used instead of the interval's
    bound_why: str = ""
    energy_j: Interval | None = None
    energy_scope: EnergyScope | None = None
    energy_method: str | None = None
    total_steps: int | None = None
    total_steps_kind: StepsKind | None = None
    gpu_memory_mib: Interval | None = None
    host_memory_mib: Interval | None = None  # peak, on one node
    data_wait_share: float | None = None  # of the training time
    missing: tuple[str, ...] = ()  # each names what is unknown, and the hint or command that supplies it
    warnings: tuple[str, ...] = ()
    working: tuple[str, ...] = ()  # inputs with their origins, and the arithmetic, for --explain

    @property
    def lower_bound(self) -> bool:
        return self.trust == "lower bound"


@frozen
class Cover:
    """What could save a job whose limit proves too short."""

    guard: bool = False  # the site's service would extend it as it runs
    no_rescue: str = "nothing watches it"  # why its watcher could not restart it; empty if it could
    no_way_back: str = ""  # why a restart might not get it the limit that it would have had
    covers_own: bool = False  # the user wants a rescue from their own limit too
    most_s: int | None = None  # the longest limit that a restart may have
    end_by: float | None = None  # the Unix time by which the job must have ended
    appends_output: bool = False  # the cluster keeps a restarted job's output by default
    is_local: bool = False  # it runs on this machine, where nothing enforces a limit
    may_refuse_updates: bool = False  # the site has a plugin that judges each change to a job
    is_soft: bool = False  # Slurm would plan with a --time-min, and let the job run on past it

    @property
    def protection(self) -> Protection | None:
        """The best that stands behind a shortened limit."""
        if self.guard:
            return "guard"
        return None if self.no_rescue or self.no_way_back else "rescue"


@frozen
class Limit:
    """What the policy made of the estimates."""

    limit_s: int | None = None  # the limit that spredict would ask for
    apply: bool = False  # whether a submission gets it
    otherwise_s: int | None = None  # what the job has without spredict; None if unlimited or unknown
    time_min_s: int | None = None  # must be set with the limit; see limit/policy.py
    soft_s: int | None = None  # goes in --time-min for Slurm to plan with, whether or not `limit_s` applies
    needed_s: int | None = None  # the limit that the estimate calls for, before any ceiling
    protection: Protection | None = None  # of the limit that the job gets
    reason: str = ""
    warnings: tuple[str, ...] = ()
    working: tuple[str, ...] = ()

    @property
    def shortens(self) -> bool:
        """Whether the job gets less than it would have had."""
        is_less = self.otherwise_s is None or (self.limit_s or 0) < self.otherwise_s
        return self.apply and is_less and self.soft_s is None


@frozen
class Prediction:
    estimate: Estimate  # on the slowest target that has one
    limit: Limit
    target: Target | None = None
    by_target: tuple[tuple[Target, Estimate], ...] = ()
    cover: Cover = Cover()
