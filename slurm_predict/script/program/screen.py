"""Screens out values whose names look like settings of the training, but which mean something else."""

import ast
import re
from collections.abc import Iterator

from slurm_predict.script.knowledge import FIXED, SIGNS
from slurm_predict.script.program.facts import CONFIG, DEFAULT, FLAG, Fact
from slurm_predict.script.program.gather import Gathered
from slurm_predict.script.program.local_modules import LocalProgram
from slurm_predict.script.program.meanings import Vocabulary
from slurm_predict.script.program.module_index import Binding, Scope, dotted
from slurm_predict.script.program.tracing import first_operand, is_for_evaluation
from slurm_predict.script.program.uses import Uses
from slurm_predict.script.text import UNKNOWN, tokens

# Programs often go on declaring options for these roles after they have stopped using them.
_LEFT_OVER = ("steps", "precision", "fp16", "bf16", "amp")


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
        if role == "batch" and re.search(SIGNS["of_tokens"], help_text):
            return fact._replace(value=UNKNOWN)
        if role == "steps" and re.search(SIGNS["of_one_epoch"], help_text):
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
            if tokens(flag.key[-1]) & self.names["loading"] or str(flag.value).endswith(FIXED["weights"]):
                return True
        return any(self.vocabulary.role(other) == ("epochs", False) for other in stated)

    def is_idle(self, fact: Fact, role: str, weak: bool, uses: Uses) -> bool:
        """Whether the source shows that the fact has no effect on the training in this role."""
        program, option = uses.code.program, self.options.get(fact.key[-1])
        if role == "steps" and _is_per_epoch(uses, fact.key[-1]):
            return True
        if option is None:
            return False
        may_be_left_over = role in _LEFT_OVER or (role == "batch" and "DataLoader" in program.calls)
        if may_be_left_over and fact.rank == DEFAULT and self.is_unused(fact.key[-1]):
            return not program.may_use_unseen(option.name)
        if role == "batch":
            return _only_goes_to_evaluation(program, option.name)
        if role == "workload":
            is_a_model = self.vocabulary.meaning(role, fact, weak=True) == fact.value
            may_name_the_run = not is_a_model or bool(uses.values.get(role))
            return may_name_the_run and _only_goes_to(program, option.name, self.names["writers"])
        is_doubtful = (role == "seq_len" and weak) or (role == "steps" and bool(uses.values.get("epochs")))
        return is_doubtful and _only_goes_to(program, option.name, self.names["side_uses"])

    def is_unused(self, name: str) -> bool:
        """Whether the program declares this option and surely never reads it."""
        code, option = self.gathered.code, self.options.get(name)
        if code is None or option is None or not code.program.is_whole:
            return False
        # `vars(args)` and `args.__dict__` read every option without naming any.
        ways_to_read = {option.name, f"'{option.name}", "vars", "__dict__"}
        return ways_to_read.isdisjoint(code.program.uses)


def _only_goes_to(program: LocalProgram, name: str, words: frozenset[str]) -> bool:
    """Whether an option is read only into texts, and into calls that have one of `words` in their name."""
    reads = program.reads(f".{name}")
    is_used = any(_goes_elsewhere(read.value, name, words) for read in reads)
    return bool(reads) and not is_used and not program.may_use_unseen(name)


def _only_goes_to_evaluation(program: LocalProgram, name: str) -> bool:
    """Whether an option is read only as the value of keywords such as `eval_batch_size=`."""
    mentions: set[ast.AST] = set()
    for_evaluation: set[ast.AST] = set()
    for node in (node for read in program.reads(f".{name}") if read.value for node in ast.walk(read.value)):
        if isinstance(node, ast.Attribute) and node.attr == name:
            mentions.add(node)
        elif isinstance(node, ast.keyword) and is_for_evaluation(node.arg or ""):
            for_evaluation.update(ast.walk(node))
    may_have_other_uses = program.may_use_unseen(name) or "vars" in program.uses
    return bool(mentions) and mentions <= for_evaluation and not may_have_other_uses


def _goes_elsewhere(root: ast.expr | None, name: str, words: frozenset[str]) -> bool:
    """Whether an expression uses the option outside of any text and of any call named with `words`."""
    pending: list[tuple[ast.AST, bool]] = [(root, False)] if root else []
    while pending:
        node, is_absorbed = pending.pop()
        if isinstance(node, ast.Attribute) and node.attr == name and not is_absorbed:
            return True
        if isinstance(node, ast.Call):
            if dotted(node.func).endswith(FIXED["makers"]) and name.lower() in _names(node):
                return True
            if tokens(dotted(node.func).rpartition(".")[2]) & words:
                is_absorbed = True
        elif _builds_text(node):
            is_absorbed = True
        pending += [(child, is_absorbed) for child in ast.iter_child_nodes(node)]
    return False


def _builds_text(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        sides = (node.left, node.right)
        return any(isinstance(side, ast.Constant) and isinstance(side.value, str) for side in sides)
    return isinstance(node, ast.JoinedStr)


def _operations(uses: Uses, *kinds: type[ast.operator]) -> Iterator[tuple[ast.BinOp, Binding]]:
    for scope in uses.code.program.scopes:
        for place in scope.operations:
            if isinstance(place.value, ast.BinOp) and isinstance(place.value.op, kinds):
                yield place.value, place


def _last(node: ast.AST | None) -> str:
    return dotted(node).rpartition(".")[2].lower()


def _names(node: ast.AST) -> set[str]:
    return set(map(_last, ast.walk(node))) - {""}


def is_scaled(uses: Uses, name: str, by: frozenset[str], *kinds: type[ast.operator]) -> bool:
    """Whether the source multiplies or divides a batch size by something named with a word of `by`."""
    for operation, place in _operations(uses, *kinds):
        orders = [(operation.left, operation.right)]
        if ast.Mult in kinds:
            orders.append((operation.right, operation.left))
        for one, other in orders:
            scaled = first_operand(one)
            if scaled and (_last(scaled) == name or "batch" in _names(scaled)):
                factors = _names(other)
                if (factors | tokens(" ".join(factors))) & by and uses.may_run(place):
                    return True
    return False


def _comparisons(scope: Scope) -> list[ast.Compare]:
    return [place.value for place in scope.operations if isinstance(place.value, ast.Compare)]


def _is_per_epoch(uses: Uses, length: str) -> bool:
    """Whether the setting named `length` limits a loop that starts anew in each epoch."""
    for epochs in uses.phases:
        for spot in epochs.scope.spots:
            loop = spot.node
            if not isinstance(loop, ast.For) or epochs.node not in spot.loops:
                continue
            counters = {name for name in _names(loop.target) if len(epochs.scope.bindings.get(name, ())) == 1}
            if counters and length in _names(loop.iter):
                return True
            if any(length in names and names & counters for names in map(_names, _comparisons(epochs.scope))):
                return True
    return False


def ends_the_loop(uses: Uses, length: str) -> bool:
    """Whether a function that trains compares a counter with the setting named `length`."""
    scopes = {spot.scope for spot in uses.learning}
    tests = (test for scope in scopes for test in _comparisons(scope))
    return any(isinstance(test.left, ast.Name) and _last(test.comparators[0]) == length for test in tests)


def counts_passes(uses: Uses, length: str, accumulation: str) -> bool:
    """Whether the setting named `length` counts forward passes rather than optimizer steps.

    It does if it is set to a multiple of the accumulation, or limits a counter that is taken modulo that.
    """
    for product, place in _operations(uses, ast.Mult):
        if accumulation in (_last(product.left), _last(product.right)):
            for target, bindings in place.scope.bindings.items():
                if bindings and bindings[-1].value is product and target.rpartition(".")[2].lower() == length:
                    return True
    for remainder, place in _operations(uses, ast.Mod):
        if _last(remainder.right) == accumulation and (counter := _last(first_operand(remainder.left))):
            loops = [spot.node for spot in place.scope.spots if isinstance(spot.node, ast.For)]
            limits = [_names(loop.target) | _names(loop.iter) for loop in loops]
            limits += map(_names, _comparisons(place.scope))
            if any({counter, length} <= names for names in limits):
                return True
    return False
