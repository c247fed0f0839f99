"""The many spellings of a GPU, a model or a data set, reduced to what tells them apart."""

import re
from functools import lru_cache
from typing import NamedTuple

_FILLERS = re.compile(
    r"nvidia|tesla|geforce|quadro|instinct|generation|edition"
    r"|(?<![a-z\d])(?:gpus?|(?:amd|gres|sku|type|model|mig|oam|ls|fhhl)(?![a-z\d]))"
)
_TUNINGS = frozenset(("hf", "chat", "instruct", "it"))  # the same shapes as the base model
_FILE_ENDINGS = frozenset(("pt", "pth", "ckpt", "safetensors", "bin", "yaml", "yml", "json"))
_PREFIXES = ("torchvision.models.", "torchvision.datasets.", "torchvision:", "timm:", "hf:", "meta-")
_SEPARATORS = re.compile(r"[\W_]+")


class GpuName(NamedTuple):
    """The parts of a GPU's name. A part that the name does not state is empty."""

    model: str  # a100, rtx6000ada
    mig: str = ""  # 1g.5gb
    memory_gb: str = ""
    board: str = ""  # sxm, pcie or nvl
    memory_kind: str = ""  # hbm3

    @property
    def traits(self) -> tuple[str, ...]:
        return self.memory_gb, self.board, self.memory_kind

    def may_be(self, other: "GpuName") -> bool:
        """Tell whether both name the same model and slice, with no trait in conflict."""
        if (self.model, self.mig) != (other.model, other.mig):
            return False
        pairs = zip(self.traits, other.traits, strict=True)
        return all(ours == theirs for ours, theirs in pairs if ours and theirs)

    def filled_from(self, other: "GpuName") -> "GpuName":
        """Take the parts that this name does not state from the other."""
        return GpuName(*(ours or theirs for ours, theirs in zip(self, other, strict=True)))


_MIG = re.compile(r"(?:(?<![a-z0-9])|(?<=mig))(?:\dc[._])?(\d)g[._-]?(\d+)(?:gb?)?(?:\+me)?(?![a-z0-9])")
_TRAIT = re.compile(
    r"(?P<board>sxm|pcie|nvl)\d?(?![\dg])|(?P<memory_kind>hbm\de?)|(?<!\d)(?P<memory_gb>\d{1,3})_?gi?b"
    r"|(?<=_)(?P<bare_gb>\d{1,3}(?=g)|[1-9][02468]|11|141|180|192)g?(?![a-z\d])"
)
_JOINED_MEMORY = re.compile(r"([a-z]\d{2,3}|sxm\d)(\d\d)(?=gb)")  # a10080gb


@lru_cache(maxsize=1024)
def parse_gpu(name: str) -> GpuName:
    text = name.lower().replace("pci-e", "pcie")
    mig = ""
    if match := _MIG.search(text):
        mig = f"{match[1]}g.{match[2]}gb"
        text = f"{text[: match.start()]} {text[match.end() :]}"
    text = _FILLERS.sub(" ", text)
    text = _SEPARATORS.sub("_", text).strip("_")
    text = _JOINED_MEMORY.sub(r"\1_\2", text)
    # In `L 40` or `a-10g` the number belongs to the model. Join it, or it would be read as a memory size.
    text = re.sub(r"^([a-z]+)_(?=\d)", r"\1", text)
    traits = {}
    for match in _TRAIT.finditer(text):
        group = str(match.lastgroup)
        traits["memory_gb" if group == "bare_gb" else group] = match[group]
    return GpuName(_TRAIT.sub("", text).replace("_", ""), mig, **traits)


def squashed(name: str) -> str:
    """Lower a name's case and drop its separators, except between digits: `2.7b` is not `27b`."""
    key = ""
    for word in _SEPARATORS.split(name.lower()):
        key += f"_{word}" if key[-1:].isdigit() and word[:1].isdigit() else word
    return key or name


def bare_name(name: str) -> str:
    """Strip the folder, publisher, file ending and tuning from the name of a model or a data set."""
    parts = name.strip().lower().rstrip("/").split("/")
    cached = [part for part in parts if part.startswith(("models--", "datasets--"))]
    last = cached[-1].rpartition("--")[2] if cached else parts[-1]
    if not cached and last[:1].isdigit():  # ViT-B/16, llama-2/7b
        last = "-".join(parts[-2:])
    for prefix in _PREFIXES:
        last = last.removeprefix(prefix)
    stem, _, ending = last.rpartition(".")
    names_weights = ending[:1].isalpha() and ending.endswith(("in1k", "in12k", "in21k", "in22k"))
    if stem and (ending in _FILE_ENDINGS or names_weights):
        last = stem
    first, *rest = _SEPARATORS.split(last)
    if not first:
        return last or name
    return "-".join([first, *(word for word in rest if word not in _TUNINGS)])
