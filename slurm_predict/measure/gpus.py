"""Which of a node's GPUs belong to this process's job."""

import ctypes
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from slurm_predict.hostlist import expand
from slurm_predict.measure.apart import SensorReading, Unmeasurable, ask_driver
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


def numbered_cards(env: Mapping[str, str], node: str) -> list["Card"]:
    """Open the cards of a prolog's SLURM_JOB_GPUS. Raises Unmeasurable unless it is certain which they are.

    A number is a place in the node's list of GPUs. With AutoDetect that list is in NVML's order, by PCI bus.
    Without it, it is that of gres.conf's device files, which may be ordered otherwise or leave cards out.
    """
    from slurm_predict.measure import nvml

    found = nvml.cards()
    by_bus = [card for card in found if isinstance(card, nvml.Card)]
    if len(by_bus) < len(found) or any(card.is_sliced() for card in by_bus):
        raise Unmeasurable("a card cannot be opened, or Slurm's numbers count MIG slices too")
    numbers = [int(word) for word in env["SLURM_JOB_GPUS"].split(",")]
    as_nvml = _at(by_bus, numbers)
    etc = Path(env.get("SLURM_CONF") or "/etc/slurm/slurm.conf").parent
    gres = _settings(etc / "gres.conf", node)
    detection = [line["autodetect"] for line in sorted(gres, key=len) if "autodetect" in line]
    if detection[-1:] == ["nvml"]:  # the node's own line overrides the general one
        return as_nvml
    by_file = {f"/dev/nvidia{card.minor_number()}": card for card in by_bus}
    if "/dev/nvidiaNone" in by_file:
        by_file = {f"/dev/nvidia{at}": card for at, card in enumerate(by_bus)}
    listed = [file for line in gres if line.get("name") == "gpu" for file in expand(line.get("file", ""))]
    are_known = bool(listed) and by_file.keys() >= set(listed)
    files = listed if are_known else sorted(by_file, key=lambda file: (len(file), file))
    as_files = _at([by_file[file] for file in files], numbers)
    # A job that is not confined to its device files passes Slurm's numbers to CUDA, which goes by bus.
    is_confined = any(line.get("constraindevices") == "yes" for line in _settings(etc / "cgroup.conf", ""))
    if (are_known and is_confined) or {card.uuid for card in as_files} == {card.uuid for card in as_nvml}:
        return as_files
    raise Unmeasurable("the GPUs' device files are not in the order of their buses")


def _at(ordered: Sequence["Card"], numbers: Sequence[int]) -> list["Card"]:
    if max(numbers) >= len(ordered):
        raise Unmeasurable(f"the NVIDIA driver shows no GPU {max(numbers)}")
    return [ordered[number] for number in numbers]


def _settings(path: Path, node: str) -> list[dict[str, str]]:
    """The lines of one of Slurm's files that apply to a node, in lower case."""
    text = ""
    with suppress(OSError):
        text = path.read_text(errors="replace").lower().replace("\\\n", " ")
    lines = [
        dict(re.findall(r'(\w+)\s*=\s*"?([^\s"]+)', line.partition("#")[0])) for line in text.splitlines()
    ]
    return [line for line in lines if "nodename" not in line or node.lower() in expand(line["nodename"])]
