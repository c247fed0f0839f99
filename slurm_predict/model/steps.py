"""The published model of a training step. It needs only the standard library, and reads little."""

import math
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from slurm_predict.config.catalog import Catalog
from slurm_predict.errors import SpredictError
from slurm_predict.model.cases import AMOUNTS, Case, case_of, device_kind, facts_of, workload_section
from slurm_predict.model.completion import Completion, completions, middle, spanning
from slurm_predict.model.features import layer_key
from slurm_predict.model.spread import Doubts, width
from slurm_predict.model.swept import LogEstimate, SweptWorkload
from slurm_predict.model.trees import FAILED_CHECK
from slurm_predict.model.unswept import UnsweptWorkloads
from slurm_predict.records.interval import Interval
from slurm_predict.records.measurement import NO_GPU, Point, StepEstimate

MOST_WIDTH_FROM_FACTS = math.log(6)  # an answer that is less sure than this is a guess
LEAST_WAIT = 0.01  # added to the share of a step spent waiting, so that none has a logarithm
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
        self._document, self._catalog = document, catalog
        self._workloads: dict[str, SweptWorkload | None] = {}
        self._summary = document["summary"]
        self.estimate = lru_cache(maxsize=4096)(self._estimate)  # a site asks for the same points all day
        for check in self._summary["checks"]:
            self._check(check)

    @property
    def trained_at(self) -> float:
        return float(self._summary["trained_at"])

    def gpus(self, workload: str | None = None) -> tuple[str, ...]:
        """The GPU types, NO_GPU among them, on which the workload or any was measured."""
        if workload is None:
            return tuple(self._summary["gpus"])
        return tuple(dict.fromkeys(context["gpu"] for context in self._contexts(workload)))

    def gpu_of(self, node_type: str) -> str | None:
        """The GPU that sweeps found in such nodes."""
        found = [
            name for name, gpu in self._summary["gpus"].items() if node_type.casefold() in gpu["node_types"]
        ]
        cards = [name for name in found if name != NO_GPU]
        return cards[0] if len(cards) == 1 else None

    def _estimate(self, point: Point) -> StepEstimate | None:
        """Where the point fits several series, the value is a middle one and the interval spans them all."""
        interpretations = self.interpretations(point)
        if not interpretations:
            return None
        chosen = self.principal(interpretations)

        def interval(quantity: str) -> Interval | None:
            own = self._interval(chosen, quantity)
            every = [
                found
                for interpretation in interpretations
                if (found := self._interval(interpretation, quantity))
            ]
            return own and Interval(own.value, min(i.low for i in every), max(i.high for i in every))

        def value(quantity: str, less: float = 0.0) -> float | None:
            found = self._interval(chosen, quantity)
            return max(found.value - less, 0.0) if found else None

        time, wait = interval("step_time_s"), value("data_wait_s", LEAST_WAIT)
        assert time is not None
        if (unseen := self._unseen_work(point, chosen.completion)) != 1:
            time = Interval(time.value, time.low * min(unseen, 1), time.high * max(unseen, 1))
        return StepEstimate(
            time,
            startup_s=value("startup_s", LEAST_STARTUP_S),
            power_w=interval("power_w"),
            cpu_power_w=value("cpu_power_w"),
            gpu_memory_mib=interval("gpu_memory_mib"),
            data_wait_s=None if wait is None else min(wait, 1.0) * time.value,
            measured_here=chosen.measured_here,
            basis=self._basis(point, chosen, len(interpretations)),
        )

    def examples(self, gpu: str) -> list[Point]:
        """A typical point of each of the best-measured workloads on this GPU type."""
        gpus = self._summary["gpus"]
        return [
            Point(name, gpu, batch)
            for found in self._named(gpu, gpus)
            for name, batch in gpus[found]["examples"]
        ]

    def interpretations(self, point: Point) -> list[Interpretation]:
        """From the workload's rows on this GPU type, else from its rows on others, else from its facts."""
        if workload := self._workload(workload_section(point, self._catalog)):
            own = dict.fromkeys(context["gpu"] for context in workload.contexts)
            if gpus := self._named(point.gpu, own):
                return [
                    interpretation
                    for gpu in gpus
                    for interpretation in self._read(workload, point, gpu, [gpu], {})
                ]
            links = {
                gpu: found
                for gpu, known in self._summary["gpus"].items()
                if (found := {other: count for other, count in known["links"].items() if other in own})
            }
            if gpus := self._named(point.gpu, links):
                doubts = {gpu: {"few links": 1 / max(links[gpu].values())} for gpu in gpus}
                return [r for gpu in gpus for r in self._read(workload, point, gpu, links[gpu], doubts[gpu])]
        return self._from_facts(point)

    def _from_facts(self, point: Point) -> list[Interpretation]:
        """A name such as `h100` may fit several measured types. The best fit that knows enough answers."""
        among = [name for name, gpu in self._summary["gpus"].items() if gpu["general"]]
        kind = device_kind(point.gpu)
        while (gpus := self._named(point.gpu, among)) and facts_of(point, self._catalog):
            unswept = UnsweptWorkloads(self._document[f"{kind} site"], self._document[f"{kind} general"])
            interpretations = [
                interpretation
                for gpu in gpus
                for interpretation in self._read(unswept, point, gpu, [gpu], {})
            ]
            if self._width(self.principal(interpretations), "step_time_s") <= MOST_WIDTH_FROM_FACTS:
                return interpretations
            among = [name for name in among if name not in gpus]
        return []

    @staticmethod
    def principal(interpretations: list[Interpretation]) -> Interpretation:
        return middle(
            interpretations, lambda one: one.completion, lambda one: one.answers["step_time_s"].log_value
        )

    def _named(self, name: str, among: Collection[str]) -> tuple[str, ...]:
        return (name,) if name in among else self._catalog.matching_gpus(name, among)

    def _workload(self, section: str) -> SweptWorkload | None:
        if section not in self._workloads:
            own = self._document.get(section)
            if own is None:  # not remembered: a service is asked about any number of names
                return None
            self._workloads[section] = SweptWorkload(self._document[f"{section[:3]} site"], own)
        return self._workloads[section]

    def _sections(self, workload: str) -> list[SweptWorkload]:
        points = (Point(workload, gpu, 1) for gpu in ("any", NO_GPU))
        return [own for point in points if (own := self._workload(workload_section(point, self._catalog)))]

    def _contexts(self, workload: str) -> list[Case]:
        return [context for own in self._sections(workload) for context in own.contexts]

    def _read(
        self,
        source: SweptWorkload | UnsweptWorkloads,
        point: Point,
        gpu: str,
        like: Collection[str],
        doubts: Doubts,
    ) -> list[Interpretation]:
        """On `gpu`, with what the point leaves open filled in from the source's rows on the types `like`."""
        swept, limit_w = isinstance(source, SweptWorkload), self._summary["gpus"][gpu]["limit_w"]
        case = case_of(point, gpu, limit_w, self._catalog) | ({} if swept else facts_of(point, self._catalog))
        if point.power_limit_w and not limit_w:  # nothing says how much of the default it is
            doubts = doubts | {"cap unswept": 0.3}
        interpretations = []
        fitting = completions(case, source.contexts, like, source.understood, AMOUNTS * swept)
        for found in spanning(fitting, source.on_curve):
            answers = source.answers(found.case, found.like)
            more = doubts | found.doubts | ({} if "input_size" in found.case else self._unusual_size(point))
            for answer in answers.values():
                answer.doubts.update(more)
            interpretations.append(Interpretation(found, answers, swept, swept and gpu in like))
        return interpretations

    def _unusual_size(self, point: Point) -> Doubts:
        """Rows that state no image size probably had the model's usual one."""
        if not point.input_size or not (usual := self._image_size(point.workload, point.dataset)):
            return {}
        return {"unusual input_size": math.log(point.input_size / usual) ** 2}

    def _image_size(self, workload: str, dataset: str | None) -> int | None:
        if dataset and (data := self._catalog.dataset(dataset)) and data.image_size:
            return data.image_size
        model = self._catalog.model(workload)
        return model.input_size if model else None

    def _unseen_work(self, point: Point, completion: Completion) -> float:
        """How many times the rows' work a sample may be, in ways that no row shows.

        Small inputs leave a GPU partly idle, so time is taken to follow an image's side, not its area.
        """
        case, factor = completion.case, 1.0
        if point.seq_len and "seq_len" not in case:
            factor *= max(point.seq_len / LONG_SEQ_LEN, 1)
        if point.precision == "fp64" and completion.doubts.keys() & {"assumed precision", "other precision"}:
            gpu = self._catalog.gpu(case["gpu"])
            factor *= gpu.fp32 / gpu.fp64 if gpu and gpu.fp64 else 1
        other_data = point.dataset and ("dataset" in completion.assumed or "dataset" not in case)
        if other_data and not (point.input_size and "input_size" in case):
            asked = self._image_size(point.workload, point.dataset)
            seen = case.get("input_size") or self._image_size(point.workload, case.get("dataset"))
            factor *= (asked or USUAL_IMAGE_SIZE) / (seen or USUAL_IMAGE_SIZE)
        return factor

    def _width(self, interpretation: Interpretation, quantity: str) -> float:
        kind = device_kind(interpretation.completion.case["gpu"])
        calibration = self._summary["calibration"].get(
            calibration_key(kind, quantity, interpretation.swept), {}
        )
        return width(interpretation.answers[quantity].doubts, calibration, self._summary["rows"][kind])

    def _interval(self, interpretation: Interpretation, quantity: str) -> Interval | None:
        if quantity not in interpretation.answers:
            return None
        case = interpretation.completion.case
        scale = scale_of(quantity, case, self._summary["gpus"][case["gpu"]])
        value = math.exp(interpretation.answers[quantity].log_value) * scale
        return Interval.around(value, math.exp(self._width(interpretation, quantity)))

    def _basis(self, point: Point, interpretation: Interpretation, interpretations: int) -> str:
        case = interpretation.completion.case
        device = "CPUs" if case["gpu"] == NO_GPU else case["gpu"]
        workload = self._workload(workload_section(point, self._catalog))
        if not interpretation.swept or workload is None:
            text = f"the FLOPs and size of {point.workload}, and other workloads measured on {device}"
        elif interpretation.measured_here:
            text = f"measurements of {workload.own['name']} on {device}"
            text += ", shaped by its layers' times" * (layer_key(case) in workload.own["layers"])
        else:
            text = f"measurements of {workload.own['name']} on other GPUs, and of other workloads on {device}"
        if assumed := interpretation.completion.assumed:
            text += ", as if " + ", ".join(f"{name}={value}" for name, value in assumed.items())
        return text + "; the interval spans the other series that fit" * (interpretations > 1)

    def _check(self, check: Mapping[str, Any]) -> None:
        try:
            found = self.reproduce(check)
        except (LookupError, TypeError, ValueError, ArithmeticError):
            found = []
        expected = check["expected"]
        if len(found) != len(expected) or not all(
            abs(a - b) < 1e-4 for a, b in zip(found, expected, strict=True)
        ):
            raise SpredictError(FAILED_CHECK)

    def reproduce(self, check: Mapping[str, Any]) -> list[float]:
        """The logarithms that a stored check expects."""
        workload = self._workload(check["section"])
        return (
            [answer.log_value for answer in workload.answers(check["case"], 0).values()] if workload else []
        )


def calibration_key(kind: str, quantity: str, swept: bool) -> str:
    return f"{kind} {quantity} {'swept' if swept else 'unswept'}"
