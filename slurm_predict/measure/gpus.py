"""Which of a node's GPUs belong to this process's job."""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

from slurm_predict.measure.apart import ask_driver
from slurm_predict.measure.reading import SensorReading, Unmeasurable
from slurm_predict.measure.usage import NO_GPUS, Gpu

if TYPE_CHECKING:
    from slurm_predict.measure.nvml import Card

_SLICED = "the job has a MIG slice, and energy is counted only for a whole GPU"
_SHARED = "the job shares its GPU with others, and energy is counted only for a whole GPU"


def has_a_share(env: Mapping[str, str]) -> bool:
    """Tell whether Slurm gave the job shards of a GPU, or a part of one under MPS."""
    shards, percentage = env.get("SLURM_SHARDS_ON_NODE", ""), env.get("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "")
    return "SLURM_JOB_ID" in env and (shards not in ("", "0") or percentage not in ("", "0", "100"))


def job_cards(env: Mapping[str, str], *, whole: bool = True) -> list["Card"]:
    """Open the job's cards, or raise Unmeasurable. With `whole`, a sliced or shared card is refused."""
    words = _visible(env)
    if words == []:
        raise Unmeasurable(NO_GPUS)
    if words and any(word.startswith("MIG-") for word in words):
        raise Unmeasurable(_SLICED)
    if whole and has_a_share(env):
        raise Unmeasurable(_SHARED)
    from slurm_predict.measure import nvml

    chosen = _choose(nvml.cards(), words, env)
    if whole and any(card.is_sliced() for card in chosen):
        raise Unmeasurable(_SLICED)
    return chosen


def card_readings(env: Mapping[str, str]) -> Iterator[list[SensorReading]]:
    described = [(card, card.describe()) for card in job_cards(env)]
    while True:
        yield [card.read(gpu) for card, gpu in described]


def job_gpus(env: Mapping[str, str]) -> tuple[Gpu, ...]:
    """Describe the job's GPUs, if NVML can."""

    def describe() -> tuple[Gpu, ...]:
        ctypes.CDLL("libnvidia-ml.so.1")  # without a driver this fails sooner than the binding loads
        return tuple(card.describe() for card in job_cards(env, whole=False))

    try:
        return ask_driver(describe)
    except Unmeasurable:
        return ()


def nvml_problem(env: Mapping[str, str]) -> str | None:
    """Say why GPU energy cannot be measured here, or return None if it can."""
    try:
        readings = ask_driver(lambda: next(card_readings(env)))
    except Unmeasurable as error:
        return str(error)
    return next((reading.problem for reading in readings if reading.problem), None)


def _visible(env: Mapping[str, str]) -> list[str] | None:
    """List the visible GPUs, up to the first invalid word as CUDA does. None means that all are visible."""
    listed = env.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return [] if "SLURM_JOB_ID" in env and not _allocated(env) else None
    words = (word.strip() for word in listed.split(","))
    return list(takewhile(lambda word: word.isdecimal() or word.startswith(("GPU-", "MIG-")), words))


def _allocated(env: Mapping[str, str]) -> list[str]:
    """List Slurm's numbers for the job's GPUs, which match NVML's only if the job sees all the GPUs."""
    listed = env.get("SLURM_STEP_GPUS") or env.get("SLURM_JOB_GPUS") or ""
    return [word for word in listed.split(",") if word.isdecimal()]


def _numbered_alike(cards: Sequence["Card"], env: Mapping[str, str]) -> bool:
    """Tell whether CUDA, which by default puts the fastest card first, uses NVML's order by PCI bus."""
    return len({card.name for card in cards}) == 1 or env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


def _choose(
    found: Sequence["Card | Unmeasurable"], words: list[str] | None, env: Mapping[str, str]
) -> list["Card"]:
    usable = [card for card in found if not isinstance(card, Unmeasurable)]
    if not usable:
        raise Unmeasurable(str(found[0]) if found else "the NVIDIA driver shows no GPU")
    if words is None:
        words = _allocated(env)
        # If Slurm hides the node's other GPUs from the job, all the cards that we see are the job's.
        if len(words) in (0, len(usable)):
            return usable
    elif len(set(words)) < len(found) and words[0].isdecimal() and not _numbered_alike(usable, env):
        raise Unmeasurable("CUDA numbers unlike GPUs in its own order; set CUDA_DEVICE_ORDER=PCI_BUS_ID")
    chosen: dict[str, Card] = {}
    for word in words:
        if word.isdecimal():
            matches = list(found[int(word) : int(word) + 1])
        else:
            matches = [card for card in usable if card.uuid.startswith(word)]
        if len(matches) != 1:
            break
        (card,) = matches
        if isinstance(card, Unmeasurable):
            raise card
        chosen[card.uuid] = card
    if not chosen:
        raise Unmeasurable(f"the NVIDIA driver shows no GPU {words[0]}")
    return list(chosen.values())
