"""Screens out values whose names look like settings of the training, but which mean something else."""

import re

from slurm_predict.script.program.doubts import is_per_epoch, only_goes_to, only_goes_to_evaluation
from slurm_predict.script.program.facts import CONFIG, DEFAULT, FLAG, Fact, tokens
from slurm_predict.script.program.gather import Gathered
from slurm_predict.script.program.meanings import WEIGHTS, Vocabulary
from slurm_predict.script.program.uses import Uses
from slurm_predict.script.text import UNKNOWN

# Programs often go on declaring options for these roles after they have stopped using them.
_LEFT_OVER = ("steps", "precision", "fp16", "bf16", "amp")
_OF_ONE_EPOCH = r"(?i)\b(?:per|each|every|one) epoch"
_OF_TOKENS = r"(?i)\b(?:in|of) (?:tokens|frames|seconds)|\b(?:tokens|frames|seconds) (?:per|in)"


class Screen:
    def __init__(self, gathered: Gathered, vocabulary: Vocabulary) -> None:
        self.gathered, self.vocabulary, self.names = gathered, vocabulary, vocabulary.names
        self.options = {option.name.lower(): option for option in reversed(gathered.declared)}

    def checked_against_help(self, fact: Fact, role: str, weak: bool) -> Fact | None:
        """Drop a fact, or make its value unknown, if its option's help text contradicts its role.

        For example, `--steps` with the help "steps per epoch" is not the length of the training.
        """
        option = self.options.get(fact.key[-1]) if fact.rank in (DEFAULT, FLAG) else None
        if option is None:
            if weak and self._may_name_a_checkpoint(fact):
                return fact._replace(value=UNKNOWN)
            return fact
        help_text = option.help[:300]
        if role == "batch" and re.search(_OF_TOKENS, help_text):
            return fact._replace(value=UNKNOWN)
        if role == "steps" and re.search(_OF_ONE_EPOCH, help_text):
            return None
        if weak and role in ("epochs", "steps", "seq_len"):
            words = tokens(help_text)
            is_about_training = words & {*self.names["training"], "context", "input"}
            if words & self.names["elsewhere"] and not is_about_training:
                return None
            if role != "seq_len" and words & self.names["position"]:
                return None
        return fact

    def _may_name_a_checkpoint(self, fact: Fact) -> bool:
        """`--epoch 50` may pick a checkpoint if a flag loads weights, or another setting gives the epochs."""
        if fact.rank != FLAG or fact.key[-1] not in self.names["counters"]:
            return False
        stated = [other for other in self.gathered.facts if other.rank >= CONFIG and other.value]
        flags = [other for other in stated if other.rank == FLAG]
        for flag in flags:
            if tokens(flag.key[-1]) & self.names["loading"] or str(flag.value).endswith(WEIGHTS):
                return True
        return any(self.vocabulary.role(other) == ("epochs", False) for other in stated)

    def is_idle(self, fact: Fact, role: str, weak: bool, uses: Uses) -> bool:
        """Whether the source shows that the fact has no effect on the training in this role."""
        program, option = uses.code.program, self.options.get(fact.key[-1])
        if role == "steps" and is_per_epoch(uses, fact.key[-1]):
            return True
        if option is None:
            return False
        may_be_left_over = role in _LEFT_OVER or (role == "batch" and "DataLoader" in program.calls)
        if may_be_left_over and fact.rank == DEFAULT and self.is_unused(fact.key[-1]):
            return not program.may_use_unseen(option.name)
        if role == "batch":
            return only_goes_to_evaluation(program, option.name)
        if role == "workload":
            is_a_model = self.vocabulary.meaning(role, fact, weak=True) == fact.value
            may_name_the_run = not is_a_model or bool(uses.values.get(role))
            return may_name_the_run and only_goes_to(program, option.name, self.names["writers"])
        is_doubtful = (role == "seq_len" and weak) or (role == "steps" and bool(uses.values.get("epochs")))
        return is_doubtful and only_goes_to(program, option.name, self.names["side_uses"])

    def is_unused(self, name: str) -> bool:
        """Whether the program declares this option and surely never reads it."""
        code, option = self.gathered.code, self.options.get(name)
        if code is None or option is None or not code.program.is_whole:
            return False
        # `vars(args)` and `args.__dict__` read every option without naming any.
        ways_to_read = {option.name, f"'{option.name}", "vars", "__dict__"}
        return ways_to_read.isdisjoint(code.program.uses)
