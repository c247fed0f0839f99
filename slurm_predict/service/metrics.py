"""Prometheus metrics. No label names a user, an account or a job."""

from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.metrics import disable_created_metrics

from slurm_predict.limit.service_files import is_listening
from slurm_predict.predict.question import Site
from slurm_predict.records.decisions import Decision, DecisionOutcome
from slurm_predict.service import checkup

_LATENCY_S = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1)
_ERRORS = (0.05, 0.1, 0.2, 0.5, 1, 2)
_RESULTS = ("predicted", "adopted", "untouched", "failed")


class Tally:
    """What the service has done since it started. It leaves the text in its status, for anyone to read."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self.answers = self._counter("answers", "Requests of the plugin.", result=_RESULTS)
        self._limits = self._counter("limits", "Limits set.", change=("shortened", "raised", "soft"))
        self.extensions = self._counter("extensions", "Limits that the guard raised.")
        self._timeouts = self._counter("timeouts", "Jobs that ran into a limit that spredict had shortened.")
        self._energy = self._counter("energy_joules", "Energy of ended jobs.", scope=("gpu", "node"))
        self._inside = self._counter("runtimes_in_interval", "Runtimes within the 90% interval.", source=())
        self.latency = Histogram(
            "spredict_answer_seconds", "Time taken to answer.", buckets=_LATENCY_S, registry=self._registry
        )
        self._error = Histogram(
            "spredict_error_ratio", "How far estimates were from the truth, relative to it.",
            ("source", "quantity"), buckets=_ERRORS, registry=self._registry,
        )  # fmt: skip

    def _counter(self, name: str, meaning: str, **label: Iterable[str]) -> Counter:
        counter = Counter(f"spredict_{name}", meaning, label, registry=self._registry)
        for values in label.values():
            for value in values:  # Prometheus sees an increase only in a series that was there before
                counter.labels(value)
        return counter

    def count_limit(self, decision: Decision) -> None:
        if decision.soft_s:
            self._limits.labels("soft").inc()
        elif decision.applied and decision.limit_s:
            is_raised = decision.otherwise_s is not None and decision.limit_s >= decision.otherwise_s
            self._limits.labels("raised" if is_raised else "shortened").inc()

    def count_outcome(self, outcome: DecisionOutcome, gpu_energy_j: Mapping[str, float]) -> None:
        self._timeouts.inc(outcome.timeouts_caused)
        for job in outcome.jobs:
            self._energy.labels("gpu").inc(max(gpu_energy_j.get(job.job_id, 0), 0))
            self._energy.labels("node").inc(max(job.energy_j or 0, 0))
        said, job = outcome.decision, outcome.longest
        if job.state != "COMPLETED" or not job.elapsed_s or not said.runtime_s or said.lower_bound:
            return
        self._error.labels(said.source, "runtime").observe(abs(said.runtime_s.value / job.elapsed_s - 1))
        is_inside = said.runtime_s.low <= job.elapsed_s <= said.runtime_s.high
        self._inside.labels(said.source).inc(1 if is_inside else 0)
        used_j = {"gpu": gpu_energy_j.get(job.job_id), "node": job.energy_j}.get(said.energy_scope or "")
        if used_j and said.energy_j:
            self._error.labels(said.source, "energy").observe(abs(said.energy_j.value / used_j - 1))

    def text(self) -> str:
        return generate_latest(self._registry).decode()


def metrics_text(site: Site, now: float) -> str:
    """The service's health as this host sees it now, and its latest counts. Slurm is not asked."""
    health, registry = checkup.health(site, now), CollectorRegistry()
    status, settings = health.status, site.settings.service
    is_unprotected = checkup.tightens_unprotected(site.settings, bool(status and status.has_soft_limits))
    guarded_jobs = status.guarded_jobs if status else None
    gauges = {
        "service_up": ("Whether the site's service is running.", health.is_up),
        "service_listening": ("Whether it or a standby runs on this host.", is_listening(settings.socket)),
        "guarded_jobs": ("Jobs whose limit is shortened at present.", guarded_jobs),
        "unprotected_tightening": ("Whether limits are cut with nothing to save the job.", is_unprotected),
        "data_free_bytes": ("Room left in the data folder.", health.free_bytes),
        "metrics_timestamp_seconds": ("When this text was written.", now),
    }
    for name, (meaning, value) in gauges.items():
        if value is not None:
            Gauge(f"spredict_{name}", meaning, registry=registry).set(value)
    faults = Gauge("spredict_faults", "Faults that `spredict doctor` explains.", ["part"], registry=registry)
    for part in ("service", "guard", "disk"):
        faults.labels(part).set(sum(f.subject == part and f.state == "fault" for f in health.findings))
    return generate_latest(registry).decode() + (status.counters if status else "")
