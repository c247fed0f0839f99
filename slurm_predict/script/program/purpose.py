"""Telling a training from preparation and evaluation."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from slurm_predict.script.program.choice import Chooser
from slurm_predict.script.program.facts import CONFIG, FLAG, tokens
from slurm_predict.script.program.invocation import Invocation
from slurm_predict.script.program.reach import SKIPPED, SURE
from slurm_predict.script.program.uses import Uses
from slurm_predict.script.text import known

_SHORT_INLINE = 400  # characters of `python -c` that are taken to run in no time
_CONVERTS = re.compile(r"(?:_to_|2)(?:fp\d+|hf|gguf|onnx|safetensors|csv|jsonl?|parquet|lmdb|hdf5|h5|coco)$")
_LENGTHS = ("epochs", "steps", "passes", "length_samples")


class _Signs(NamedTuple):
    label: str
    says_training: bool
    says_other: bool
    has_length: bool  # in a flag or a file
    learns: bool  # a flag turns training on, or gives a learning rate


def purpose(call: Invocation, choose: Chooser, uses: Uses | None) -> str:
    """A kind of finding; or unlikely, for work that shows no sign; or nothing, for what takes no time."""
    names, label = choose.vocabulary.names, _label(call.name)
    verbs = tokens(" ".join(arg.text for arg in choose.gathered.arguments.operands[:2] if arg.text.isalpha()))
    if verbs & names["other_work"] and not verbs & names["training"]:
        return "work"
    signs = _Signs(
        label,
        bool((tokens(label) | verbs) & names["training"] or re.search("(?i)train(?!ed)", label)),
        bool(tokens(label) & names["other_work"] or _CONVERTS.search(label)),
        _length_rank(choose) >= CONFIG,
        any((c := choose.by_name(role)) and c.rank == FLAG for role in ("trains", "learning_rate")),
    )
    reached = sorted(map(uses.reach, uses.learning)) if uses else []
    kind = _as_asked(choose, uses, signs.says_training and signs.has_length, SURE in reached)
    if kind != "work" and reached and reached[-1] == SKIPPED:
        kind = _without_its_training(choose, reached[0] == SKIPPED) or kind
    if kind or (uses and (kind := _by_its_source(choose, uses, signs))):
        return kind
    if call.source and not call.source.path:
        return _of_inline(call.source.text, uses)
    return _by_its_name(choose, signs) or _by_its_settings(call, choose, uses, signs)


def _length_rank(choose: Chooser) -> int:
    return max((c.rank for role in _LENGTHS if (c := choose.by_name(role)) and not c.weak), default=0)


def _by_its_source(choose: Chooser, uses: Uses, signs: _Signs) -> str:
    if not (signs.says_training or signs.learns) and uses.only_evaluates():
        return "hidden" if _length_rank(choose) == FLAG and not signs.says_other else "work"
    trains = uses.trains() and (signs.says_training or not signs.says_other or uses.phases)
    return "training" if trains else ""


def _by_its_name(choose: Chooser, signs: _Signs) -> str:
    """Only where that speaks against a training."""
    names, rules = choose.vocabulary.names, choose.vocabulary.rules
    evaluates = "evaluates_unless_given_data" in rules and choose.named["only_evaluates"]
    if evaluates and not (signs.has_length or signs.learns or choose.gathered.floor):
        return "work"
    if not signs.says_other or _leads_with_training(signs.label, names):
        return ""
    if signs.says_training and signs.has_length and not _is_about_training(signs.label, names):
        return "training"
    return "hidden" if signs.has_length and signs.learns else "work"


def _by_its_settings(call: Invocation, choose: Chooser, uses: Uses | None, signs: _Signs) -> str:
    words = choose.vocabulary.names["training"]
    if holds_commands(call) and not (signs.has_length or choose("batch")):
        return "hidden"
    if call.gives_value and not signs.says_training:
        return "work"
    is_only_a_fit = tokens(signs.label) & words == {"fit"}  # of a curve, perhaps
    if (signs.says_training and not is_only_a_fit) or signs.has_length or signs.learns:
        return "training"
    if epochs := choose("epochs"):
        return "likely" if epochs.weak else "training"
    if signs.says_training or (choose("steps") and choose("batch")):
        return "likely"
    if uses:
        return "hidden" if any(tokens(use) & words for use in uses.code.program.uses) else "unlikely"
    return "hidden" if call.is_python or choose("batch") else "unlikely"


def _without_its_training(choose: Chooser, is_all_seen: bool) -> str:
    """The source skips its training. That is believed if the command asks for something else."""
    given = choose.gathered.arguments.facts
    asked = " ".join(f.key[-1] if f.value is True else f.value for f in given if _is_a_request(f.value))
    is_turned_off = any((c := choose.by_name(role)) and c.rank >= CONFIG for role in ("mode", "trains"))
    is_other_work = is_turned_off or tokens(asked) & {*choose.vocabulary.names["other_work"], "only"}
    return "work" if is_other_work else "hidden" if is_all_seen else ""


def _is_a_request(value: object) -> bool:
    return value is True or (isinstance(value, str) and value.isidentifier())


def holds_commands(call: Invocation) -> bool:
    """It cannot be read, and may run any number of programs."""
    return not call.is_python and (call.name.endswith(".sh") or not known(call.name) or call.name == "wandb")


def _leads_with_training(label: str, names: Mapping[str, frozenset[str]]) -> bool:
    """`train_and_test` does; `prepare_train` and `train_test_split` do not."""
    words = [
        word for word in re.split("[^a-z]+", label.lower()) if word in names["training"] | names["other_work"]
    ]
    return bool(words) and words[0] in names["training"] and not names["preparation"].intersection(words)


def _is_about_training(label: str, names: Mapping[str, frozenset[str]]) -> bool:
    """`plot_training_curves` is; `prepare_and_train` trains."""
    first, *rest = re.split("[^a-z]+", label.lower())
    return first in names["preparation"] and "and" not in rest


def _label(name: str) -> str:
    """The telling part of a program's name: `tools/train.py` and `pkg.train.main` both train."""
    parts = re.sub(r"\.(py|sh)$", "", os.path.basename(name)).split(".")
    return ".".join(parts[-2:] if parts[-1].endswith("main") or "/" in name else parts[-1:])


def _of_inline(text: str, uses: Uses | None) -> str:
    if len(text) < _SHORT_INLINE and not re.search(r"\b(?:for|while|sleep|train\w*|main)\b|^\0", text):
        return ""
    return "work" if uses and "train" not in text else "hidden"


def _as_asked(choose: Chooser, uses: Uses | None, looks_like_training: bool, is_reached: bool) -> str:
    """work or hidden, if the settings ask for something other than a training, or may do."""
    mode, trains, resumes = (choose.by_name(role) for role in ("mode", "trains", "resumes"))
    if mode and mode.value and mode.rank >= CONFIG:
        words, names = tokens(mode.value), choose.vocabulary.names
        if words & (names["other_work"] | names["training"]):
            return "" if words & names["training"] else "work"
    if trains and trains.rank >= CONFIG and trains.value is not None:
        return "" if trains.value else "work"
    for fact, weak in choose.named["only_evaluates"]:
        if not weak and fact.rank >= CONFIG and choose.vocabulary.meaning("only_evaluates", fact) is True:
            return "work"
    flags = [f.key[-1] for f, _ in choose.named["only_evaluates"] if f.value is True and f.rank == FLAG]
    is_hugging_faces = bool(flags) and flags[0].startswith("do_")  # whose examples train only with --do_train
    if is_hugging_faces or (uses and trains and trains.name == "do_train" and trains.value is False):
        return "work" * ("do_train" in uses.code.program.uses if uses else not looks_like_training)
    if not flags:
        return ""
    # `--test` may mean "only" or "afterwards". A length in a file tells nothing: both runs read that file.
    length = _length_rank(choose)
    if uses and is_reached and flags[0] in uses.code.program.uses:
        return "" if length >= CONFIG else "hidden"
    if length < CONFIG or (resumes and resumes.rank == FLAG):
        return "work"
    return "" if length == FLAG else "hidden"
