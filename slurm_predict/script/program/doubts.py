"""Signs in the source that a setting does not mean what its name says."""

import ast
from collections.abc import Iterator

from slurm_predict.script.program.facts import tokens
from slurm_predict.script.program.modules import Program
from slurm_predict.script.program.source import Binding, dotted
from slurm_predict.script.program.uses import Uses
from slurm_predict.script.program.values import first_operand, is_for_evaluation

_MAKERS = (
    "import_module",
    "__import__",
    "eval",
    "getattr",
    "from_pretrained",
    "create_model",
    "hub.load",
    "get",
)


def only_goes_to(program: Program, name: str, words: frozenset[str]) -> bool:
    """The option is read, but only into texts and into calls that have one of these words in their name."""
    reads = program.reads(f".{name}")
    is_used = any(_goes_elsewhere(read.value, name, words) for read in reads)
    return bool(reads) and not is_used and not program.may_use_unseen(name)


def only_goes_to_evaluation(program: Program, name: str) -> bool:
    """The option is read, but only for keywords such as `eval_batch_size=`."""
    nodes = {node for read in program.reads(f".{name}") if read.value for node in ast.walk(read.value)}
    taken = {node for node in nodes if isinstance(node, ast.Attribute) and node.attr == name}
    keywords = (node for node in nodes if isinstance(node, ast.keyword) and is_for_evaluation(node.arg or ""))
    is_all = taken <= {node for keyword in keywords for node in ast.walk(keyword)}
    return bool(taken) and is_all and not program.may_use_unseen(name) and "vars" not in program.uses


def _goes_elsewhere(root: ast.expr | None, name: str, words: frozenset[str]) -> bool:
    pending: list[tuple[ast.AST, bool]] = [(root, False)] if root else []
    while pending:
        node, is_absorbed = pending.pop()
        if isinstance(node, ast.Attribute) and node.attr == name and not is_absorbed:
            return True
        if isinstance(node, ast.Call):
            if dotted(node.func).endswith(_MAKERS) and name.lower() in _names(node):
                return True
            is_absorbed |= bool(tokens(dotted(node.func).rpartition(".")[2]) & words)
        is_absorbed |= isinstance(node, ast.JoinedStr) or (
            isinstance(node, ast.BinOp) and any(map(_is_text, (node.left, node.right)))
        )
        pending += [(child, is_absorbed) for child in ast.iter_child_nodes(node)]
    return False


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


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
    """The batch size of that name, or a batch, is divided or multiplied by something with such a word."""
    for operation, place in _operations(uses, *kinds):
        sides = (operation.left, operation.right)
        for one, other in (sides, sides[::-1]) if ast.Mult in kinds else (sides,):
            scaled = first_operand(one)
            if scaled and (_last(scaled) == name or "batch" in _names(scaled)):
                factors = _names(other)
                if (factors | tokens(" ".join(factors))) & by and uses.may_run(place):
                    return True
    return False


def is_per_epoch(uses: Uses, length: str) -> bool:
    """It limits a loop that starts anew in each epoch."""
    for epochs in (phase for phase in uses.phases if isinstance(phase.node, ast.For)):
        for loop in (
            s.node for s in epochs.scope.spots if epochs.node in s.loops and isinstance(s.node, ast.For)
        ):
            own = {name for name in _names(loop.target) if len(epochs.scope.bindings.get(name, ())) == 1}
            tests = [_names(p.value) for p in epochs.scope.operations if isinstance(p.value, ast.Compare)]
            if own and (
                length in _names(loop.iter) or any(length in names and names & own for names in tests)
            ):
                return True
    return False


def ends_the_loop(uses: Uses, length: str) -> bool:
    """A counter is compared with it where the program learns."""
    places = (place for scope in {spot.scope for spot in uses.learning} for place in scope.operations)
    tests = (place.value for place in places if isinstance(place.value, ast.Compare))
    return any(isinstance(test.left, ast.Name) and _last(test.comparators[0]) == length for test in tests)


def counts_passes(uses: Uses, length: str, accumulation: str) -> bool:
    """The length is a multiple of the accumulation, or limits a counter that is taken modulo it."""
    for product, place in _operations(uses, ast.Mult):
        if accumulation in (_last(product.left), _last(product.right)):
            targets = (
                name for name, bound in place.scope.bindings.items() if bound and bound[-1].value is product
            )
            if length in (target.rpartition(".")[2].lower() for target in targets):
                return True
    for remainder, place in _operations(uses, ast.Mod):
        if _last(remainder.right) == accumulation and (counter := _last(first_operand(remainder.left))):
            limits = [other.value for other in place.scope.operations if isinstance(other.value, ast.Compare)]
            heads = [
                _names(spot.node.target) | _names(spot.node.iter)
                for spot in place.scope.spots
                if isinstance(spot.node, ast.For)
            ]
            if any({counter, length} <= names for names in (*heads, *map(_names, limits))):
                return True
    return False
