"""The published model of a training step. It needs only the standard library, and reads little."""

import math
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.errors import SpredictError
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.stepmodel.carrying import carry
from slurm_predict.stepmodel.cases import AMOUNTS, Case, case_of, device_kind, facts_of, workload_section
from slurm_predict.stepmodel.completion import Completion, completions, middle, spanning
from slurm_predict.stepmodel.features import layer_key
from slurm_predict.stepmodel.log_estimates import Doubts, LogEstimate, SweptWorkload, UnsweptWorkloads, width
from slurm_predict.stepmodel.measurement import NO_GPU, Point, StepEstimate
from slurm_predict.stepmodel.trees import FAILED_CHECK

MOST_WIDTH_FROM_FACTS = math.log(6)  # an answer that is less sure than this is a guess
LEAST_WAIT = 0.01  # added to the share of a step spent waiting, since zero has no logarithm
LEAST_STARTUP_S = 0.1
USUAL_IMAGE_SIZE = 224
LONG_SEQ_LEN = 512  # rows that state no length are taken to have had no more


class Interpretation(NamedTuple):
    """The answers for one way of understanding a point."""

    completion: Completion
    answers: dict[str, LogEstimate]
    swept: bool
    measured_here: bool


def scale_of(quantity: str, case: Case, gpu: Mapping[str, Any]) -> float:
    """What a quantity is divided by before it is fitted."""
    return float({"power_w": case["gpus"] * gpu["scale_w"], "cpu_power_w": case["nodes"]}.get(quantity, 1))


class StepModel:
    def __init__(self, document: Mapping[str, Any], catalog: Catalog) -> None:
        """Raises SpredictError if this code does not reproduce the predictions stored with the model."""
        self._document, self.catalog = document, catalog
        self._workloads: dict[str, SweptWorkload | None] = {}
        self._summary = document["summary"]
        self.estimate = lru_cache(maxsize=4096)(self._estimate)  # a site asks for the same points all day
        for check in self._summary["checks"]:
            self._check(check)

    @property
    def trained_at(self) -> float:
        return float(self._summary["trained_at"])

    @property
    def carrying(self) -> Mapping[str, Any]:
        """What the sweep taught about the ratios between GPU types. Models of version 1.0 have nothing."""
        return self._document.get("carrying") or {}

    def gpus(self, workload: str | None = None) -> tuple[str, ...]:
        """The GPU types, including NO_GPU, on which this workload was measured, or else any workload."""
        if workload is None:
            return tuple(self._summary["gpus"])
        sections = (workload_section(Point(workload, gpu, 1), self.catalog) for gpu in ("any", NO_GPU))
        measured = filter(None, map(self._workload, sections))
        return tuple(dict.fromkeys(context["gpu"] for own in measured for context in own.contexts))

    def gpu_of(self, node_type: str) -> str | None:
        """The GPU type that sweeps found in such nodes, if they found only one."""
        gpus, wanted = self._summary["gpus"], node_type.casefold()
        cards = [name for name, gpu in gpus.items() if name != NO_GPU and wanted in gpu["node_types"]]
        return cards[0] if len(cards) == 1 else None

    def _estimate(self, point: Point) -> StepEstimate | None:
        """Where the point fits several series, the value is a middle one and the interval spans them all."""
        options = self.interpretations(point)
        if not options:
            return None
        chosen = self.principal(options)

        def interval(quantity: str) -> Interval | None:
            own = self._interval(chosen, quantity)
            every = [found for option in options if (found := self._interval(option, quantity))]
            return own and Interval(own.value, min(i.low for i in every), max(i.high for i in every))

        def value(quantity: str, less: float = 0.0) -> float | None:
            found = self._interval(chosen, quantity)
            return max(found.value - less, 0.0) if found else None

        time, wait = interval("step_time_s"), value("data_wait_s", LEAST_WAIT)
        assert time is not None
        unseen = self._unseen_work(point, chosen.completion)
        low_s = time.low * min(unseen, 1) * self._share_without_head(point)
        time = Interval(time.value, low_s, time.high * max(unseen, 1))
        return StepEstimate(
            time,
            startup_s=value("startup_s", LEAST_STARTUP_S),
            power_w=interval("power_w"),
            cpu_power_w=value("cpu_power_w"),
            gpu_memory_mib=interval("gpu_memory_mib"),
            data_wait_s=None if wait is None else min(wait, 1.0) * time.value,
            measured_here=chosen.measured_here,
            basis=self._basis(point, chosen, spans_others=len(options) > 1),
        )

    def examples(self, gpu: str) -> list[Point]:
        """A typical point of each of the best-measured workloads on this GPU type."""
        gpus = self._summary["gpus"]
        return [
            Point(name, gpu, batch)
            for found in self.named(gpu, gpus)
            for name, batch in gpus[found]["examples"]
        ]

    def interpretations(self, point: Point) -> list[Interpretation]:
        """Answer from the workload's rows on this GPU type, else on other types, else from its facts."""
        workload = self._workload(workload_section(point, self.catalog))
        if workload is None:
            return self._from_facts(point)
        found = []
        own = dict.fromkeys(context["gpu"] for context in workload.contexts)
        for gpu in self.named(point.gpu, own):
            found += self._interpret(workload, point, gpu, [gpu], {})
        if found:
            return found
        # Two GPU types are linked by each workload that ran on both, which shows how they compare.
        links = {}
        for gpu, known in self._summary["gpus"].items():
            if counts := {other: count for other, count in known["links"].items() if other in own}:
                links[gpu] = counts
        for gpu in self.named(point.gpu, links):
            doubts = {"few links": 1 / max(links[gpu].values())}
            found += self._interpret(workload, point, gpu, links[gpu], doubts)
        return found or self._from_facts(point)

    def _from_facts(self, point: Point) -> list[Interpretation]:
        """Answer from FLOPs and size. If a name like `h100` fits several types, try the closest first."""
        among = [name for name, gpu in self._summary["gpus"].items() if gpu["general"]]
        kind = device_kind(point.gpu)
        while (gpus := self.named(point.gpu, among)) and facts_of(point, self.catalog):
            unswept = UnsweptWorkloads(self._document[f"{kind} site"], self._document[f"{kind} general"])
            found = [one for gpu in gpus for one in self._interpret(unswept, point, gpu, [gpu], {})]
            if self._width(self.principal(found), "step_time_s") <= MOST_WIDTH_FROM_FACTS:
                return found
            among = [name for name in among if name not in gpus]
        return []

    @staticmethod
    def principal(options: list[Interpretation]) -> Interpretation:
        """The interpretation whose values are reported. The others only widen the interval."""
        return middle(options, lambda one: one.completion, lambda one: one.answers["step_time_s"].log_value)

    def named(self, name: str, among: Collection[str]) -> tuple[str, ...]:
        return (name,) if name in among else self.catalog.matching_gpus(name, among)

    def _workload(self, section: str) -> SweptWorkload | None:
        if section not in self._workloads:
            own = self._document.get(section)
            if own is None:  # misses are not cached, since a service is asked about any number of names
                return None
            kind, _, _ = section.partition(" ")
            self._workloads[section] = SweptWorkload(self._document[f"{kind} site"], own)
        return self._workloads[section]

    def _interpret(
        self,
        source: SweptWorkload | UnsweptWorkloads,
        point: Point,
        gpu: str,
        like: Collection[str],
        doubts: Doubts,
    ) -> list[Interpretation]:
        """Answer for `gpu`. What the point leaves open is filled in from rows on the GPU types `like`."""
        swept, limit_w = isinstance(source, SweptWorkload), self._summary["gpus"][gpu]["limit_w"]
        case = case_of(point, gpu, limit_w, self.catalog)
        if not swept:
            case |= facts_of(point, self.catalog)
        if point.power_limit_w and not limit_w:  # the default is unknown, so this limit's share of it is too
            doubts = doubts | {"cap unswept": 0.3}
        interpretations = []
        fitting = completions(case, source.contexts, like, source.understood, AMOUNTS if swept else ())
        for found in spanning(fitting, source.on_curve):
            answers = source.answers(found.case, found.like)
            more = doubts | found.doubts
            if "input_size" not in found.case:
                more |= self._unusual_size(point)
            for answer in answers.values():
                answer.doubts.update(more)
            if isinstance(source, SweptWorkload) and gpu not in like and self.carrying:
                self._carry_over(source, point, found.case, like, answers)
            interpretations.append(Interpretation(found, answers, swept, swept and gpu in like))
        return interpretations

    def fingerprint(self, point: Point, case: Case) -> tuple[Fingerprint, float | None]:
        """The fingerprint of the point's swept workload in this case, and its `growth` with the batch."""
        workload = self._workload(workload_section(point, self.catalog))
        assert workload is not None
        like = next(at for at, context in enumerate(workload.contexts) if context["gpu"] == case["gpu"])
        values = {name: math.exp(answer.log_value) for name, answer in workload.answers(case, like).items()}
        facts, samples = facts_of(point, self.catalog), case["batch"] * case["grad_accum"]
        found = Fingerprint(
            params_m=facts.get("params_m"),
            gflops_per_step=3 * samples * facts.get("gflops_per_sample", 0) or None,
            activations_m_per_step=samples * facts.get("activations_m", 0) or None,
            step_s=values["step_time_s"],
            data_wait_share=max(values["data_wait_s"] - LEAST_WAIT, 0) if "data_wait_s" in values else None,
            gpu_memory_mib=values.get("gpu_memory_mib"),
        )
        if "power_w" in values and "power_w" in workload.own["effects"]:
            found = replace(found, power_w=values["power_w"] * self._summary["gpus"][case["gpu"]]["scale_w"])
        return found, workload.growth(case)

    def _carry_over(
        self,
        workload: SweptWorkload,
        point: Point,
        case: Case,
        like: Collection[str],
        answers: dict[str, LogEstimate],
    ) -> None:
        """Move the curve's step time halfway to the fingerprint's, since the two err in different ways."""
        free, gaps = case | {"cap": 1.0}, []
        for gpu in like:
            context = next(context for context in workload.contexts if context["gpu"] == gpu)
            seen = free | {name: context[name] for name in ("gpu", "node_type") if name in context}
            ratios = carry(self.carrying, seen, case["gpu"], *self.fingerprint(point, seen), self.catalog)
            by_curve = math.log(workload.on_curve(free) / workload.on_curve(seen))
            gaps.append(ratios["step_time_s"].log_value - by_curve)
        for quantity in answers.keys() & ratios.keys():
            answers[quantity].doubts.update({"other gpu": 0, "few links": 0, **ratios[quantity].doubts})
        value, doubts = answers["step_time_s"]
        answers["step_time_s"] = LogEstimate(value + sum(gaps) / len(gaps) / 2, doubts)

    def _unusual_size(self, point: Point) -> Doubts:
        """Rows that state no image size probably had the model's usual one."""
        if not point.input_size or not (usual := self._image_size(point.workload, point.dataset)):
            return {}
        return {"unusual input_size": math.log(point.input_size / usual) ** 2}

    def _image_size(self, workload: str, dataset: str | None) -> int | None:
        if dataset and (data := self.catalog.dataset(dataset)) and data.image_size:
            return data.image_size
        model = self.catalog.model(workload)
        return model.input_size if model else None

    def _unseen_work(self, point: Point, completion: Completion) -> float:
        """The factor by which a sample may be more work than in the rows, for reasons that no row shows.

        Small inputs leave a GPU partly idle, so time is taken to follow an image's side, not its area.
        """
        case, factor = completion.case, 1.0
        if point.seq_len and "seq_len" not in case:
            factor *= max(point.seq_len / LONG_SEQ_LEN, 1)
        if point.precision == "fp64" and completion.doubts.keys() & {"assumed precision", "other precision"}:
            gpu = self.catalog.gpu(case["gpu"])
            factor *= gpu.fp32 / gpu.fp64 if gpu and gpu.fp64 else 1
        other_data = point.dataset and ("dataset" in completion.assumed or "dataset" not in case)
        if other_data and not (point.input_size and "input_size" in case):
            asked = self._image_size(point.workload, point.dataset)
            seen = case.get("input_size") or self._image_size(point.workload, case.get("dataset"))
            factor *= (asked or USUAL_IMAGE_SIZE) / (seen or USUAL_IMAGE_SIZE)
        return factor

    def _share_without_head(self, point: Point) -> float:
        """The catalog's share of the FLOPs that were measured for a text model, if it is less than all.

        A sweep trains BERT with its output layer for masked words, which a job that fine-tunes it lacks.
        """
        workload = self._workload(workload_section(point, self.catalog))
        if point.gflops_per_sample or not workload or not workload.own.get("counted"):
            return 1.0
        seq_len, gflops = workload.own["counted"]
        listed = self.catalog.model(point.workload, seq_len=seq_len)
        return min(listed.gflops_per_sample / gflops, 1.0) if listed and listed.gflops_per_sample else 1.0

    def _width(self, option: Interpretation, quantity: str) -> float:
        kind = device_kind(option.completion.case["gpu"])
        calibration = self._summary["calibration"].get(calibration_key(kind, quantity, option.swept), {})
        return width(option.answers[quantity].doubts, calibration, self._summary["rows"][kind])

    def _interval(self, interpretation: Interpretation, quantity: str) -> Interval | None:
        if quantity not in interpretation.answers:
            return None
        case = interpretation.completion.case
        scale = scale_of(quantity, case, self._summary["gpus"][case["gpu"]])
        value = math.exp(interpretation.answers[quantity].log_value) * scale
        return Interval.around(value, math.exp(self._width(interpretation, quantity)))

    def _basis(self, point: Point, interpretation: Interpretation, *, spans_others: bool) -> str:
        case = interpretation.completion.case
        device = "CPUs" if case["gpu"] == NO_GPU else case["gpu"]
        workload = self._workload(workload_section(point, self.catalog))
        if not interpretation.swept or workload is None:
            text = f"the FLOPs and size of {point.workload}, and other workloads measured on {device}"
        elif interpretation.measured_here:
            text = f"measurements of {workload.own['name']} on {device}"
            if layer_key(case) in workload.own["layers"]:
                text += ", shaped by its layers' times"
        else:
            text = f"measurements of {workload.own['name']} on other GPUs, and of other workloads on {device}"
        if assumed := interpretation.completion.assumed:
            text += ", as if " + ", ".join(f"{name}={value}" for name, value in assumed.items())
        if spans_others:
            text += "; the interval spans the other series that fit"
        return text

    def _check(self, check: Mapping[str, Any]) -> None:
        try:
            found = self.reproduce(check)
        except (LookupError, TypeError, ValueError, ArithmeticError):
            found = []
        expected = check["expected"]
        agree = (abs(value - stored) < 1e-4 for value, stored in zip(found, expected, strict=True))
        if len(found) != len(expected) or not all(agree):
            raise SpredictError(FAILED_CHECK)

    def reproduce(self, check: Mapping[str, Any]) -> list[float]:
        """Predict the case of a stored check again, as the logarithm of each quantity."""
        workload = self._workload(check["section"])
        answers = workload.answers(check["case"], 0) if workload else {}
        return [answer.log_value for answer in answers.values()]


def calibration_key(kind: str, quantity: str, swept: bool) -> str:
    return f"{kind} {quantity} {'swept' if swept else 'unswept'}"
