"""One job on other hardware and with other settings. Every row trains on the same number of samples."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from slurm_predict.compare import offers
from slurm_predict.compare.offers import Offer, WaitingRoom
from slurm_predict.compare.ranking import SETTINGS, Row, ranked
from slurm_predict.errors import InputError
from slurm_predict.limit.targets import eligible, partitions_of
from slurm_predict.predict.answer import answer
from slurm_predict.predict.combine import best_estimate
from slurm_predict.predict.question import Question, Site, question_for
from slurm_predict.predict.sources import from_datasheet, from_sweeps, work
from slurm_predict.records.cluster import Admission, Cluster
from slurm_predict.records.estimate import Estimate, Limit, Prediction, Target
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.records.interval import Interval
from slurm_predict.records.job import Job, Training
from slurm_predict.script.command_line import with_options
from slurm_predict.stepmodel.measurement import NO_GPU, Measurement, Point
from slurm_predict.stepmodel.measurement_files import load_measurements
from slurm_predict.units import format_duration

MOST_ROWS = 2000
WAITING_SHARE = 0.15  # input is the bottleneck once it takes this share of the training time
_WORTH_SAYING = 0.1  # a remedy is named only if it saves this share of the step time
_HOST_SETTINGS = {
    "cpus": "CPUs bound it: {} CPUs",
    "loader_workers": "CPUs bound it: {} loader workers",
    "storage": "storage bounds it: data on {}",
}


@frozen
class Axes:
    """What to vary. An empty axis keeps the job's own value."""

    gpu_types: Sequence[str] = ()  # instead of the cluster's node types
    gpu_counts: Sequence[int] = ()
    precision: Sequence[str] = ()
    batch_per_gpu: Sequence[int] = ()
    power_limit_w: Sequence[float] = ()


def compare(
    question: Question,
    cluster: Cluster | None,
    axes: Axes,
    show: Callable[[float, float | None], None] = lambda done, total: None,
    queue: WaitingRoom | None = None,
) -> list[Row]:
    if question.job.more_components:
        raise InputError("a heterogeneous job cannot be compared; compare its training component alone")
    offered = _offers(question, cluster, axes)
    if cluster and queue:
        offered = _admitted(offered, question, cluster, axes, queue)
    choices = [[(name, value) for value in getattr(axes, name)] for name in SETTINGS if getattr(axes, name)]
    total = len(offered) * math.prod(map(len, choices))
    if total > MOST_ROWS:
        raise InputError(f"that makes {total:,} rows, and the limit is {MOST_ROWS:,}; vary less at once")
    own_targets = eligible(question.job.request, cluster, question.site.catalog)
    measurements = load_measurements(question.site.places, lambda _: None) if question.site.step_model else []
    rows: list[Row] = []
    for offer in offered:
        moved, target = _moved(question, offer, cluster)
        for settings in product(*choices):
            job, changes = _changed(moved.job, target, dict(settings), question.job, own_targets[0])
            others = {name: value for name, value in settings if name != "precision"}
            in_own_precision = _changed(moved.job, target, others, question.job, own_targets[0])[0]
            asked = replace(moved, job=job)
            estimate = _estimate(asked, replace(moved, job=in_own_precision), target)
            admission = queue.admission(asked) if queue and offer.partition and changes else offer.admission
            row = _row(asked, target, estimate, offer._replace(admission=admission), measurements)
            own = not changes and any(_same(target, other, question) for other in own_targets)
            rows.append(replace(row, as_written=own, script_changes=changes))
            show(len(rows), total)
    return ranked(rows)


def within_request(question: Question, cluster: Cluster, queue: WaitingRoom) -> list[Row]:
    """A row for each node type that the job allows, and on which Slurm says that it would start."""
    allowed = eligible(question.job.request, cluster, question.site.catalog)
    if len(allowed) < 2:
        raise InputError("the request leaves no choice of node type")
    rows = []
    for target in allowed:
        options = offers.narrowed(question.job.request, target, allowed)
        asked = _with_options(question, options)
        if asked.job.trainings != question.job.trainings:
            continue  # its settings follow from where it runs
        longest = max(partitions_of(asked.job.request, cluster), key=lambda p: p.max_time_s or math.inf)
        offer = Offer(options, target.gpus, target.nodes, target.gpu, target.node_type, longest)
        offer = offer._replace(admission=queue.admission(asked))
        rows.append(_row(asked, target, _estimate(asked, asked, target), offer, ()))
    return ranked([row for row in rows if row.wait_s is not None and row.fits is not False])


def _admitted(
    offered: list[Offer], question: Question, cluster: Cluster, axes: Axes, queue: WaitingRoom
) -> list[Offer]:
    """The offers with Slurm's answers. A node type in a barred partition is offered in its next one."""
    answers: dict[tuple[str, ...], Admission] = {}
    while offer := next((each for each in offered if each.partition and each.options not in answers), None):
        answers[offer.options] = admission = queue.admission(_with_options(question, offer.options))
        if admission.is_barred:
            others = tuple(each for each in cluster.partitions if each != offer.partition)
            cluster = replace(cluster, partitions=others)
            counts = axes.gpu_counts or [question.job.request.gpus or 0]
            offered = list(offers.on_cluster(question.job.request, cluster, counts))
            if not offered:
                raise InputError(f"Slurm refuses the job in every partition: {admission.refusal}")
    return [each._replace(admission=answers.get(each.options, Admission())) for each in offered]


def _offers(question: Question, cluster: Cluster | None, axes: Axes) -> list[Offer]:
    request, site = question.job.request, question.site
    if not request.gpus and (axes.gpu_counts or axes.gpu_types or axes.power_limit_w):
        raise InputError("the job asks for no GPU; add `--gres=gpu:1` before the script to compare GPUs")
    counts, names = axes.gpu_counts or [request.gpus or 0], list(axes.gpu_types)
    if cluster and not names and (found := list(offers.on_cluster(request, cluster, counts))):
        return found
    if not request.gpus:
        return [Offer((), 0, request.nodes or 1, NO_GPU)]
    if not names:
        names = [gpu for gpu in site.step_model.gpus() if gpu != NO_GPU] if site.step_model else []
        if (own := request.gpu_type or request.gpu_feature) and not site.catalog.matching_gpus(own, names):
            names.insert(0, own)
    if not names:
        raise InputError("neither Slurm nor measurements name any GPUs; try `--gpu-types v100,a100,h100`")
    return list(offers.by_name(request, names, counts))


def _with_options(question: Question, options: Sequence[str]) -> Question:
    """The script is read again, since it may derive its settings from what Slurm gives it."""
    submission = with_options(question.job.submission, options)
    return replace(question, job=question_for(submission, question.site).job)


def _moved(question: Question, offer: Offer, cluster: Cluster | None) -> tuple[Question, Target]:
    job = _with_options(question, offer.options).job
    gpu = offer.gpu if offer.gpus else NO_GPU
    if gpu is None and cluster and offer.node_type:
        # Only its GPUs' name is wanted here, so nothing else of the request may rule the node out.
        plain = replace(job.request, options={}, nodes=None, memory_mib=None)
        gpu = eligible(plain, replace(cluster, node_types=(offer.node_type,)), question.site.catalog)[0].gpu
    return replace(question, job=job), Target(gpu, offer.gpus, offer.nodes, offer.node_type)


def _same(target: Target, own: Target, question: Question) -> bool:
    if target.node_type:
        return (target.node_type, target.gpus) == (own.node_type, own.gpus)
    matches = question.site.catalog.matching_gpus(own.gpu or "", [target.gpu or ""])
    return target.gpus == own.gpus and bool(matches)


def _changed(
    job: Job, target: Target, settings: dict[str, Any], own_job: Job, own_target: Target
) -> tuple[Job, tuple[str, ...]]:
    """Applies the settings to the job, and lists the changes that its script would need."""
    changes: dict[str, None] = {}

    def changed(training: Training, own: Training) -> Training:
        new = {name: value for name, value in settings.items() if getattr(training, name) != value}
        if target.gpus != own_target.gpus and training.gpus not in (None, target.gpus):
            new["gpus"] = target.gpus
        result = replace(training, **new)
        before, after = work.samples_per_step(own, own_target), work.samples_per_step(result, target)
        if own.steps and training.steps == own.steps and before != after:
            new["steps"] = math.ceil(own.steps * before / after)
        for name, value in new.items():
            changes[f"{name}={value:g}" if type(value) is float else f"{name}={value}"] = None
        return replace(training, **new)

    tasks = []
    for at, task in enumerate(job.tasks):
        own = own_job.tasks[at].trainings if at < len(own_job.tasks) else ()
        pairs = zip(task.trainings, own if len(own) == len(task.trainings) else task.trainings, strict=True)
        tasks.append(replace(task, trainings=tuple(changed(*pair) for pair in pairs)))
    sampled_tasks = {} if changes else job.sampled_tasks
    return replace(job, tasks=tuple(tasks), sampled_tasks=sampled_tasks), tuple(changes)


def _estimate(question: Question, in_own_precision: Question, target: Target) -> Estimate:
    if question.job.trainings != in_own_precision.job.trainings:
        seen = best_estimate(in_own_precision, target)
        if seen.source in ("runs", "probe"):
            return _carried(seen, question, in_own_precision, target)
    estimate = best_estimate(question, target)
    if estimate.source == "history":  # history knows only the job as it was, and nothing of a change
        return replace(from_datasheet.estimate(question, target), missing=estimate.missing)
    return estimate


def _carried(seen: Estimate, question: Question, in_own_precision: Question, target: Target) -> Estimate:
    """The program was seen in its own precision only, so a reference tells what another one does."""
    for source, doubt in ((from_sweeps, 1.3), (from_datasheet, 1.8)):
        new, old = source.estimate(question, target), source.estimate(in_own_precision, target)
        if new.runtime_s and old.runtime_s and new.runtime_s.value != old.runtime_s.value:
            scaled: dict[str, Any] = {}
            for name in ("runtime_s", "energy_j", "gpu_memory_mib"):
                own, after, before = (getattr(one, name) for one in (seen, new, old))
                scaled[name] = None
                if own and after and before:
                    scaled[name] = own * Interval.around(after.value / before.value, doubt)
            return replace(seen, **scaled)
    wanted = "the effect of another precision: change it in the script, and run `spredict probe`"
    return Estimate(missing=(wanted,))


def _row(
    question: Question, target: Target, estimate: Estimate, offer: Offer, measurements: Sequence[Measurement]
) -> Row:
    flat = vars(answer(question, Prediction(estimate, Limit(), target)))
    trainings = question.job.trainings
    shared: dict[str, Any] = {}
    for name in SETTINGS:
        values = {getattr(training, name) for training in trainings}
        shared[name] = values.pop() if len(values) == 1 else None
    remark = waiting(estimate.data_wait_share)
    pace = [remark] if remark and target.gpus else []
    if estimate.source == "sweep" and target.gpus:
        point = from_sweeps.point_for(trainings[0], target, question.site, question.job.request.cpus)
        pace = _remedies(point, question.site, measurements) or pace
    fits, misfit = _fit(question, target, offer, estimate)
    start = offer.admission.start
    wait_s = None if start is None else max(math.floor(start - time.time()), 0)
    return Row(
        **{name: flat[name] for name in Row.__dataclass_fields__ if name in flat},
        **shared,
        gpus=target.gpus,
        nodes=target.nodes,
        wait_s=wait_s,
        finish_s=wait_s + estimate.runtime_s.value if estimate.runtime_s and wait_s is not None else None,
        fits=fits,
        misfit=misfit,
        sbatch_options=offer.options,
        bound=tuple(pace),
    )


def _fit(
    question: Question, target: Target, offer: Offer, estimate: Estimate
) -> tuple[bool | None, str | None]:
    """Whether the job fits the offer, or None if that is unknown, and what speaks against it."""
    request, node = question.job.request, offer.node_type
    if offer.obstacle:
        return False, offer.obstacle
    if node and (request.memory_mib or 0) > node.memory_mib:
        return False, f"a node has only {node.memory_mib / 1024:.0f} GiB of host memory"
    if node and (request.cpus or 0) > node.cpus:
        return False, f"a node has only {node.cpus} CPUs"
    cards = question.site.catalog.gpu_variants(target.gpu or "")
    sizes = [card.memory_mib for card in cards]
    needed, runtime = estimate.gpu_memory_mib, estimate.runtime_s
    longest_s = offer.partition.max_time_s if offer.partition and not question.job.requeues_itself else None
    used = {training.precision for training in question.job.trainings}
    doubts = []  # each says whether it is certain, and why
    for name in ("bf16", "fp8"):
        if name in used and cards and not getattr(cards[0], name):
            # PyTorch emulates bf16, though not every trainer lets it, so only fp8 is sure to fail.
            doubts.append((name == "fp8", f"the GPU has no {name} units"))
    if needed and sizes and needed.value > min(sizes):
        sizes_gib = " or ".join(f"{size / 1024:.0f}" for size in sorted(set(sizes)))
        doubts.append((needed.low > max(sizes), f"the GPU has {sizes_gib} GiB"))
    if runtime and longest_s and runtime.value > longest_s:
        doubts.append((runtime.low > longest_s, f"the partition allows {format_duration(longest_s)}"))
    if offer.admission.refusal and not any(certain for certain, _ in doubts):
        return False, f"Slurm says: {offer.admission.refusal}"
    if doubts:
        certain, reason = max(doubts)
        return (False, reason) if certain else (None, reason)
    memory_is_known = not target.gpus or (needed and sizes)
    return (True, None) if memory_is_known else (None, None)


def waiting(share: float | None) -> str | None:
    """Say so if CPUs or storage, and not the GPU, set the pace of a training."""
    if share is None or share < WAITING_SHARE:
        return None
    return f"CPUs or storage bound it: {share:.0%} of the time goes to waiting for input"


def _remedies(point: Point, site: Site, measurements: Sequence[Measurement]) -> list[str]:
    """The host settings with which the site has measured this workload to run clearly faster."""
    model, catalog = site.step_model, site.catalog
    now = model.estimate(point) if model else None
    if model is None or now is None or not now.measured_here:
        return []
    key = catalog.workload_key(point.workload)
    measured = {row.point.workload for row in measurements}
    names = {name for name in measured if catalog.workload_key(name) == key}
    rows = [row.point for row in measurements if row.point.workload in names]
    gpus = catalog.matching_gpus(point.gpu, {row.gpu for row in rows})
    found = []
    for setting, words in _HOST_SETTINGS.items():
        values: list[Any] = sorted({getattr(row, setting) for row in rows if row.gpu in gpus} - {None})
        gains = {}
        for value in values:
            if changed := model.estimate(replace(point, **{setting: value})):
                gains[value] = 1 - changed.step_time_s.value / now.step_time_s.value
        most = max(gains.values(), default=0)
        if len(values) > 1 and most >= _WORTH_SAYING:
            least = next(value for value, gain in gains.items() if gain >= 0.9 * most)
            found.append(f"{words.format(least)} would save {gains[least]:.0%} of the time")
    return found
