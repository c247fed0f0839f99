"""Names that look like settings of the training, and turn out not to be."""

import re

from slurm_predict.script.program.doubts import is_per_epoch, only_goes_to, only_goes_to_evaluation
from slurm_predict.script.program.facts import CONFIG, DEFAULT, FLAG, Fact, tokens
from slurm_predict.script.program.gather import Gathered
from slurm_predict.script.program.meanings import WEIGHTS, Vocabulary
from slurm_predict.script.program.uses import Uses
from slurm_predict.script.text import UNKNOWN

_LEFT_OVER = ("steps", "precision", "fp16", "bf16", "amp")  # as options, these often outlive their use
_OF_ONE_EPOCH = r"(?i)\b(?:per|each|every|one) epoch"
_OF_TOKENS = r"(?i)\b(?:in|of) (?:tokens|frames|seconds)|\b(?:tokens|frames|seconds) (?:per|in)"


class Screen:
    def __init__(self, gathered: Gathered, vocabulary: Vocabulary) -> None:
        self.gathered, self.vocabulary, self.names = gathered, vocabulary, vocabulary.names
        self.options = {option.name.lower(): option for option in reversed(gathered.declared)}

    def by_its_words(self, fact: Fact, role: str, weak: bool) -> Fact | None:
        """What its help leaves of it, or without one, the settings beside it."""
        option = self.options.get(fact.key[-1]) if fact.rank in (DEFAULT, FLAG) else None
        if option is None:
            return fact._replace(value=UNKNOWN) if weak and self._may_be_a_position(fact) else fact
        text = option.help[:300]
        if role == "batch" and re.search(_OF_TOKENS, text):
            return fact._replace(value=UNKNOWN)
        if role == "steps" and re.search(_OF_ONE_EPOCH, text):
            return None
        words = tokens(text) if weak and role in ("epochs", "steps", "seq_len") else frozenset()
        is_elsewhere = words & self.names["elsewhere"] and not words & {
            *self.names["training"],
            "context",
            "input",
        }
        return None if is_elsewhere or (role != "seq_len" and words & self.names["position"]) else fact

    def _may_be_a_position(self, fact: Fact) -> bool:
        """`--epoch 50` may tell which checkpoint to load."""
        if fact.rank != FLAG or fact.key[-1] not in self.names["counters"]:
            return False
        others = [other for other in self.gathered.facts if other.rank >= CONFIG and other.value]
        loads = any(
            tokens(other.key[-1]) & self.names["loading"] or str(other.value).endswith(WEIGHTS)
            for other in others
            if other.rank == FLAG
        )
        return loads or any(self.vocabulary.role(other) == ("epochs", False) for other in others)

    def is_idle(self, fact: Fact, role: str, weak: bool, uses: Uses) -> bool:
        """The source, which trains, has no use for it as that setting."""
        program, option = uses.code.program, self.options.get(fact.key[-1])
        if role == "steps" and is_per_epoch(uses, fact.key[-1]):
            return True
        if option is None:
            return False
        is_left_over = role in _LEFT_OVER or (role == "batch" and "DataLoader" in program.calls)
        if is_left_over and fact.rank == DEFAULT and self.is_unused(fact.key[-1]):
            return not program.may_use_unseen(option.name)
        if role == "batch":
            return only_goes_to_evaluation(program, option.name)
        if role == "workload":
            is_a_model = self.vocabulary.meaning(role, fact, weak=True) == fact.value
            may_be_a_run = not is_a_model or bool(uses.values.get(role))
            return may_be_a_run and only_goes_to(program, option.name, self.names["writers"])
        is_doubtful = (role == "seq_len" and weak) or (role == "steps" and bool(uses.values.get("epochs")))
        return is_doubtful and only_goes_to(program, option.name, self.names["side_uses"])

    def is_unused(self, name: str) -> bool:
        code, option = self.gathered.code, self.options.get(name)
        if not (code and option and code.program.is_whole) or code.program.uses & {"vars", "__dict__"}:
            return False
        return not {option.name, f"'{option.name}"} & code.program.uses
