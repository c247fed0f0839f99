"""A job rarely states every setting that the measurements do. These are the ways to fill in the rest."""

import math
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple, TypeVar

from slurm_predict.stepmodel.cases import NUMBERS, Case, labels, position
from slurm_predict.stepmodel.features import label_feature
from slurm_predict.stepmodel.measurement import NO_GPU

T = TypeVar("T")
_SIZES = ("seq_len", "input_size")


class Completion(NamedTuple):
    case: Case
    like: int  # the index of the measured context that it was filled in from
    doubts: dict[str, float]
    assumed: dict[str, object]


def completions(
    case: Case,
    contexts: Sequence[Case],
    gpus: Container[str],
    understood: Container[str],
    amounts: Sequence[str],
) -> list[Completion]:
    """Fill in what the case leaves open, once for each different way that the best-fitting contexts offer.

    Only contexts on `gpus` count. A label is kept only if its effect is `understood`; otherwise the
    context's stands in for it. `amounts` are the numbers that the contexts record.
    """
    stated = labels(case)

    def misfit(context: Case) -> tuple[float, ...]:
        other = [name for name, value in stated.items() if context.get(name, value) != value]
        silent = len(stated.keys() - context.keys())
        weight = sum(3 if name == "precision" else 1 for name in other)
        # Nobody trains in fp64 without saying so, and it can be thirty times slower.
        if context.get("precision") == "fp64" and case.get("precision") != "fp64":
            weight += 9
        return weight, silent

    def distance(at: int) -> float:
        shared = (name for name in NUMBERS if name in case and name in contexts[at])
        return math.hypot(*(position(n, case[n]) - position(n, contexts[at][n]) for n in shared))

    misfits = {at: misfit(context) for at, context in enumerate(contexts) if context["gpu"] in gpus}
    least = min(misfits.values())
    found: dict[object, Completion] = {}
    for at in sorted((at for at, value in misfits.items() if value == least), key=distance):
        completion = _completed(case, contexts[at], at, understood, amounts)
        found.setdefault(tuple(sorted(completion.case.items())), completion)
    return list(found.values())


def middle(found: Sequence[T], completion: Callable[[T], Completion], time: Callable[[T], float]) -> T:
    """Among the completions that assume the least, pick the median in time. Of two, pick the slower."""
    fewest = min(len(completion(one).assumed) for one in found)
    plain = [one for one in found if len(completion(one).assumed) == fewest]
    return sorted(plain, key=time)[len(plain) // 2]


def spanning(found: list[Completion], time: Callable[[Case], float]) -> list[Completion]:
    """Keep the fastest, the middle and the slowest, judged by a `time` that is cheaper than a full answer."""
    if len(found) <= 3:
        return found
    ordered = sorted(found, key=lambda one: time(one.case))
    chosen = (ordered[0], middle(ordered, lambda one: one, ordered.index), ordered[-1])
    return list({id(one): one for one in chosen}.values())


def _completed(
    case: Case, context: Case, like: int, understood: Container[str], amounts: Sequence[str]
) -> Completion:
    """Fill in the case from one context, and note what was assumed and which doubts that raises."""
    filled, doubts, assumed = dict(case), dict[str, float](), {}
    for name in dict.fromkeys((*labels(case), *labels(context), *amounts)):
        ours, theirs = case.get(name), context.get(name)
        if ours is None and theirs is not None:
            filled[name] = assumed[name] = theirs
            # A program that names no precision may well be in fp32, which is slower.
            if name in _SIZES or (name == "precision" and theirs not in ("fp32", "fp64")):
                doubts[f"assumed {name}"] = 1.0
        elif theirs is None and ours is not None:
            # The rows had some unstated value, whose effect is in their times. It must not count twice.
            del filled[name]
            doubt = f"assumed {name}" if name in (*_SIZES, "precision") else "unstated label"
            doubts[doubt] = doubts.get(doubt, 0) + 1
        elif ours != theirs and name not in amounts:
            known = label_feature(name, str(ours)) in understood
            if not known and name != "precision":
                filled[name] = assumed[name] = theirs
            doubt = _doubt_about(name, case["gpu"])
            doubts[doubt] = doubts.get(doubt, 0) + (0.3 if known else 1)
    return Completion(filled, like, doubts, assumed)


def _doubt_about(label: str, gpu: str) -> str:
    if label == "precision":
        return "other precision"
    return "other cpu" if label == "node_type" and gpu == NO_GPU else "other label"
