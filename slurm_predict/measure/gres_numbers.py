"""Which cards Slurm means by the numbers that it gives a prolog or an epilog.

A number is a place in the node's list of GPUs. With AutoDetect that list is in NVML's order, by PCI bus.
Without it, it is that of the device files in gres.conf, which may be ordered otherwise or leave cards out.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from slurm_predict.hostlist import expand
from slurm_predict.measure.meter import node_name
from slurm_predict.measure.nvml import Card, cards
from slurm_predict.measure.reading import Unmeasurable


def numbered_cards(env: Mapping[str, str]) -> list[Card]:
    """Open the cards of SLURM_JOB_GPUS. Raises Unmeasurable unless it is certain which they are."""
    found = cards()
    by_bus = [card for card in found if isinstance(card, Card)]
    if len(by_bus) < len(found) or any(card.is_sliced() for card in by_bus):
        raise Unmeasurable("a card cannot be opened, or Slurm's numbers count MIG slices too")
    numbers = [int(word) for word in env["SLURM_JOB_GPUS"].split(",")]
    as_nvml = _at(by_bus, numbers)
    etc = Path(env.get("SLURM_CONF") or "/etc/slurm/slurm.conf").parent
    gres = _settings(etc / "gres.conf", node_name(env))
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


def _at(ordered: Sequence[Card], numbers: Sequence[int]) -> list[Card]:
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
