"""Which setting a name stands for, and what a value means as that setting."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

from slurm_predict.resources import shipped_words
from slurm_predict.script.knowledge import FILE, FIXED, Framework, Knowledge
from slurm_predict.script.program.facts import FLAG, Fact, Key
from slurm_predict.script.text import UNKNOWN, known, tokens, truth, typed

_PRECISIONS = shipped_words(FILE, "fixed_precisions")
_PRECISION_OF = {spelling: name for name, spellings in _PRECISIONS.items() for spelling in spellings}
_NAME_OF_THE_MODEL = (("model", "name"), ("network", "name"))  # these keys may name an unfamiliar model
# A weak name whose value is outside its role's range stands for something else.
_LIKELY = {"seq_len": range(16, 1 << 30), "grad_accum": range(65)}
_MOST_INNER_STEPS = 4000


def frameworks_in_use(knowledge: Knowledge, name: str, keys: set[str], imports: list[str]) -> list[Framework]:
    """The frameworks that a program uses, judging by its name, its settings' keys and its imports."""
    packages = {full.rsplit(".", cuts)[0] for full in imports for cuts in range(full.count(".") + 1)}
    return [
        framework
        for framework in knowledge.frameworks
        if _is_one_of(name, framework.programs)
        or (not framework.sign_names.isdisjoint(keys) and _shows_a_sign(framework, keys))
        or not packages.isdisjoint(framework.lists.get("imports", ()))
    ]


@lru_cache(maxsize=1024)
def _is_one_of(name: str, programs: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(name, each) if "*" in each else name == each for each in programs)


def _shows_a_sign(framework: Framework, keys: set[str]) -> bool:
    """Whether the program has all the keys of one sign. A key such as `a=PATTERN` matches a flag's value."""
    for sign in framework.signs:
        lacking = sign - keys
        if all("=" in key for key in lacking) and all(fnmatch.filter(keys, key) for key in lacking):
            return True
    return False


@lru_cache(maxsize=4096)
def _departures(signs: tuple[tuple[str, str], ...], name: str) -> list[str]:
    """The kinds of departure that a name is a sign of. `RepeatDataset` is read as `repeat_dataset`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\W", "_", name[:200]).lower()
    return [kind for kind, sign in signs if re.search(f"(?<![a-z])(?:{sign})(?![a-z])", words)]


class Vocabulary:
    """The general meanings of names, overridden by those of the frameworks that one program uses."""

    def __init__(self, knowledge: Knowledge, frameworks: Iterable[Framework]) -> None:
        self.names, self.roles = knowledge.names, knowledge.roles
        self.departures = partial(_departures, knowledge.departures)
        self.rules: set[str] = set()
        for framework in frameworks:
            self.roles = {**self.roles, **framework.roles}
            self.rules.update(framework.lists.get("rules", ()))

    def role(self, fact: Fact) -> tuple[str, bool] | None:
        """The role that a fact's name stands for and whether that name is weak (ambiguous), or None."""
        key: Key = (*(part for part in fact.key[:-1] if part not in self.names["transparent"]), fact.key[-1])
        if fact.key[-1] == "value" and len(key) > 1:
            key = key[:-1]
        for start in range(max(0, len(key) - 3), len(key)):
            if (found := self.roles.get(".".join(key[start:]))) is None:
                continue
            role, weak = found
            sections = [tokens(part) for part in key[:start]]
            if any(words & self.names["elsewhere"] and "train" not in words for words in sections):
                return None
            if weak and len(key[-1]) == 1 and fact.rank != FLAG:
                return None
            foreign = [words for words in sections if not words & self.names["of_the_training"]]
            if foreign and role == "workload":
                # `posenc.model` may be a part of the model, so its value must look like a whole one.
                may_be_a_part = not foreign[-1] & self.names["of_the_whole"]
                return role, weak or may_be_a_part
            return None if foreign and weak else found
        return None

    def meaning(self, role: str, fact: Fact, weak: bool = False) -> Any:
        """The fact's value as a setting of this role: UNKNOWN if unclear, None if unset or no such thing."""
        value = fact.value
        if not known(value):
            is_a_path = isinstance(value, str) and "/" in value  # so at least it is not "false"
            return True if role in FIXED["switches"] and is_a_path else UNKNOWN
        if role in FIXED["switches"]:
            return truth(value) if value != "auto" else UNKNOWN
        if role == "workload":
            return self._workload(fact, weak)
        if weak and self._is_implausible(role, value):
            return None
        if role == "optimizer":
            name = str(value).rpartition(".")[2].lower()
            is_an_optimizer = any(word in name for word in self.names["optimizers"])
            return name if is_an_optimizer and "/" not in str(value) else None
        return _MEANINGS.get(role, _count)(typed(value) if isinstance(value, str) else value)

    def _is_implausible(self, role: str, value: object) -> bool:
        """Whether a number shows that a weak name means something else, as `-e 0.001` does."""
        if isinstance(value, float):
            return value % 1 != 0
        if type(value) is not int:
            return False
        if role in _LIKELY:
            return value not in _LIKELY[role]
        return role == "steps" and "has_inner_steps" in self.rules and value <= _MOST_INNER_STEPS

    def is_of_a_family(self, name: str) -> bool:
        """Whether a name mentions a known family of models, such as resnet or llama."""
        for word in re.split(r"[^a-z0-9]+", name.lower()):
            for family in self.names["families"]:
                # A short name must be a whole word, so that `opt` is not found in `adopted`.
                if family in word and (len(family) > 3 or re.fullmatch(rf"{family}\d*[a-z]?\d*", word)):
                    return True
        return False

    def _is_only_a_model(self, name: str) -> bool:
        """Tell a model's name, such as `vit_base_patch16`, from a run's, such as `vit_base_with_mixup`."""
        usual = self.names["variants"] | self.names["sizes"]
        for word in re.split(r"[-_.]+", name.lower()):
            letters = re.sub(r"\d", "", word)
            if len(letters) >= 3 and letters not in usual and not self.is_of_a_family(word):
                return False
        return True

    def _workload(self, fact: Fact, weak: bool) -> str | None:
        """The model that a value names. A checkpoint or a run's folder holds a model that is not known."""
        name = fact.value
        if not isinstance(name, str) or not name or name.lower() in ("none", "auto"):
            return None
        if fact.key[-1:] in (("_target_",), ("class_path",), ("_component_",)):
            name = name.rpartition(".")[2]
            base_name = name.lower().removeprefix("lora_").removeprefix("qlora_")
            is_known_class = base_name.startswith(tuple(self.names["families"]))
            return name if is_known_class and not tokens(name) & {"module", "lit", "lightning"} else None
        if name.lower() in self.names["sizes"] or not any(map(str.isalpha, name)):  # a size or a shape alone
            return None
        if re.fullmatch("|".join(FIXED["machines"]), name.lower()):
            return None
        last = os.path.basename(name.rstrip("/"))
        if "weights_name_the_model" in self.rules:
            return name if self.is_of_a_family(last) else UNKNOWN
        is_dated = re.search(r"\d{8}|\d{4}-\d\d-\d\d", name)
        is_run = is_dated or tokens(last if name.startswith("/") else name) & self.names["run"]
        is_path = name.startswith(("/", ".", "~")) or name.count("/") > 1
        if name.endswith((*FIXED["weights"], *FIXED["not_models"])) or " " in name or is_run:
            return None if weak else UNKNOWN
        if fact.key in _NAME_OF_THE_MODEL:
            weak = False
        if weak and "/" not in name and not self._is_only_a_model(name):
            return None
        if (weak or is_path) and not self.is_of_a_family(last):
            return None if weak else UNKNOWN
        return name


def _count(value: Any) -> Any:
    """Read a positive whole number. An empty value, zero or a negative number leaves the setting unset."""
    if isinstance(value, list) and value:
        return _count(value[0]) if len(value) == 1 else UNKNOWN
    if isinstance(value, bool) or value in (None, "", []):
        return None
    if not isinstance(value, int | float) or not value < 1e15:
        return UNKNOWN
    if value <= 0:
        return None
    return int(value) if value == int(value) else UNKNOWN


def _batch(value: Any) -> Any:
    """Read a batch size. -1 and 0 ask the program to find one, so the size is then unknown."""
    return UNKNOWN if type(value) in (int, float) and value <= 0 else _count(value)


def _epochs(value: Any) -> Any:
    is_fractional = isinstance(value, float) and 0 < value < 1e15 and value % 1 != 0
    return value if is_fractional else _count(value)


def _side(value: Any) -> Any:
    """Read the side of a square image, from one number or from a shape such as [3, 224, 224]."""
    if isinstance(value, list) and len(value) in (2, 3):
        return _count(value[-1]) if value[-1] == value[-2] else None
    size = _count(value)
    return size if isinstance(size, int) and size >= 16 else None


def _precision(value: Any) -> str | None:
    return "fp16" if value is True else _PRECISION_OF.get(str(value).lower().removeprefix("torch."))


def _name(value: Any) -> str | None:
    """Read the name of a data set or a mode. A file format, such as "json", names no data set."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if not isinstance(value, str) or value.lower() in ("", "json", "csv", "text", "parquet", "imagefolder"):
        return None
    return value.lower().rstrip(",")


def _devices(value: Any) -> Any:
    if value in (-1, "auto"):
        return None
    return _device_ids(value) if isinstance(value, list) or "," in str(value) else _count(value)


def _device_ids(value: Any) -> int | None:
    """Count the GPUs in a list such as `0,1,2`."""
    if value in (None, "cpu"):
        return None
    ids = value if isinstance(value, list) else str(value).split(",")
    return len([item for item in ids if item != ""]) or None


_MEANINGS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("batch", "total_batch"), _batch),
    **dict.fromkeys(("precision", "amp_dtype"), _precision),
    **dict.fromkeys(("dataset", "mode"), _name),
    "epochs": _epochs,
    "epoch_limit": lambda value: value if type(value) is float and 0 < value <= 1 else _count(value),
    "input_size": _side,
    "loader_workers": lambda value: 0 if value == 0 and value is not False else _count(value),
    "devices": _devices,
    "device_ids": _device_ids,
    "ignored": lambda value: None,
}
